package scan

import (
	"context"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/querylog"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// mutationLifetime is how long after a mutation began a copy is still checked against it.
	mutationLifetime = 24 * time.Hour
	// mostMutations is how many of a table's latest are checked. They finish in order, so the earlier ones rarely add anything.
	mostMutations = 10
	// suspiciouslySoon is how soon after a mutation a copy must come to be mentioned when nothing shows which ended first.
	suspiciouslySoon = 10 * time.Second
)

// mutation is a statement that started one, with what is known of its end on each node.
type mutation struct {
	*querylog.Statement
	ends map[int]mutationEnd
}

type mutationEnd struct {
	unfinished bool
	// parts is empty if the end is unknown.
	parts []querylog.Parts
}

// mutationEnds asks ClickHouse, and only once a copy has followed a mutation.
type mutationEnds struct {
	log    *querylog.Log
	since  time.Time
	listed map[lockengine.Table][]querylog.Mutation
}

func (e *mutationEnds) find(ctx context.Context, s *querylog.Statement, table lockengine.Table, node int) (end mutationEnd, err error) {
	if e.listed == nil {
		if e.listed, err = e.log.Mutations(ctx, e.since); err != nil && !clickhouse.HasCode(err, clickhouse.CodeAccessDenied) {
			return end, err
		}
	}
	first, last := s.Seconds()
	// A mutation has no query id. Of those created in the same second, the first ends first.
	i := slices.IndexFunc(e.listed[table], func(m querylog.Mutation) bool { return m.Node == node && first <= m.Created && m.Created <= last })
	forgotten := i < 0
	if !forgotten {
		if forgotten, err = e.log.ForgottenAtOnce(ctx, s, table, node); err != nil {
			return end, err
		}
	}
	switch {
	case !forgotten && e.listed[table][i].Done:
		end.parts, err = e.log.Mutated(ctx, e.listed[table][i])
	case !forgotten:
		end.unfinished = true
	case !s.AwaitsMutation:
		end.parts, err = e.log.MutatedAfter(ctx, s, table, node)
	}
	return end, err
}

func (t *table) noteMutation(s *querylog.Statement) {
	t.mutations = append(t.mutations[max(0, len(t.mutations)-mostMutations+1):], &mutation{s, make(map[int]mutationEnd)})
}

// checkMutations reports a copy that began before one of its source's mutations had ended.
func (d *detector) checkMutations(ctx context.Context, source *table, s *querylog.Statement) error {
	source.mutations = slices.DeleteFunc(source.mutations, func(m *mutation) bool {
		return m.AwaitsMutation && !m.EndsAfter(s.Start) || s.Start.Sub(m.End) > mutationLifetime
	})
	for _, m := range slices.Backward(source.mutations) {
		// A lock passes on only when its holder's mutations have ended.
		if m.Lease != "" && s.Lease != "" {
			continue
		}
		stale, rows, err := d.copiedOldRows(ctx, source, m, s)
		if err != nil {
			return err
		}
		if stale {
			c := newCollision(CopyDuringMutation, source.Table, lock(lockengine.KindFact, source.Table, "the mutation"), lock(lockengine.KindRead, source.Table, "the copy"))
			c.involve(m.Statement, s)
			c.Rows = rows
			d.add(c, s.Start)
			return nil
		}
	}
	return nil
}

// copiedOldRows also returns the rows at risk: those that the mutation removed, if that is known, and otherwise all that were copied.
func (d *detector) copiedOldRows(ctx context.Context, source *table, m *mutation, s *querylog.Statement) (stale bool, rows uint64, err error) {
	end, known := m.ends[s.Node]
	if !known {
		if end, err = d.mutations.find(ctx, m.Statement, source.Table, s.Node); err != nil {
			return false, 0, err
		}
		m.ends[s.Node] = end
	}
	start, certain := s.Start.UnixMicro(), end.unfinished || m.AwaitsMutation
	if !certain && !slices.ContainsFunc(end.parts, func(p querylog.Parts) bool { return p.Before > start }) {
		if len(end.parts) == 0 && !known && s.Start.Sub(m.End) < suspiciouslySoon {
			d.undecided++
		}
		return false, 0, nil
	}
	copied, parts, comparable := s.RowsWritten, end.parts, len(s.Read) == 1 && s.RowsRead == s.RowsWritten
	if s.Clones {
		cloned, err := d.mutations.log.Cloned(ctx, s)
		if err != nil {
			return false, 0, err
		}
		if copied, comparable = rowsOf(cloned), len(cloned) > 0; comparable {
			parts = slices.DeleteFunc(slices.Clone(parts), func(p querylog.Parts) bool {
				return !slices.ContainsFunc(cloned, func(c querylog.Parts) bool { return c.Partition == p.Partition })
			})
		}
	}
	certain = certain || slices.ContainsFunc(parts, func(p querylog.Parts) bool { return p.After > start })
	possible := slices.ContainsFunc(parts, func(p querylog.Parts) bool { return p.Before > start })
	// Where the times are too coarse to tell, a copy with more rows than the mutation left decides.
	if left := rowsOf(parts); (certain || possible) && m.Deletion != nil && comparable && len(parts) > 0 {
		if copied > left {
			return true, copied - left, nil
		}
	} else if possible && !certain {
		d.undecided++
	}
	return certain, copied, nil
}

func rowsOf(parts []querylog.Parts) (rows uint64) {
	for _, p := range parts {
		rows += p.Rows
	}
	return rows
}
