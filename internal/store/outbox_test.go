package store

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/teststack"
	"github.com/tablelock/tablelock/internal/wire"
	le "github.com/tablelock/tablelock/lockengine"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// desk plays the sender and the lock workflow of one table by hand. There is no
// sweep, so an operation that the protocol strands stays stranded.
type desk struct {
	*Store
	t     *testing.T
	key   le.LineKey
	out   chan Outgoing
	line  *le.Line
	stamp string
}

func newDesk(t *testing.T) *desk {
	t.Parallel()
	s, err := Open(t.Context(), teststack.NewPostgres(t).DatabaseURL)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	d := &desk{Store: s, t: t, key: le.Resource{Table: "db.t"}.Line(), out: make(chan Outgoing, 10_000)}
	d.line = &le.Line{Key: d.key}
	s.OnOutgoing = func(out Outgoing) { d.out <- out }
	s.ListenForBatches()
	return d
}

func (d *desk) ask(ctx context.Context, r le.Request) (*Lease, error) {
	resources, err := r.Resources("db")
	if err != nil {
		return nil, err
	}
	return d.Ask(ctx, Lease{ID: uuid.NewString(), Request: r, Resources: resources, Life: ByRun, Fence: config.FenceClient}, "")
}

// deliver does what the sender and the workflow would do with out.
func (d *desk) deliver(ctx context.Context, out Outgoing) (err error) {
	switch {
	case out.Releasing != "":
		out.Ops, err = d.AwaitBatch(ctx, d.key)
	case len(out.Ops) == 0:
		out.Ops, err = d.Take(ctx, d.key)
	}
	if err != nil || len(out.Ops) == 0 || out.Ops[0].Seq <= d.line.Version {
		return err
	}
	decision := wire.Decision{Line: d.key, From: d.line.Version, Stamp: d.stamp, Ops: out.Ops}
	for _, op := range out.Ops {
		decision.Events = append(decision.Events, d.line.Apply(op)...)
	}
	decision.Token = d.line.Token
	result, err := d.Publish(ctx, decision)
	if result.Rejected {
		return errRejected
	}
	d.stamp = result.Stamp
	return err
}

// sent returns the one thing that the last transaction left to be sent.
func (d *desk) sent() Outgoing {
	d.t.Helper()
	require.Len(d.t, d.out, 1)
	return <-d.out
}

// join puts a writer in line, and has that decided.
func (d *desk) join() *Lease {
	d.t.Helper()
	l, err := d.ask(d.t.Context(), le.Fact("t"))
	require.NoError(d.t, err)
	require.NoError(d.t, d.deliver(d.t.Context(), d.sent()))
	return d.read(l)
}

func (d *desk) read(l *Lease) *Lease {
	d.t.Helper()
	l, err := d.Get(d.t.Context(), l.ID)
	require.NoError(d.t, err)
	return l
}

// stopped admits and stops a granted lease, and returns the signal that it sent ahead.
// The batch is expected for an hour, so that a slow machine changes nothing.
func (d *desk) stopped(l *Lease) Outgoing {
	d.t.Helper()
	_, err := d.Admit(d.t.Context(), l, Admission{Attempt: 1})
	require.NoError(d.t, err)
	_, err = d.Stop(d.t.Context(), l.ID, Ending{Outcome: Done, ByHolder: true})
	require.NoError(d.t, err)
	require.NoError(d.t, d.Exec(d.t.Context(), `UPDATE tablelock.lines SET expected_until = expected_until + interval '1 hour'`))
	ahead := d.sent()
	require.Equal(d.t, l.ID, ahead.Releasing)
	return ahead
}

func (d *desk) finish(l *Lease) {
	d.t.Helper()
	ended, err := d.Finish(d.t.Context(), []string{l.ID}, nil)
	require.NoError(d.t, err)
	require.Equal(d.t, []string{l.ID}, ended)
}

func TestAQuickReleaseNeedsOnlyTheSignalSentAhead(t *testing.T) {
	d := newDesk(t)
	holder, waiter := d.join(), d.join()
	ahead := d.stopped(holder)
	d.finish(holder)
	assert.Empty(t, d.out)
	require.NoError(t, d.deliver(t.Context(), ahead))
	assert.Equal(t, Granted, d.read(waiter).State)
}

func TestASignalSentAheadGrantsNothingAndASlowReleaseIsSignalledAgain(t *testing.T) {
	for name, stopExpecting := range map[string]func(*desk, Outgoing) error{
		"the workflow gives up": func(d *desk, ahead Outgoing) error { return d.deliver(d.t.Context(), ahead) },
		"the workflow starts afresh": func(d *desk, _ Outgoing) error {
			_, err := d.Load(d.t.Context(), d.key)
			return err
		},
		"the signal is lost": func(d *desk, _ Outgoing) error {
			return d.Exec(d.t.Context(), `UPDATE tablelock.lines SET expected_until = now()`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			holder, waiter := d.join(), d.join()
			require.NoError(t, stopExpecting(d, d.stopped(holder)))
			assert.Equal(t, Waiting, d.read(waiter).State)

			d.finish(holder)
			release := d.sent()
			assert.Equal(t, []le.Op{{Seq: 3, Release: holder.ID}}, release.Ops)
			require.NoError(t, d.deliver(t.Context(), release))
			assert.Equal(t, Granted, d.read(waiter).State)
		})
	}
}

