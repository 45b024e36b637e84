package lockengine

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestMain fixes rapid's seed. Pass -rapid.seed=0 to explore.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// cells spells a part out as what it reads and writes, to judge conflicts
// without the engine's own rule. "shape" is the table itself.
func cells(p Part) map[string]Mode {
	touched := map[string]Mode{"shape": Shared}
	if p.Mode == Exclusive || p.Source == "" && !p.AllParts {
		touched["all but reading"] = Shared
	}
	switch {
	case p.Append:
		return nil // The gate keeps it from a whole table's holder, and has tests of its own.
	case p.BesideReads:
		touched["all but reading"] = Exclusive
	case p.Source != "":
		touched[fmt.Sprint(p.Source, p.History)] = p.Mode
	case p.AllParts:
		for _, cell := range []string{"Atrue", "Afalse", "Btrue", "Bfalse", "any other"} {
			touched[cell] = Shared
		}
	default:
		touched["shape"] = p.Mode
	}
	return touched
}

func collide(a, b *Entry) bool {
	for _, p := range a.Parts {
		for _, q := range b.Parts {
			for cell, mode := range cells(p) {
				if other, ok := cells(q)[cell]; ok && (mode == Exclusive || other == Exclusive) {
					return true
				}
			}
		}
	}
	return false
}

func related(a, b *Entry) bool { return a.descendsFrom(b.Lease) || b.descendsFrom(a.Lease) }

var requests = rapid.Custom(func(t *rapid.T) Request {
	r := Request{NoWait: rapid.IntRange(0, 9).Draw(t, "once") == 9}
	for range rapid.IntRange(1, 3).Draw(t, "locks") {
		lock := Lock{Kind: rapid.SampledFrom(Kinds()).Draw(t, "kind"), Table: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "table"), Transformation: "x"}
		if lock.Kind != KindRead || rapid.Bool().Draw(t, "narrow") {
			lock.Source = rapid.SampledFrom([]string{"A", "B"}).Draw(t, "source")
		}
		r.Locks = append(r.Locks, lock)
	}
	return r
})

// checked returns a world that checks the invariants around every operation.
func checked(t require.TestingT) *world {
	w := newWorld()
	var twin Queue
	var waitersBefore []*Entry
	w.before = func(l *Queue, _ Op) {
		data, err := json.Marshal(l)
		require.NoError(t, err)
		require.LessOrEqual(t, len(data), l.size()+100, "the size bound is too low")
		twin = Queue{}
		require.NoError(t, json.Unmarshal(data, &twin))
		waitersBefore = slices.Clone(l.Waiters)
	}
	w.observe = func(l *Queue, op Op, events []Event) {
		token := twin.Token
		require.Equal(t, events, twin.Apply(op), "a queue that was stored and loaded decides differently")
		require.Empty(t, l.Apply(op), "a duplicate had an effect")
		for i, a := range l.Holders {
			for _, b := range l.Holders[:i] {
				require.False(t, collide(a, b) && !related(a, b), "%s and %s both hold", a.Lease, b.Lease)
			}
		}
		for i, waiter := range l.Waiters {
			require.NotNil(t, l.Reason(i), "%s waits for nothing", waiter.Lease)
			require.True(t, slices.ContainsFunc(slices.Concat(l.Holders, l.Waiters[:i]), func(e *Entry) bool { return collide(waiter, e) && !related(waiter, e) }))
			require.True(t, i == 0 || l.Waiters[i-1].Rank < waiter.Rank)
		}
		for _, e := range events {
			if e.Kind != Granted {
				continue
			}
			token++
			require.Equal(t, token, e.Entry.Token)
			for _, earlier := range waitersBefore {
				if earlier.Lease == e.Entry.Lease || op.Move != nil || len(e.Entry.Ancestors) > 0 {
					break
				}
				if slices.ContainsFunc(l.Holders, func(h *Entry) bool { return h.letsReadsIn() && collide(h, earlier) && !collide(h, &e.Entry) }) {
					continue // A read passes those who wait for a rebuild.
				}
				require.False(t, slices.Contains(l.Waiters, earlier) && collide(earlier, &e.Entry), "%s overtook %s", e.Entry.Lease, earlier.Lease)
			}
		}
	}
	return w
}

// play makes random requests and releases, and returns how many requests failed by deadlock.
func play(t *rapid.T, w *world, nesting bool) (failed int) {
	for i := range rapid.IntRange(1, 40).Draw(t, "steps") {
		holders := w.sortedLeases(func(l *lease) bool { return l.held })
		leavers := w.sortedLeases(func(l *lease) bool { return !w.hasChildren(l) })
		switch action := rapid.IntRange(0, 9).Draw(t, "action"); {
		case action < 2 && len(leavers) > 0:
			w.release(rapid.SampledFrom(leavers).Draw(t, "leaver").name)
		case action == 2:
			failed += untangleAll(t, w)
		default:
			parent := ""
			if nesting && action > 5 && len(holders) > 0 {
				parent = rapid.SampledFrom(holders).Draw(t, "parent").name
			}
			require.NoError(t, w.ask(fmt.Sprint("r", i), requests.Draw(t, "request"), parent, Who{}))
		}
	}
	return failed
}

func untangleAll(t *rapid.T, w *world) (failed int) {
	for rounds := 0; ; rounds++ {
		r := w.nextRemedy()
		if r == nil {
			return failed
		}
		require.Less(t, rounds, 100, "the remedies go round in circles")
		require.NotEmpty(t, w.leases[r.Lease].ancestors, "only a nested request may move or fail")
		if r.Move == nil {
			failed++
			require.True(t, isDoomed(w, r.Lease), "%s failed although the holders could all finish", r.Lease)
		}
		w.remedy(r)
	}
}

