package postgres

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// desk plays the sender and the lock workflow of one table by hand. There is no
// sweep, so an operation that the protocol strands stays stranded.
type desk struct {
	*DB
	t     *testing.T
	key   le.QueueKey
	out   chan Outgoing
	queue *le.Queue
	stamp string
}

func newDesk(t *testing.T) *desk {
	t.Parallel()
	s, err := Open(t.Context(), teststack.NewPostgres(t).DatabaseURL)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	d := &desk{DB: s, t: t, key: le.Resource{Table: "db.t"}.Queue(), out: make(chan Outgoing, 10_000)}
	d.queue = &le.Queue{Key: d.key}
	s.OnOutgoing = func(out Outgoing) { d.out <- out }
	return d
}

func (d *desk) ask(ctx context.Context, r le.Request) (*lease.Lease, error) {
	resources, err := r.Resources("db")
	if err != nil {
		return nil, err
	}
	return d.Request(ctx, lease.Lease{ID: uuid.NewString(), Request: r, Resources: resources, Liveness: lease.ByRun, Fence: config.FenceClient}, "")
}

// deliver does what the sender and the workflow would do with out.
func (d *desk) deliver(ctx context.Context, out Outgoing) (err error) {
	switch {
	case out.Releasing != "":
		out.Ops, err = d.AwaitBatch(ctx, d.key)
	case len(out.Ops) == 0:
		return d.NextBatch(ctx, d.key)
	}
	if err != nil || len(out.Ops) == 0 || out.Ops[0].Seq <= d.queue.Version {
		return err
	}
	decision := contract.Decision{Line: d.key, From: d.queue.Version, Stamp: d.stamp, Ops: out.Ops}
	for _, op := range out.Ops {
		decision.Events = append(decision.Events, d.queue.Apply(op)...)
	}
	decision.Token = d.queue.Token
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
	out := <-d.out
	if len(out.Ops) == 0 && out.Releasing == "" && !out.CanWait {
		require.NoError(d.t, d.NextBatch(d.t.Context(), d.key))
		return d.sent()
	}
	return out
}

// join puts a writer in the queue, and has that decided.
func (d *desk) join() *lease.Lease {
	d.t.Helper()
	l, err := d.ask(d.t.Context(), le.Fact("t"))
	require.NoError(d.t, err)
	require.NoError(d.t, d.deliver(d.t.Context(), d.sent()))
	return d.read(l)
}

func (d *desk) read(l *lease.Lease) *lease.Lease {
	d.t.Helper()
	l, err := d.Get(d.t.Context(), l.ID)
	require.NoError(d.t, err)
	return l
}

// stopped admits and stops a granted lease, and returns the signal that it sent ahead.
// The batch is expected for an hour, so that a slow machine changes nothing.
func (d *desk) stopped(l *lease.Lease) Outgoing {
	d.t.Helper()
	_, err := d.MarkHeld(d.t.Context(), l, Start{Attempt: 1})
	require.NoError(d.t, err)
	_, err = d.Stop(d.t.Context(), l.ID, Ending{Outcome: lease.Done, ByHolder: true})
	require.NoError(d.t, err)
	require.NoError(d.t, d.Exec(d.t.Context(), `UPDATE tablelock.lines SET expected_until = expected_until + interval '1 hour'`))
	ahead := d.sent()
	require.Equal(d.t, l.ID, ahead.Releasing)
	return ahead
}

func (d *desk) finish(l *lease.Lease) {
	d.t.Helper()
	ended, err := d.Finish(d.t.Context(), []string{l.ID})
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
	assert.Equal(t, lease.Granted, d.read(waiter).State)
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
			assert.Equal(t, lease.Waiting, d.read(waiter).State)

			d.finish(holder)
			release := d.sent()
			assert.Equal(t, []le.Op{{Seq: 3, Release: holder.ID}}, release.Ops)
			require.NoError(t, d.deliver(t.Context(), release))
			assert.Equal(t, lease.Granted, d.read(waiter).State)
		})
	}
}

func TestTheSweepFindsABatchWhoseSignalAheadWasLost(t *testing.T) {
	d := newDesk(t)
	holder, _ := d.join(), d.join()
	d.stopped(holder)
	d.finish(holder)
	teststack.Eventually(t, "the queue to be late", func() bool {
		late, err := d.Query.LateQueues(t.Context())
		return err == nil && len(late) == 1
	})
}

func TestAReleaseThatNobodyAwaitsSharesTheNextRequestsBatch(t *testing.T) {
	d := newDesk(t)
	holder := d.join()
	require.NoError(t, d.deliver(t.Context(), d.stopped(holder)))
	d.finish(holder)
	assert.True(t, d.sent().CanWait)

	next, err := d.ask(t.Context(), le.Fact("t").TryOnce())
	require.NoError(t, err)
	batch := d.sent()
	assert.Len(t, batch.Ops, 2)
	require.NoError(t, d.deliver(t.Context(), batch))
	assert.Equal(t, lease.Granted, d.read(next).State)
}

func TestAForgedDecisionIsRejectedWhateverItNames(t *testing.T) {
	d := newDesk(t)
	forged := le.Op{Seq: 1, Acquire: &le.Entry{Lease: "a\x00b"}}
	result, err := d.Publish(t.Context(), contract.Decision{Line: d.key, Ops: []le.Op{forged}, Events: d.queue.Apply(forged)})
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
		teststack.Eventually(t, "the queue to empty", func() bool {
			backlog, err := d.Query.OutboxBacklog(ctx)
			loaded, loadErr := d.Load(ctx, d.key)
			return cmp.Or(err, loadErr) == nil && backlog.Operations == 0 && len(loaded.Line.Holders)+len(loaded.Line.Waiters) == 0
		})
	}
	cancel()
	require.NoError(t, workflow.Wait())
}

// cycle asks, and then either withdraws or holds and releases.
func (d *desk) cycle(ctx context.Context, r le.Request, withdraw bool) error {
	l, err := d.ask(ctx, r)
	for err == nil && !withdraw && l.State == lease.Waiting {
		l, err = d.Get(ctx, l.ID)
	}
	if err == nil && !withdraw {
		l, err = d.MarkHeld(ctx, l, Start{Attempt: 1})
	}
	if err == nil {
		_, err = d.Stop(ctx, l.ID, Ending{Outcome: lease.Cancelled, ByHolder: true})
	}
	if err == nil {
		_, err = d.Finish(ctx, []string{l.ID})
	}
	return err
}
