package faults

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Each collision is staged twice, the same way: with everything in place, and
// with the protection that answers it taken out.
func TestUpdatesAreLostOnlyWithoutTheFenceOrTheQuietCheck(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	for _, c := range []struct {
		name    string
		collide func(stage, Mode) set
		control Mode
		harms   []Harm
	}{
		{"a frozen holder wakes and writes", frozenHolder, NoFence, []Harm{Lost, Stale, Overlap, TokenOrder, NotLinearizable}},
		{"an insert outlives its killed client", killedClient, Mutex, []Harm{Lost, Stale, TokenOrder, NotLinearizable}},
		{"a mutation outlives its holder", unfinishedMutation, NoQuiet, []Harm{Lost, Stale, NotLinearizable}},
	} {
		s.run(c.name+"/"+string(Guarded), func(s stage) {
			v := s.verdict(c.collide(s, Guarded))
			assert.Empty(s.t, v.Found)
			assert.Positive(s.t, v.Acknowledged)
		})
		s.run(c.name+"/"+string(c.control), func(s stage) {
			v := s.verdict(c.collide(s, c.control))
			for _, h := range c.harms {
				assert.NotEmpty(s.t, v.Found[h], "the control found no %s", h)
			}
		})
	}
}

func frozenHolder(s stage, mode Mode) set {
	on := s.newSet(false)
	first := s.start(direct, mode, s.workers[0], part{Set: on, Gated: true})
	frozen := s.holder(first)
	frozen.freeze()
	defer frozen.thaw()
	s.succeeds(s.start(direct, mode, s.other(frozen), part{Set: on}))
	frozen.life.Load().send(order{Open: first.ID})
	frozen.thaw()
	s.succeeds(first)
	return on
}

func killedClient(s stage, mode Mode) set {
	// The insert reads one line from here, so it runs for as long as the test likes.
	var running atomic.Bool
	gate := make(chan struct{})
	source := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		running.Store(true)
		<-gate
		fmt.Fprintln(w, "row")
	}))
	s.t.Cleanup(source.Close)
	finish := sync.OnceFunc(func() { close(gate) })
	defer finish()

	on, killed := s.newSet(false), s.workers[0]
	s.start(direct, mode, killed, part{Set: on, SlowURL: source.URL})
	s.must(s.await("the insert to run", running.Load))
	killed.kill()
	s.must(killed.start())
	next := s.start(direct, mode, s.other(killed), part{Set: on})
	s.awaitEndOrHoldUp(next, "statement")
	finish()
	s.succeeds(next)
	return on
}

func unfinishedMutation(s stage, mode Mode) set {
	on := s.newSet(true)
	s.must(s.clickHouses[0].Exec(s.ctx, "SYSTEM STOP MERGES "+on.Table))
	first := s.start(direct, mode, s.workers[0], part{Set: on})
	s.must(s.await("the first mutation to be sent", func() bool {
		reads := s.reads(first)
		return len(reads) > 0 && reads[len(reads)-1].Sent != 0
	}))
	if mode != Guarded {
		s.must(s.await("the first job to end", first.ended))
	}
	next := s.start(direct, mode, s.workers[1], part{Set: on})
	s.awaitEndOrHoldUp(next, "mutation")
	s.must(s.clickHouses[0].Exec(s.ctx, "SYSTEM START MERGES "+on.Table))
	s.succeeds(first)
	s.succeeds(next)
	return on
}

// awaitEndOrHoldUp waits until the job has run, or is in the queue while a lease is
// Releasing for that kind of work. The rows then show which it was.
func (s stage) awaitEndOrHoldUp(j started, kind string) {
	s.t.Helper()
	s.must(s.await("the next job to end or be held up", func() (heldUp bool) {
		if j.ended() || j.Mode != Guarded {
			return j.ended()
		}
		s.must(s.postgres.QueryRow(s.ctx, `SELECT EXISTS (SELECT FROM tablelock.leases WHERE job = $1 AND state = 'waiting')
			AND EXISTS (SELECT FROM tablelock.leases WHERE waits @> jsonb_build_array(jsonb_build_object('kind', $2::text)))`, j.ID, kind).Scan(&heldUp))
		return heldUp
	}))
}
