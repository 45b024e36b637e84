package relay

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// Exception is an error in ClickHouse's form. Clients parse that form, and show
// its message where they would hide any other.
type Exception struct {
	Code int
	// Status is the HTTP status that goes with it.
	Status int
	// Name is the code's name. It is empty for ClickHouse's own errors, whose Message is complete.
	Name    string
	Message string
}

func (e *Exception) Error() string { return e.Message }

// Kind is one of ClickHouse's error codes, as the proxy uses it.
type Kind struct {
	status, code int
	name         string
}

// The kinds. Clients try again after status 503, so only a statement that was never sent may get it.
var (
	BadArguments         = Kind{http.StatusBadRequest, 36, "BAD_ARGUMENTS"}
	NotImplemented       = Kind{http.StatusBadRequest, 48, "NOT_IMPLEMENTED"}
	IncorrectData        = Kind{http.StatusBadRequest, 117, "INCORRECT_DATA"}
	TooMany              = Kind{http.StatusServiceUnavailable, 202, "TOO_MANY_SIMULTANEOUS_QUERIES"}
	NetworkError         = Kind{http.StatusBadGateway, 210, "NETWORK_ERROR"}
	Cancelled            = Kind{http.StatusInternalServerError, 394, "QUERY_WAS_CANCELLED"}
	AccessDenied         = Kind{http.StatusForbidden, 497, "ACCESS_DENIED"}
	AuthenticationFailed = Kind{http.StatusForbidden, 516, "AUTHENTICATION_FAILED"}

	unavailable = Kind{http.StatusServiceUnavailable, 210, "NETWORK_ERROR"}
	// ClickHouse gives this code when a wait for one of its own table locks times out.
	busy     = Kind{http.StatusServiceUnavailable, 473, "DEADLOCK_AVOIDED"}
	deadlock = Kind{http.StatusConflict, 473, "DEADLOCK_AVOIDED"}
)

// ErrStopped breaks off a statement that is still running when a shutdown's time is up.
var ErrStopped = NetworkError.Errorf("the proxy has stopped")

// Errorf returns an exception whose message says that it comes from tablelock.
func (k Kind) Errorf(format string, args ...any) *Exception {
	message := strings.TrimSuffix(fmt.Sprintf(format, args...), ".")
	return &Exception{Code: k.code, Status: k.status, Name: k.name, Message: "tablelock: " + message}
}

// Refusal is what a client is told of a statement that was not sent.
func Refusal(err error) *Exception {
	if e, ok := errors.AsType[*Exception](err); ok {
		return e
	}
	code, kind := lockengine.CodeOf(err), AccessDenied
	switch code {
	case "":
		return NetworkError.Errorf("no answer from ClickHouse: %v", err)
	case lockengine.Busy:
		kind = busy
	case lockengine.Unavailable, lockengine.Expired, lockengine.RateLimited:
		kind = unavailable
	case lockengine.Deadlock:
		kind = deadlock
	case lockengine.Invalid, lockengine.InvalidSQL, lockengine.TooLarge, lockengine.NotFound:
		kind = BadArguments
	case lockengine.UnsupportedStatement:
		kind = NotImplemented
	case lockengine.Cancelled:
		kind = Cancelled
	}
	return kind.Errorf("%s: %s", code, strings.TrimPrefix(err.Error(), string(code)+": "))
}

// Failure is what a client is told of a statement that was sent and not seen to end.
func Failure(err error) *Exception {
	e := *Refusal(err)
	e.Message += "; the statement was sent, and may have run in whole or in part"
	if e.Status == http.StatusServiceUnavailable {
		e.Status = http.StatusBadGateway
	}
	return &e
}