// isDoomed reports whether a waiter could not finish even if no other waiter stood in anyone's way.
func isDoomed(w *world, name string) bool {
	finished := make(map[string]bool)
	canFinish := func(l *lease) bool {
		if l.held {
			return len(w.sortedLeases(func(c *lease) bool { return slices.Contains(c.ancestors, l.name) && !finished[c.name] })) == 0
		}
		return !slices.ContainsFunc(l.claims, func(c Claim) bool {
			e := &Entry{Lease: l.name, Ancestors: l.ancestors, Parts: c.Parts}
			return w.queues[c.Line] != nil && slices.ContainsFunc(w.queues[c.Line].Holders, func(h *Entry) bool {
				return w.leases[h.Lease].held && !finished[h.Lease] && collide(e, h) && !related(e, h)
			})
		})
	}
	for range len(w.leases) {
		for _, l := range w.sortedLeases(canFinish) {
			finished[l.name] = true
		}
	}
	return !finished[name]
}

// drain lets every holder finish, and requires that this serves every waiter.
func drain(t *rapid.T, w *world) (failed int) {
	for len(w.leases) > 0 {
		failed += untangleAll(t, w)
		free := w.sortedLeases(func(l *lease) bool { return l.held && !w.hasChildren(l) })
		require.NotEmpty(t, free, "everyone waits, and no deadlock was found")
		w.release(rapid.SampledFrom(free).Draw(t, "finishes").name)
	}
	for _, l := range w.queues {
		require.Empty(t, slices.Concat(l.Holders, l.Waiters))
		require.Zero(t, l.size())
	}
	return failed
}

func TestPlainRequestsAreAllServedInOrderWithoutDeadlock(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := checked(t)
		require.Zero(t, play(t, w, false)+drain(t, w))
	})
}

func TestNestedRequestsAreServedOrFailOnlyInATrueDeadlock(t *testing.T) {
	failed := 0
	rapid.Check(t, func(t *rapid.T) {
		w := checked(t)
		failed += play(t, w, true) + drain(t, w)
	})
	require.Positive(t, failed, "no run had a deadlock, so that half went untested")
}

func TestEveryPairOfKindsConflictsAsItsCellsDo(t *testing.T) {
	var locks []Lock
	for _, kind := range slices.DeleteFunc(Kinds(), func(k Kind) bool { return k == KindTest }) {
		locks = append(locks, Lock{Kind: kind, Table: "t", Source: "A"}, Lock{Kind: kind, Table: "t", Source: "B"})
	}
	for _, a := range append(locks, Lock{Kind: KindRead, Table: "t"}) {
		for _, b := range append(locks, Lock{Kind: KindRead, Table: "t"}) {
			w := checked(t)
			require.NoError(t, w.ask("a", Request{Locks: []Lock{a}}, "", Who{}))
			require.NoError(t, w.ask("b", Request{Locks: []Lock{b}}, "", Who{}))
			queue := w.sortedLines()[0]
			require.Equal(t, collide(queue.find("a"), queue.find("b")), !w.leases["b"].held, "%v and %v", a, b)
		}
	}
}

func TestNoOperationPanics(t *testing.T) {
	name := rapid.SampledFrom([]string{"", "a", "b", "c"})
	names := rapid.SliceOfN(name, 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		queue := Queue{Key: rapid.SampledFrom([]QueueKey{"", "table/db.t", "scratch/x"}).Draw(t, "key")}
		for range 30 {
			op := Op{Seq: rapid.Uint64Range(0, queue.Version+2).Draw(t, "seq")}
			switch lease := name.Draw(t, "lease"); rapid.IntRange(0, 3).Draw(t, "op") {
			case 0:
				op.Acquire = &Entry{Lease: lease, Ancestors: names.Draw(t, "ancestors"), Token: 9, Parts: rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Part {
					return Part{Source: name.Draw(t, "source"), AllParts: rapid.Bool().Draw(t, "all"), Mode: rapid.SampledFrom([]Mode{"", "X", "S"}).Draw(t, "mode")}
				}), 0, 2).Draw(t, "parts")}
			case 1:
				op.Release = lease
			case 2:
				op.Move = &Move{Lease: lease, Past: names.Draw(t, "past"), Yield: []Yield{{Lease: name.Draw(t, "yield")}, {Lease: name.Draw(t, "yield")}}}
			}
			queue.Apply(op)
			require.LessOrEqual(t, len(queue.Holders)+len(queue.Waiters), 3, "a lease is in the queue twice")
		}
	})
}

func TestAFullQueueRefusesAndStaysWithinOnePayload(t *testing.T) {
	queue := Queue{Key: "table/db.t"}
	job := string(slices.Repeat([]byte("<"), MaxNameBytes))
	var refusal *Error
	for i := 0; refusal == nil; i++ {
		require.Less(t, i, 10_000)
		entry := &Entry{Lease: fmt.Sprint(i), Parts: []Part{{Mode: Exclusive}}, Who: Who{Job: job}}
		refusal = queue.Apply(Op{Seq: queue.Version + 1, Acquire: entry})[0].Refusal
	}
	require.ErrorIs(t, refusal, Busy)
	data, err := json.Marshal(queue)
	require.NoError(t, err)
	require.Less(t, len(data), 2<<20-150_000)
}
