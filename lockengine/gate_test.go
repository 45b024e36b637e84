package lockengine

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type stage int8

const (
	notYet stage = iota
	atTheGate
	sending
	mutating
	ended
)

// gateState is a few requests that their queues grant whenever they may, and a clock.
type gateState struct {
	now    time.Time
	actors [3]struct {
		stage     stage
		requested time.Time
		gate      Gate
	}
}

type gateModel struct {
	t         *testing.T
	resources [3][]Resource
}

func newGateModel(t *testing.T, requests ...Request) gateModel {
	m := gateModel{t: t}
	for i, r := range requests {
		var err error
		m.resources[i], err = r.Resources("db")
		require.NoError(t, err)
	}
	return m
}

func (m gateModel) at(w gateState, i int) AtGate {
	a := w.actors[i]
	at := AtGate{Lease: string(rune('a' + i)), Resources: m.resources[i], Requested: a.requested, Gate: a.gate, OnlyMutating: a.stage == mutating}
	if a.stage > atTheGate {
		at.Status.Phase = PhaseHeld
	}
	return at
}

func live(w gateState, i int) bool { return w.actors[i].stage != notYet && w.actors[i].stage != ended }

// meet reports whether two actors have resources on one table that pass the test.
func (m gateModel) meet(i, j int, test func(p, q Part) bool) bool {
	return i != j && slices.ContainsFunc(m.resources[i], func(p Resource) bool {
		return slices.ContainsFunc(m.resources[j], func(q Resource) bool { return p.Table == q.Table && test(p.Part, q.Part) })
	})
}

func wholeAndAppend(p, q Part) bool { return p.Mode == Exclusive && p.Source == "" && q.Append }

// step moves one actor on, if it can move.
func (m gateModel) step(w gateState, i int) gateState {
	var others []AtGate
	for j := range w.actors {
		if j != i && live(w, j) {
			others = append(others, m.at(w, j))
			if w.actors[i].stage == notYet && m.meet(i, j, Part.Conflicts) {
				return w
			}
		}
	}
	switch a := &w.actors[i]; a.stage {
	case notYet:
		a.stage, a.requested = atTheGate, w.now
	case atTheGate:
		passage := m.at(w, i).Pass(others, w.now)
		if a.gate = passage.Gate; passage.Blocked == nil {
			a.stage = sending
		}
	case sending:
		if a.stage = mutating; slices.ContainsFunc(m.resources[i], func(r Resource) bool { return r.Append }) {
			a.stage = ended
		}
	case mutating, ended:
		a.stage = ended
	}
	return w
}

func (m gateModel) check(before, w gateState, moved int) {
	for e := range w.actors {
		require.LessOrEqual(m.t, w.actors[e].gate.ClosedFor, 10*time.Second)
		for a := range w.actors {
			if !m.meet(e, a, wholeAndAppend) {
				continue
			}
			holder, appender := w.actors[e], w.actors[a]
			if holder.stage == sending && appender.stage == sending {
				require.FailNow(m.t, "an append runs beside a holder of its table", "%+v", w)
			}
			overtook := moved == e && before.actors[e].stage == atTheGate && holder.stage == sending && appender.stage == atTheGate
			if overtook && appender.requested.Before(holder.requested) && w.now.Sub(holder.requested) < courtesy {
				require.FailNow(m.t, "a waiting append got no chance between two holders", "%+v", w)
			}
		}
	}
}

// finishes reports whether everyone ends if each keeps trying.
func (m gateModel) finishes(w gateState) bool {
	for range 20 {
		for i := range w.actors {
			w = m.step(w, i)
		}
		if w.actors[0].stage == ended && w.actors[1].stage == ended && w.actors[2].stage == ended {
			return true
		}
		w.now = w.now.Add(500 * time.Millisecond)
	}
	return false
}

func TestEveryInterleavingAtTheGatesIsSafeAndEnds(t *testing.T) {
	for name, requests := range map[string][]Request{
		"two holders and an append":       {Fact("t"), SchemaChange("t"), Append("t")},
		"two appends and a holder":        {Fact("t"), Append("t"), Append("t")},
		"an append to both their tables":  {Fact("t"), Fact("u"), Append("t", "u")},
		"each appends to the other's own": {Fact("t").And(Append("u")), Fact("u").And(Append("t")), Append("t")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, start := newGateModel(t, requests...), gateState{now: time.Unix(1e9, 0)}
			seen, todo, reopened := map[gateState]bool{start: true}, []gateState{start}, false
			for ; len(todo) > 0; todo = todo[1:] {
				w := todo[0]
				if !m.finishes(w) {
					require.FailNow(t, "someone waits for ever", "%+v", w)
				}
				var next []gateState
				for i := range w.actors {
					next = append(next, m.step(w, i))
					m.check(w, next[i], i)
					reopened = reopened || w.actors[i].gate.ClosedFor > firstClosing
				}
				if w.now.Sub(start.now) < 4*time.Second {
					next = append(next, gateState{w.now.Add(time.Second), w.actors})
				}
				for _, n := range next {
					if !seen[n] {
						seen[n], todo = true, append(todo, n)
					}
				}
			}
			assert.True(t, reopened, "no gate closed a second time")
			t.Log(len(seen), "states")
		})
	}
}

func TestASlowAppendOpensTheGateUntilItHasEnded(t *testing.T) {
	m, w := newGateModel(t, Fact("t"), Append("t"), Append("t")), gateState{now: time.Unix(1e9, 0)}
	const holder, slow, other = 0, 1, 2
	play := func(after time.Duration, actors ...int) {
		w.now = w.now.Add(after)
		for _, i := range actors {
			w = m.step(w, i)
		}
	}
	play(0, slow, slow, holder, holder)
	play(time.Second, other, other)
	assert.Equal(t, atTheGate, w.actors[other].stage)
	play(2*time.Second, holder, other)
	assert.Equal(t, sending, w.actors[other].stage)
	closedAt := w.actors[holder].gate.ClosedAt
	play(time.Hour, holder)
	assert.Equal(t, closedAt, w.actors[holder].gate.ClosedAt, "it closed again while the slow append ran")
	play(0, slow, holder)
	assert.Equal(t, Gate{ClosedAt: w.now, ClosedFor: 6 * time.Second}, w.actors[holder].gate)
	play(0, other, holder)
	assert.Equal(t, sending, w.actors[holder].stage)
}

func TestBesideAppendsIsKeptOnlyIfAllOfARequestHasIt(t *testing.T) {
	mutation := SchemaChange("t")
	mutation.BesideAppends = true
	for want, r := range map[bool]Request{false: mutation, true: mutation.And(Fact("t"))} {
		resources, err := r.Resources("db")
		require.NoError(t, err)
		assert.Equal(t, want, slices.ContainsFunc(resources, func(r Resource) bool { return r.ExcludesAppends() }))
	}
}

func TestWriteIsFactOrDimension(t *testing.T) {
	table := Table{"db", "t"}
	assert.Equal(t, Lock{Kind: KindFact}.On(table), Lock{Kind: KindWrite}.On(table))
	assert.Equal(t, Lock{Kind: KindDimension, Source: "CRM"}.On(table), Lock{Kind: KindWrite, Source: "CRM"}.On(table))
}
