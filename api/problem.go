package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
)

// fail answers with the problem for err.
func (h *handlers) fail(w http.ResponseWriter, r *http.Request, err error) {
	p := problemOf(err)
	if p.Status >= http.StatusInternalServerError && r.Context().Err() == nil {
		h.log.Error("request failed", zap.String("route", routeName(r)), zap.Error(err))
	}
	abandonBody(w, r)
	p.Title = http.StatusText(p.Status)
	switch p.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="tablelock"`)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Set("Content-Type", rest.ProblemType)
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only when the client has left
}

// refusef is an invalid request that HTTP has a status of its own for.
func refusef(status int, format string, args ...any) error {
	return &rest.Problem{Status: status, Code: lockengine.Invalid, Detail: fmt.Sprintf(format, args...)}
}

// problemOf repeats only errors that were written for users. Any other may
// name hosts or accounts, and goes to the log alone.
func problemOf(err error) rest.Problem {
	if p, ok := errors.AsType[*rest.Problem](err); ok {
		return *p
	}
	e, ok := errors.AsType[*lockengine.Error](err)
	switch {
	case ok:
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		e = lockengine.Errorf(lockengine.Unavailable, "a service that tablelock needs did not answer; try again")
	default:
		e = lockengine.Errorf(lockengine.Internal, "the request failed; the server's log has the cause")
	}
	p := rest.Problem{Status: statusOf(e.Code), Code: e.Code, Detail: e.Message, Table: e.Table, Reason: e.Reason}
	if busy, ok := errors.AsType[*schemachange.BusyError](err); ok {
		p.Offer = busy.Offer
	}
	return p
}

func statusOf(code lockengine.Code) int {
	switch code {
	case lockengine.Invalid, lockengine.InvalidSQL, lockengine.UnsupportedStatement:
		return http.StatusBadRequest
	case lockengine.Unauthenticated:
		return http.StatusUnauthorized
	case lockengine.Forbidden:
		return http.StatusForbidden
	case lockengine.NotFound:
		return http.StatusNotFound
	case lockengine.Aborted, lockengine.LeaseLost, lockengine.Expired, lockengine.Interrupted, lockengine.Cancelled, lockengine.OfferExpired:
		return http.StatusGone
	case lockengine.TooLarge:
		return http.StatusRequestEntityTooLarge
	case lockengine.Failed:
		return http.StatusUnprocessableEntity
	case lockengine.RateLimited:
		return http.StatusTooManyRequests
	case lockengine.Internal:
		return http.StatusInternalServerError
	case lockengine.Unavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusConflict
	}
}
