package clickhouse

import (
	"encoding/json"
	"errors"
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
