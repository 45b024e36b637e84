package release

import (
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
)

// waits says why the lock cannot pass on. spared says, by query id or key, why some work was not killed.
func (d decision) waits(spared map[string]string) []lease.Wait {
	waits := slices.Clone(d.unsure)
	add := func(w lease.Wait, key string) {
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
	for _, s := range d.left.statements {
		what := "the statement "
		if s.Optimize {
			what = "the OPTIMIZE "
		}
		add(lease.Wait{Kind: lease.WaitStatement, Replica: s.Replica, Message: what + s.QueryID + " is still running"}, s.QueryID)
	}
	for _, m := range d.left.mutations {
		add(lease.Wait{
			Kind: lease.WaitMutation, Table: m.Table().String(), Replica: m.Replica, Mutation: m.ID, Command: m.Command, PartsToDo: m.PartsToDo, Failure: m.Failure,
			Message: fmt.Sprintf("the mutation %s of %s is unfinished (parts to do: %d)", m.ID, m.Table(), m.PartsToDo),
		}, m.Key())
	}
	// While a mutation is listed, its parts say nothing more.
	for _, m := range inspect.Filter(d.left.merges, func(m inspect.Merge) bool { return !slices.ContainsFunc(d.left.mutations, m.IsFor) }) {
		add(lease.Wait{Kind: lease.WaitMerge, Table: m.Table().String(), Replica: m.Replica,
			Message: fmt.Sprintf("the part %s of %s is still being rewritten", m.Part, m.Table())}, m.Key())
	}
	for _, b := range d.backlogs {
		w := lease.Wait{Kind: lease.WaitBacklog, Message: b.Message, Table: b.Table, Replica: b.Replica}
		if b.Absent {
			w.Kind = lease.WaitReplica
			waits = addOnce(waits, w)
			continue
		}
		if b.Unseen {
			w.Kind = lease.WaitCheck
		}
		waits = append(waits, w)
	}
	return waits
}

// addOnce keeps one wait of a kind for each replica.
func addOnce(waits []lease.Wait, w lease.Wait) []lease.Wait {
	if slices.ContainsFunc(waits, func(said lease.Wait) bool { return said.Kind == w.Kind && said.Replica == w.Replica }) {
		return waits
	}
	return append(waits, w)
}
