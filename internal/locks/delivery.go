package locks

import (
	"context"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// Replication follows what a holder has sent so far, until every replica has it.
type Replication struct {
	m        *Manager
	lease    string
	tables   []lockengine.Table
	delivery *clickhouse.Delivery
}

// Replicating begins to follow some of a holder's tables. None of its statements may be running.
func (m *Manager) Replicating(h *Holding, tables []lockengine.Table) *Replication {
	return &Replication{m: m, lease: h.ID, tables: tables, delivery: m.warehouse.Follow(h.ID, tables, h.Transport.Effects().Optimized)}
}

// Check says what some replica still lacks, or "" once all have everything but
// the unfinished mutations that it returns. Its only error, with the code failed,
// is that of an ON CLUSTER statement on some host.
func (r *Replication) Check(ctx context.Context) (lacking string, mutations []clickhouse.Mutation, _ error) {
	survey, err := r.m.warehouse.Replication(ctx, r.tables)
	if err != nil {
		return "cannot check ClickHouse: " + err.Error(), nil, nil //nolint:nilerr // The caller waits and asks again.
	}
	survey = withoutGone(survey, r.m.knownReplicas(ctx))
	backlogs := survey.BlindSpots(r.tables)
	if len(backlogs) == 0 {
		backlogs = r.delivery.Advance(ctx, survey)
	}
	if len(backlogs) > 0 {
		return backlogs[0].Message, on(r.tables, survey.Mutations), nil
	}
	if err := survey.DDLFailure(r.lease); err != nil {
		return "", nil, lockengine.Errorf(lockengine.Failed, "%v", err)
	}
	return "", on(r.tables, survey.Mutations), nil
}

// Written returns the tables that a holder may write.
func (h *Holding) Written() []lockengine.Table { return h.Tables(mayWrite) }
