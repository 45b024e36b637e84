package locks

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/store"
)

// leftovers is what ClickHouse is still doing for a lease.
type leftovers struct {
	statements []clickhouse.Statement
	mutations  []clickhouse.Mutation
	merges     []clickhouse.Merge
}

// leftoversOf picks a lease's work out of a survey.
//
// A mutation has no author, so a writer answers for every one on its tables that
// was not there when it started. Once it is fenced and its statements are gone,
// that set is fixed as Owed, or other holders' later mutations could keep it
// Releasing for ever. No clock and no command text is involved.
func leftoversOf(l *store.Lease, s clickhouse.Survey) leftovers {
	tables := l.Tables(mayWrite)
	isPrior := func(m clickhouse.Mutation) bool { return l.Prior != nil && slices.Contains(l.Prior.Mutations, m.Key()) }
	mutations := on(tables, s.Mutations)
	prior := filter(mutations, isPrior)
	return leftovers{
		statements: filter(s.Statements, func(st clickhouse.Statement) bool { return st.Lease == l.ID }),
		mutations: filter(mutations, func(m clickhouse.Mutation) bool {
			return !isPrior(m) && (l.Owed == nil || slices.Contains(l.Owed.Mutations, m.Key()))
		}),
		// A killed mutation vanishes at once, while the part it was writing can still
		// commit. So any such part counts until one look after its last mutation went.
		merges: filter(on(tables, s.Merges), func(m clickhouse.Merge) bool {
			return m.IsMutation && !slices.ContainsFunc(prior, m.IsFor) &&
				(l.Owed == nil || len(l.Owed.Mutations) > 0 || slices.Contains(l.Owed.Merges, m.Key()))
		}),
	}
}

// judge adds what ClickHouse still does for a lease to its waits, and stops what may be stopped.
func (m *Manager) judge(ctx context.Context, v *verdict, s clickhouse.Survey) error {
	d := v.progress
	backlogs := s.BlindSpots(v.Tables(mayWrite))
	v.left = leftoversOf(v.Lease, s)
	complete := false
	if v.fenced && len(v.left.statements)+len(backlogs) == 0 {
		if d.delivery == nil {
			d.delivery = m.warehouse.Follow(v.ID, v.Tables(mayWrite), v.Effects.Optimized || len(v.Tables(isOptimize)) > 0)
		}
		backlogs = d.delivery.Advance(m.ctx, s)
		v.left = v.left.without(filter(v.left.mutations, d.delivery.IsLater))
		mutating := len(v.left.mutations)+len(v.left.merges) > 0
		if !mutating && d.mutating {
			d.delivery.Again()
			backlogs = d.delivery.Advance(m.ctx, s)
		}
		d.mutating, complete = mutating, d.delivery.Arrived()
	}
	owed := store.Work{Mutations: keysOf(v.left.mutations), Merges: keysOf(v.left.merges)}
	if complete && (d.mutating || len(backlogs) > 0) && !reflect.DeepEqual(&owed, v.Owed) {
		if err := m.store.SetOwed(ctx, v.Lease, owed); err != nil {
			return err
		}
	}
	spared, err := m.stopLeftovers(ctx, v, s)
	v.waits = append(v.waits, v.left.describe(spared)...)
	for _, b := range backlogs {
		if w := waitFor(b); w.Kind != store.WaitReplica || !slices.ContainsFunc(v.waits, func(said store.Wait) bool { return said.Kind == w.Kind && said.Replica == w.Replica }) {
			v.waits = append(v.waits, w)
		}
	}
	return err
}

// without leaves out some mutations, and their parts.
func (left leftovers) without(later []clickhouse.Mutation) leftovers {
	left.mutations = filter(left.mutations, func(m clickhouse.Mutation) bool { return !slices.Contains(keysOf(later), m.Key()) })
	left.merges = filter(left.merges, func(m clickhouse.Merge) bool { return !slices.ContainsFunc(later, m.IsFor) })
	return left
}

func waitFor(b clickhouse.Backlog) store.Wait {
	kind := store.WaitBacklog
	if b.Absent {
		kind = store.WaitReplica
	} else if b.Unseen {
		kind = store.WaitCheck
	}
	return store.Wait{Kind: kind, Message: b.Message, Table: b.Table, Replica: b.Replica}
}

// describe words the leftovers. spared says, by query id or key, why one was not stopped.
func (left leftovers) describe(spared map[string]string) []store.Wait {
	var waits []store.Wait
	add := func(w store.Wait, key string) {
		if w.Replica != "" {
			w.Message += " on " + w.Replica
		}
		if w.Failure != "" {
			w.Message += ", and is failing: " + w.Failure
		}
		if why := spared[key]; why != "" {
			w.Message += "; " + why
		}
		waits = append(waits, w)
	}
	for _, s := range left.statements {
		what := "the statement "
		if s.Optimize {
			what = "the OPTIMIZE "
		}
		add(store.Wait{Kind: store.WaitStatement, Replica: s.Replica, Message: what + s.QueryID + " is still running"}, s.QueryID)
	}
	for _, m := range left.mutations {
		add(store.Wait{
			Kind: store.WaitMutation, Table: m.Table().String(), Replica: m.Replica, Mutation: m.ID, Command: m.Command, PartsToDo: m.PartsToDo, Failure: m.Failure,
			Message: fmt.Sprintf("the mutation %s of %s is unfinished (parts to do: %d)", m.ID, m.Table(), m.PartsToDo),
		}, m.Key())
	}
	// While a mutation is listed, its parts say nothing more.
	for _, m := range filter(left.merges, func(m clickhouse.Merge) bool { return !slices.ContainsFunc(left.mutations, m.IsFor) }) {
		add(store.Wait{Kind: store.WaitMerge, Table: m.Table().String(), Replica: m.Replica,
			Message: fmt.Sprintf("the part %s of %s is still being rewritten", m.Part, m.Table())}, m.Key())
	}
	return waits
}
