package contract

import (
	"errors"
	"time"

	"go.temporal.io/sdk/temporal"

	"github.com/tablelock/tablelock/lockengine"
)

// The activities behind workflows.Hold. They run on the caller's own task queue.
const (
	HoldActivity  = "tablelock.Hold"
	LeaveActivity = "tablelock.Leave"
)

// The activities that workflows in other languages call, on TaskQueue.
const (
	AcquireActivity = "tablelock.acquire"
	RenewActivity   = "tablelock.renew"
	ReleaseActivity = "tablelock.release"
)

// LeaseHeader carries a lease's id from a workflow to its activities and child workflows.
const LeaseHeader = "tablelock-lease"

// EndedSignal is the name of the signal that tells a workflow that its lease was
// ended from outside. It carries a lockengine.Error.
func EndedSignal(lease string) string { return "tablelock.ended/" + lease }

// Hold asks for a lease that lives while the calling run is open.
type Hold struct {
	Lease   string             `json:"lease"`
	Parent  string             `json:"parent,omitempty"`
	Request lockengine.Request `json:"request"`
}

// Leave ends a workflow's lease, held or not. It is also the input of ReleaseActivity.
type Leave struct {
	Lease string `json:"lease"`
	// Error is why the work failed, or empty.
	Error     string `json:"error,omitempty"`
	Cancelled bool   `json:"cancelled,omitempty"`
}

// Acquire is the input of AcquireActivity.
type Acquire struct {
	Locks []lockengine.Lock `json:"locks"`
	// WaitSeconds is absent for no limit, and 0 to try once.
	WaitSeconds *float64 `json:"wait_seconds,omitempty"`
	NoViews     bool     `json:"no_views,omitempty"`
	Step        string   `json:"step,omitempty"`
	Parent      string   `json:"parent,omitempty"`
}

// Ref is the input of RenewActivity.
type Ref struct {
	Lease string `json:"lease"`
}

// Left is the result of ReleaseActivity.
type Left struct {
	// Outcome is released or still_releasing.
	Outcome string `json:"outcome"`
}

// Grant is the result of HoldActivity, AcquireActivity and RenewActivity.
type Grant struct {
	Lease string `json:"lease"`
	// Tag must start the query_id of each statement, or be its log_comment.
	Tag               string            `json:"tag"`
	Tokens            map[string]uint64 `json:"tokens"`
	Fence             string            `json:"fence"`
	StaleAfterSeconds float64           `json:"stale_after_seconds"`
}

// WorkflowLeaseKey is the key under which a workflow's context keeps the id of its innermost lease.
type WorkflowLeaseKey struct{}

// HeartbeatKey is the key under which a workflow's context keeps a time.Duration:
// how soon Temporal should notice that the worker waiting for it has died.
type HeartbeatKey struct{}

// DefaultHeartbeatTimeout applies where HeartbeatKey is not set.
const DefaultHeartbeatTimeout = time.Minute

// Failure returns err as Temporal should see it. A coded error gets its code as
// its type and itself as its details, and is retried only if that can help. One
// that the caller has already made an application error is left alone.
func Failure(err error) error {
	coded, ok := errors.AsType[*lockengine.Error](err)
	if _, decided := errors.AsType[*temporal.ApplicationError](err); !ok || decided {
		return err
	}
	retry := coded.Code == lockengine.LeaseLost || coded.Code == lockengine.Expired ||
		coded.Code == lockengine.Unavailable || coded.Code == lockengine.Internal
	return temporal.NewApplicationErrorWithOptions(err.Error(), string(coded.Code), temporal.ApplicationErrorOptions{
		NonRetryable: !retry, Details: []any{coded},
	})
}

// Final is Failure for an error that no retry can cure, whatever its code.
func Final(coded *lockengine.Error) error {
	return temporal.NewNonRetryableApplicationError(coded.Message, string(coded.Code), nil, coded)
}

// Coded undoes Failure, and returns nil if err has no code.
func Coded(err error) *lockengine.Error {
	if coded, ok := errors.AsType[*lockengine.Error](err); ok {
		return coded
	}
	code := lockengine.CodeOf(err)
	for ; code != "" && err != nil; err = errors.Unwrap(err) {
		app, ok := err.(*temporal.ApplicationError) //nolint:errorlint // The loop walks the chain.
		if !ok || app.Type() != string(code) {
			continue
		}
		var coded lockengine.Error
		if app.Details(&coded) != nil || coded.Code != code {
			coded = lockengine.Error{Code: code, Message: app.Message()}
		}
		return &coded
	}
	return nil
}
