package lockengine

import (
	"errors"
	"fmt"
)

// Code names a refusal or failure. Codes are stable, and identical in Go,
// REST, the CLI and MCP. A Code is itself an error, so that
// errors.Is(err, lockengine.Busy) works. On an error from an activity or
// workflow that needs workflows.NewFailureConverter, and [CodeOf] does not.
type Code string

// Codes about locks.
const (
	Invalid           Code = "invalid"            // the request is malformed or past a limit
	Busy              Code = "busy"               // the request gave up waiting
	TestRunning       Code = "test_running"       // that transformation is already being tested
	Deadlock          Code = "deadlock"           // the request closed a cycle of waits
	Aborted           Code = "aborted"            // a person aborted the holder
	LeaseLost         Code = "lease_lost"         // the holder could not renew, or was taken over
	Expired           Code = "expired"            // the waiter stopped renewing and left the queue
	Interrupted       Code = "interrupted"        // the process died and the work must not run again
	Cancelled         Code = "cancelled"          // the request or its job was cancelled
	HolderAlive       Code = "holder_alive"       // Release now: the holder still reports
	StatementsRunning Code = "statements_running" // Release now: ClickHouse is not idle for the holder
	AlreadyReleasing  Code = "already_releasing"  // Abort: the holder has already ended
)

// Codes about schema changes and jobs.
const (
	UnsupportedStatement Code = "unsupported_statement" // the locks that the SQL needs are not certain
	InvalidSQL           Code = "invalid_sql"           // ClickHouse cannot parse the SQL
	OfferExpired         Code = "offer_expired"         // Run when free was accepted too late
	NoWorkflow           Code = "no_workflow"           // no workflow owns the table, so nothing can be queued
	NotRestartable       Code = "not_restartable"       // a change runs at most once
	AlreadyRunning       Code = "already_running"       // too late to cancel
	AlreadyEnded         Code = "already_ended"         // nothing is left to cancel
	SyncRunning          Code = "sync_running"          // the table's sync or workflow is live
	Failed               Code = "failed"                // the work itself failed
)

// Codes that any call can give.
const (
	NotFound        Code = "not_found"
	Conflict        Code = "conflict" // an id or name is already used for something else
	Unauthenticated Code = "unauthenticated"
	Forbidden       Code = "forbidden"
	TooLarge        Code = "too_large"
	RateLimited     Code = "rate_limited"
	Unavailable     Code = "unavailable" // a service could not be reached; trying again may work
	Internal        Code = "internal"
)

func (c Code) Error() string { return string(c) }

// Error is a refusal or failure with a stable code.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Table is the table that the error is about, if there is one.
	Table string `json:"table,omitempty"`
	// Reason says why the request was waiting when it gave up.
	Reason *Reason `json:"reason,omitempty"`
}

// Errorf returns an Error with a formatted message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the code, for errors.Is.
func (e *Error) Unwrap() error { return e.Code }

// CodeOf returns the code in err's chain, or "" if it has none. Unlike
// errors.Is, it also reads an error that has crossed a Temporal activity or
// workflow boundary, where the code travels as the application error's type.
func CodeOf(err error) Code {
	for e := err; e != nil; e = errors.Unwrap(e) {
		if typed, ok := e.(interface{ Type() string }); ok && isCode(typed.Type()) {
			return Code(typed.Type())
		}
	}
	code, _ := errors.AsType[Code](err)
	return code
}

// isCode tells a code from the Go type name that Temporal gives other errors.
func isCode(s string) bool {
	switch Code(s) {
	case Invalid, Busy, TestRunning, Deadlock, Aborted, LeaseLost, Expired, Interrupted, Cancelled,
		HolderAlive, StatementsRunning, AlreadyReleasing, UnsupportedStatement, InvalidSQL, OfferExpired,
		NoWorkflow, NotRestartable, AlreadyRunning, AlreadyEnded, SyncRunning, Failed, NotFound, Conflict,
		Unauthenticated, Forbidden, TooLarge, RateLimited, Unavailable, Internal:
		return true
	}
	return false
}
