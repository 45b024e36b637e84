package reach

import (
	"context"
	"strings"
)

var plainWords = strings.NewReplacer(
	"rpc error: code = DeadlineExceeded desc = ", "",
	"rpc error: code = Unavailable desc = ", "",
	context.DeadlineExceeded.Error(), "no answer came in time",
	context.Canceled.Error(), "the request was broken off",
)

// Plain returns err with Go's and gRPC's words for a timeout replaced by ones that a user knows.
func Plain(err error) error { return plainError{err} }

type plainError struct{ cause error }

func (e plainError) Error() string { return plainWords.Replace(e.cause.Error()) }
func (e plainError) Unwrap() error { return e.cause }
