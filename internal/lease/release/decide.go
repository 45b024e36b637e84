package release

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
)

// check is one reading of ClickHouse: what it showed, or why it failed, and how the commands sent to it have ended.
type check struct {
	inspect.Findings
	err error
	ran outcomes
}

// progress is what earlier checks have established.
type progress struct {
	// delivery begins once the lease is fenced and its statements have ended.
	delivery delivery
	// mutating means that the last check found a mutation, or a part of one.
	mutating bool
}

// decision says whether a lock may pass on and, if not, why.
type decision struct {
	progress
	// unsure says why the holder may still write, or why that cannot be told.
	unsure   []lease.Wait
	left     leftovers
	backlogs []inspect.Backlog
	// command would speed the backlogs up.
	command command
	// record, if not nil, is to be stored as the lease's Remaining.
	record *lease.Work
}

func (d decision) passesOn() bool { return len(d.unsure)+len(d.backlogs) == 0 && d.left.isEmpty() }

// decide is the rule for passing a lock on. open are the lease's sessions that could not be
// closed before the check began. It does no I/O, and changes none of its arguments.
func decide(l *lease.Lease, open []lease.Wait, before progress, c check) decision {
	d := decision{progress: before, unsure: slices.Concat(unacknowledged(l), open)}
	if c.err != nil {
		d.unsure = append(d.unsure, lease.Wait{Kind: lease.WaitCheck, Message: "cannot check ClickHouse: " + c.err.Error()})
		return d
	}
	tables := l.Tables(lease.MayWrite)
	d.left, d.backlogs = leftoversOf(l, c.Findings), c.BlindSpots(tables)
	if len(d.unsure)+len(d.left.statements)+len(d.backlogs) > 0 {
		return d
	}
	// It can send nothing more, so all that it has sent is on its way.
	to := destination{lease: l.ID, tables: tables, merges: l.Effects.Optimized || len(l.Tables(lease.IsOptimize)) > 0}
	to.ownQueryIDs = l.HeldByProxy()
	d.delivery, d.backlogs, d.command = d.delivery.advance(to, c)
	d.left = d.left.without(inspect.Filter(d.left.mutations, d.delivery.isLater))
	if d.mutating = !d.left.isEmpty(); before.mutating && !d.mutating {
		d.delivery, d.backlogs, d.command = d.delivery.again(c.Began).advance(to, c)
	}
	remaining := &lease.Work{Mutations: inspect.KeysOf(d.left.mutations), Merges: inspect.KeysOf(d.left.merges)}
	if d.delivery.arrived && !d.passesOn() && !reflect.DeepEqual(remaining, l.Remaining) {
		d.record = remaining
	}
	return d
}

// unacknowledged says if a lease's process must still confirm that it has stopped. No session
// fences a client-fenced holder, nor the command of `tablelock run` on a connection of its own.
func unacknowledged(l *lease.Lease) []lease.Wait {
	// It stops by itself within stale_after of its last renewal. A run's lease may never have renewed.
	since := l.HeartbeatAt
	if l.Liveness == lease.ByRun {
		since = *l.ReleasingAt
	}
	if l.HeldByProxy() {
		since = since.Add(lease.NativeFenceDelay)
	}
	until, what := since.Add(l.StaleAfter), "is client-fenced and has not confirmed that it stopped"
	switch {
	case l.DelegatesWrites || l.Acknowledged || !l.Now.Before(until):
		return nil
	case l.Fence == config.FenceClient, l.HeldByProxy():
	case l.Process.Role == lease.RoleRun:
		what = "has not confirmed that its command has stopped"
	default:
		return nil
	}
	return []lease.Wait{{Kind: lease.WaitAcknowledgement, Message: fmt.Sprintf(
		"its process %s %s; it must have by %s", l.Process.Name, what, until.UTC().Format(time.DateTime+" MST"))}}
}

// leftovers is what ClickHouse is still doing for a lease.
type leftovers struct {
	statements []inspect.Statement
	mutations  []inspect.Mutation
	merges     []inspect.Merge
}

func (left leftovers) isEmpty() bool {
	return len(left.statements)+len(left.mutations)+len(left.merges) == 0
}

// leftoversOf picks a lease's work out of what ClickHouse showed.
//
// A mutation has no author, so a writer answers for every one on its tables that
// was not there when it started. Once it is fenced and its statements have ended,
// the mutations that remain are recorded, and only those are waited for. Otherwise
// other holders' later ones could keep it Releasing for ever.
func leftoversOf(l *lease.Lease, found inspect.Findings) leftovers {
	tables := l.Tables(lease.MayMutate)
	isEarlier := func(m inspect.Mutation) bool {
		return l.AtStart != nil && slices.Contains(l.AtStart.Mutations, m.Key())
	}
	mutations := inspect.OnTables(tables, found.Mutations)
	earlier := inspect.Filter(mutations, isEarlier)
	return leftovers{
		statements: inspect.Filter(found.Statements, func(st inspect.Statement) bool { return st.Lease == l.ID }),
		mutations: inspect.Filter(mutations, func(m inspect.Mutation) bool {
			return !isEarlier(m) && (l.Remaining == nil || slices.Contains(l.Remaining.Mutations, m.Key()))
		}),
		// A killed mutation vanishes at once, while the part it was writing can still
		// commit. So any such part counts until one check after its last mutation went.
		merges: inspect.Filter(inspect.OnTables(tables, found.Merges), func(m inspect.Merge) bool {
			return m.IsMutation && !slices.ContainsFunc(earlier, m.IsFor) &&
				(l.Remaining == nil || len(l.Remaining.Mutations) > 0 || slices.Contains(l.Remaining.Merges, m.Key()))
		}),
	}
}

// MutationsOf returns the unfinished mutations that a lease answers for.
func MutationsOf(l *lease.Lease, found inspect.Findings) []inspect.Mutation {
	return leftoversOf(l, found).mutations
}

// without leaves out some mutations, and their parts.
func (left leftovers) without(later []inspect.Mutation) leftovers {
	left.mutations = inspect.Filter(left.mutations, func(m inspect.Mutation) bool { return !slices.Contains(inspect.KeysOf(later), m.Key()) })
	left.merges = inspect.Filter(left.merges, func(m inspect.Merge) bool { return !slices.ContainsFunc(later, m.IsFor) })
	return left
}
