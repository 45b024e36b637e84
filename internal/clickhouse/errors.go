package clickhouse

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Exception is an error that ClickHouse itself returned.
type Exception struct {
	Code    int
	Message string
}

func (e *Exception) Error() string { return e.Message }

// ClickHouse's error codes.
const (
	CodeUnknownTable    = 60
	codeSyntax          = 62
	CodeUnknownDatabase = 81
	CodeUnknownSetting  = 115
	CodeNotConfigured   = 139
	codeTimeout         = 159
	CodeReadOnly        = 164
	CodeNoZooKeeper     = 225
	codeUnfinished      = 341
	CodeSessionNotFound = 372
	CodeSessionLocked   = 373
	CodeConstraint      = 452
	CodeAccessDenied    = 497
	CodeUnknownCluster  = 701
	CodeKeeper          = 999
)

func HasCode(err error, codes ...int) bool {
	e, ok := errors.AsType[*Exception](err)
	return ok && slices.Contains(codes, e.Code)
}

// ExceptionText unwraps a message that ClickHouse wrote in the query's JSON format.
func ExceptionText(body []byte) string {
	var wrapped struct {
		Exception string `json:"exception"`
	}
	if json.Unmarshal(body, &wrapped) == nil && wrapped.Exception != "" {
		return wrapped.Exception
	}
	return strings.ToValidUTF8(strings.TrimSpace(string(body)), "�")
}

// GoesOn reports whether err only says that ClickHouse stopped waiting for some
// replica. The statement is still carried out.
func GoesOn(err error) bool {
	return HasCode(err, codeTimeout) && strings.Contains(err.Error(), "distributed_ddl_task_timeout") ||
		HasCode(err, codeUnfinished) && strings.Contains(err.Error(), "asynchronously")
}

var (
	// A stack trace lasts to the end, also where it is that of an error which the message quotes.
	debugging = regexp.MustCompile(`(?s) \(version \d[^()]*(\([^()]*\))?\)|,? Stack trace \(when copying.*`)
	// whileExecuting begins the steps of a query plan, and the paths of parts on the server's disk.
	whileExecuting = regexp.MustCompile(`(?s): (\(?[Ww]hile (executing|reading)).*`)
	failedMutation = regexp.MustCompile(`(?s)Exception happened during execution of mutations? '([^']+)' with part '[^']*' reason: '(.*?)('\. This error |$)`)
)

// Brief returns a message of ClickHouse's without its version and its stack trace.
func Brief(message string) string { return debugging.ReplaceAllString(message, "") }

// Cause is Brief for the failure of background work. It also leaves out how far that had come.
func Cause(message string) string {
	return strings.TrimSuffix(whileExecuting.ReplaceAllString(Brief(message), ""), ".")
}

// FailedMutation reads the error of a statement that started a mutation, and waited for it
// until it failed. ClickHouse goes on retrying that mutation.
func FailedMutation(message string) (id, cause string, ok bool) {
	found := failedMutation.FindStringSubmatch(message)
	if found == nil {
		return "", "", false
	}
	return found[1], Cause(found[2]), true
}
