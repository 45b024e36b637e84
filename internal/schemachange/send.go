package schemachange

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// send runs statements in order, each once every replica has the one before, and
// its mutations have finished. It goes on from done, and leaves the wait for the last to its caller.
func (a *applier) send(ctx context.Context, h *holder.Holding, r *record, w change.Work, done *progress) error {
	// Mutations and replicas are polled for. A request kept open for hours would be
	// cut by a proxy or a restart of the server, and its outcome lost.
	settings := url.Values{"mutations_sync": {"0"}, "lightweight_deletes_sync": {"0"}, "alter_sync": {"0"}, "distributed_ddl_task_timeout": {"1"}}
	if r.optimizes() {
		settings.Del("alter_sync") // An abort finds an OPTIMIZE's merge by its statement.
	}
	if settings = h.Transport.Login.Permitted(settings); r.Database != "" {
		settings.Set("database", r.Database)
	}
	h.Transport.Inherit(lease.Effects{Deleted: w.AfterDelete})
	held := h.Written()
	for ; ; done.sent = "" {
		i := done.statements
		if done.sent == "" {
			written, err := queued.Send(ctx, h, settings, w.SQL[i], nil)
			if err != nil {
				// Some statements wait for their mutation whatever the settings say.
				if id, cause, ok := clickhouse.FailedMutation(err.Error()); ok {
					return failingMutation(h, strings.Join(names(mutated(w, i, held)), " or "), id, cause)
				}
				return err
			}
			done.rows += written
		}
		if done.sent = w.SQL[i]; i+1 == len(w.SQL) {
			return nil
		}
		// Checking every table after every statement would cost their product. The last check covers them all.
		if err := a.awaitEffects(ctx, h, r, mutated(w, i, held), done); err != nil {
			return err
		}
		if done.leaving() {
			return holder.ErrHandedOver
		}
		done.statements++
		if err := a.throughOutage(ctx, func(ctx context.Context) error { return a.locks.DB.Query.CountApplied(ctx, r.ID, done.statements) }); err != nil {
			return err
		}
	}
}

// mutated returns those of the held tables in which statement i can start a mutation.
func mutated(w change.Work, i int, held []lockengine.Table) []lockengine.Table {
	if i >= len(w.Mutates) || w.Mutates[i] == nil {
		return held
	}
	return slices.DeleteFunc(slices.Clone(w.Mutates[i]), func(t lockengine.Table) bool { return !slices.Contains(held, t) })
}
