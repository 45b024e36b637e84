package schemachange

import (
	"context"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

var errNotYet = lockengine.Errorf(lockengine.UnsupportedStatement, "rebuilds and backfills are not available yet")

// SubmitOnline queues a rebuild or backfill, and returns at once.
func (s *Service) SubmitOnline(context.Context, access.Principal, OnlineSubmission) (change.Change, error) {
	return change.Change{}, errNotYet
}

// DryRunOnline returns the plan of a rebuild or backfill. It takes and changes nothing.
func (s *Service) DryRunOnline(context.Context, access.Principal, change.Online) (change.Preview, error) {
	return change.Preview{}, errNotYet
}

// Pause stops a rebuild or backfill after the piece that it is copying.
func (s *Service) Pause(context.Context, access.Principal, string) (change.Change, error) {
	return change.Change{}, errNotYet
}

// Resume undoes Pause.
func (s *Service) Resume(context.Context, access.Principal, string) (change.Change, error) {
	return change.Change{}, errNotYet
}

// Swap lets a rebuild that holds its swap go on to it.
func (s *Service) Swap(context.Context, access.Principal, string) (change.Change, error) {
	return change.Change{}, errNotYet
}