func TestTheSweepFindsABatchWhoseSignalAheadWasLost(t *testing.T) {
	d := newDesk(t)
	holder, _ := d.join(), d.join()
	d.stopped(holder)
	d.finish(holder)
	teststack.Eventually(t, "the line to be late", func() bool {
		late, _, err := d.Overdue(t.Context(), 0)
		return err == nil && len(late) == 1
	})
}

func TestAReleaseThatNobodyAwaitsSharesTheNextRequestsBatch(t *testing.T) {
	d := newDesk(t)
	holder := d.join()
	require.NoError(t, d.deliver(t.Context(), d.stopped(holder)))
	d.finish(holder)
	assert.True(t, d.sent().Unhurried)

	next, err := d.ask(t.Context(), le.Fact("t").TryOnce())
	require.NoError(t, err)
	batch := d.sent()
	assert.Len(t, batch.Ops, 2)
	require.NoError(t, d.deliver(t.Context(), batch))
	assert.Equal(t, Granted, d.read(next).State)
}

func TestOnlyTheBatchThatGrantsALeaseVouchesForItsEarlyLook(t *testing.T) {
	d := newDesk(t)
	news, listening := make(chan News, 100), make(chan struct{})
	d.FollowLeases(func(n News) { news <- n }, sync.OnceFunc(func() { close(listening) }))
	<-listening
	var readers []*Lease
	for range 2 {
		l, err := d.ask(t.Context(), le.Read("t"))
		require.NoError(t, err)
		require.NoError(t, d.deliver(t.Context(), d.sent()))
		readers = append(readers, d.read(l))
	}
	writer := d.join()
	for _, l := range readers {
		ahead := d.stopped(l)
		d.finish(l)
		require.NoError(t, d.deliver(t.Context(), ahead))
	}

	var likely []BatchID
	for n := range news {
		if n.Lease == writer.ID && n.State == Granted {
			break
		} else if n.Lease == writer.ID {
			likely = append(likely, n.Likely)
		}
	}
	require.Len(t, likely, 3, "it asked, and each reader left")
	granted := d.read(writer).Batch
	assert.Equal(t, granted, likely[2])
	assert.NotContains(t, likely[:2], granted)
}

func TestAForgedDecisionIsRejectedWhateverItNames(t *testing.T) {
	d := newDesk(t)
	forged := le.Op{Seq: 1, Acquire: &le.Entry{Lease: "a\x00b"}}
	result, err := d.Publish(t.Context(), wire.Decision{Line: d.key, Ops: []le.Op{forged}, Events: d.line.Apply(forged)})
	require.NoError(t, err)
	assert.True(t, result.Rejected)
}

func TestNoOperationIsStrandedWithoutTheSweep(t *testing.T) {
	d := newDesk(t)
	ctx, cancel := context.WithTimeout(t.Context(), teststack.Timeout)
	defer cancel()
	var workflow errgroup.Group
	workflow.Go(func() error {
		defer cancel()
		for {
			select {
			case out := <-d.out:
				if err := d.deliver(ctx, out); err != nil && ctx.Err() == nil {
					return err
				}
			case <-ctx.Done():
				return nil
			}
		}
	})
	var callers errgroup.Group
	for caller := range uint64(6) {
		callers.Go(func() (err error) {
			random := rand.New(rand.NewPCG(1, caller))
			for i := 0; i < 20 && err == nil; i++ {
				requests := []le.Request{le.Fact("t"), le.Read("t"), le.Dimension("t", strconv.Itoa(random.IntN(3)))}
				err = d.cycle(ctx, requests[random.IntN(len(requests))], random.IntN(5) == 0)
			}
			return err
		})
	}
	if assert.NoError(t, callers.Wait()) {
		teststack.Eventually(t, "the line to empty", func() bool {
			loaded, err := readLines(ctx, d.pool, []le.LineKey{d.key}, "")
			return err == nil && len(loaded[0].inFlight)+len(loaded[0].queued)+len(loaded[0].Line.Holders)+len(loaded[0].Line.Waiters) == 0
		})
	}
	cancel()
	require.NoError(t, workflow.Wait())
}

// cycle asks, and then either withdraws or holds and releases.
func (d *desk) cycle(ctx context.Context, r le.Request, withdraw bool) error {
	l, err := d.ask(ctx, r)
	for err == nil && !withdraw && l.State == Waiting {
		l, err = d.Get(ctx, l.ID)
	}
	if err == nil && !withdraw {
		l, err = d.Admit(ctx, l, Admission{Attempt: 1})
	}
	if err == nil {
		_, err = d.Stop(ctx, l.ID, Ending{Outcome: Cancelled, ByHolder: true})
	}
	if err == nil {
		_, err = d.Finish(ctx, []string{l.ID}, nil)
	}
	return err
}
