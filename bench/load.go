package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"go.temporal.io/api/enums/v1"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// until polls a condition, for at most five minutes.
func until(ctx context.Context, condition func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for {
		if ok, err := condition(); ok || err != nil {
			return err
		}
		if err := pause(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	task.Sleep(ctx, d)
	return ctx.Err()
}

func (b *bench) count(ctx context.Context, sql string) (n int, err error) {
	err = b.locks.DB.Pool().QueryRow(ctx, sql).Scan(&n)
	return n, err
}

func (b *bench) untilCount(ctx context.Context, sql string, want int) error {
	return until(ctx, func() (bool, error) {
		n, err := b.count(ctx, sql)
		return n == want, err
	})
}

// settled waits until the lines have exactly n entries and nothing is on its way.
func (b *bench) settled(ctx context.Context, n int) error {
	return b.untilCount(ctx, "SELECT CASE WHEN EXISTS (SELECT FROM tablelock.outbox) THEN -1 ELSE count(*) END FROM tablelock.entries", n)
}

// countEvents counts a workflow's events of one type, or of all if that is unspecified.
func (b *bench) countEvents(ctx context.Context, id string, only enums.EventType) (n int, err error) {
	for events := b.temporal.GetWorkflowHistory(ctx, id, "", false, 0); events.HasNext(); {
		event, err := events.Next()
		if err != nil {
			return 0, err
		}
		if only == enums.EVENT_TYPE_UNSPECIFIED || event.GetEventType() == only {
			n++
		}
	}
	return n, nil
}

func (b *bench) lockWorkflow(table string) string {
	return contract.LockWorkflowID(lockengine.Resource{Table: b.locks.ClickHouse().Database() + "." + table}.Queue())
}

// park makes requests that hold, or wait, until the returned function is called.
func (b *bench) park(ctx context.Context, requests ...lockengine.Request) (release func() error, err error) {
	before, err := b.count(ctx, "SELECT count(*) FROM tablelock.entries")
	if err != nil {
		return nil, err
	}
	parked, unpark := context.WithCancel(ctx)
	var all errgroup.Group
	for _, r := range requests {
		all.Go(func() error {
			err := b.locks.Hold(parked, holder.Request{Request: r}, func(lockengine.Reason) {}, func(ctx context.Context, _ *holder.Holding) error {
				<-ctx.Done()
				return nil
			})
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		})
	}
	release = func() error {
		unpark()
		return all.Wait()
	}
	if err = b.settled(ctx, before+len(requests)); err == nil {
		err = b.untilCount(ctx, "SELECT count(*) FROM tablelock.leases WHERE state = 'granted'", 0)
	}
	if err != nil {
		unpark()
	}
	return release, err
}

// cost counts what Temporal stores for grants that share no signal, which is the most that a grant costs.
func (b *bench) cost(ctx context.Context) error {
	table := b.name()
	for range b.cycles {
		if err := errors.Join(b.hold(ctx, job{Lock: table}), b.settled(ctx, 0)); err != nil {
			return err
		}
	}
	described, err := b.temporal.DescribeWorkflow(ctx, b.lockWorkflow(table), "")
	if err != nil {
		return err
	}
	info := described.RawResponse.GetWorkflowExecutionInfo()
	b.PerGrant = perGrant{float64(info.GetStateTransitionCount()) / float64(b.cycles), float64(info.GetHistoryLength()) / float64(b.cycles)}
	return nil
}

func (b *bench) idle(ctx context.Context) error {
	free, held := b.name(), b.name()
	if err := b.hold(ctx, job{Lock: free}); err != nil {
		return err
	}
	if err := b.settled(ctx, 0); err != nil {
		return err
	}
	release, err := b.park(ctx, lockengine.Fact(held), lockengine.Fact(held))
	if err != nil {
		return err
	}
	events := func(table string) int {
		n, countErr := b.countEvents(ctx, b.lockWorkflow(table), enums.EVENT_TYPE_UNSPECIFIED)
		if err == nil {
			err = countErr
		}
		return n
	}
	// The last workflow task completes just after it publishes.
	err = pause(ctx, time.Second)
	freeBefore, heldBefore := events(free), events(held)
	since := strconv.FormatInt(time.Now().UnixMilli(), 10)
	if err == nil {
		err = b.untilCount(ctx, "SELECT count(*) FROM tablelock.leases WHERE state <> 'ended' AND heartbeat_at > to_timestamp("+since+" / 1000.0)", 2)
	}
	b.atMost("lock history events of an idle table", float64(events(free)-freeBefore), 0)
	b.atMost("lock history events of a heartbeat", float64(events(held)-heldBefore), 0)
	if err != nil {
		return err
	}
	if err := release(); err != nil {
		return err
	}
	return b.settled(ctx, 0)
}

// monitoring counts ClickHouse's queries while some holders hold, as many wait
// for a mutation, and an operator lists them every second.
func (b *bench) monitoring(ctx context.Context) error {
	few, err := b.queriesWith(ctx, 2)
	if err != nil {
		return err
	}
	many, err := b.queriesWith(ctx, b.releasing)
	b.atMost("ClickHouse queries a second, many holders / few", many/few, 1.1)
	return err
}

func (b *bench) queriesWith(ctx context.Context, n int) (float64, error) {
	table, err := b.table(ctx)
	if err != nil {
		return 0, err
	}
	var ending, staying []lockengine.Request
	for i := range n {
		ending, staying = append(ending, lockengine.Dimension(table, strconv.Itoa(i))), append(staying, lockengine.Fact(b.name()))
	}
	end, err := b.park(ctx, ending...)
	if err != nil {
		return 0, err
	}
	leave, err := b.park(ctx, staying...)
	if err != nil {
		return 0, err
	}
	queries := func() (n uint64) {
		if err == nil {
			err = b.plain.QueryRow(ctx, "SELECT value FROM system.events WHERE event = 'InitialQuery'").Scan(&n)
		}
		return n
	}
	do := func(steps ...func() error) {
		for _, step := range steps {
			if err == nil {
				err = step()
			}
		}
	}
	exec := func(sql string) func() error { return func() error { return b.plain.Exec(ctx, sql) } }
	do(exec("SYSTEM STOP MERGES "+table), exec("ALTER TABLE "+table+" UPDATE v = 2 WHERE 1"), end,
		func() error {
			return b.untilCount(ctx, "SELECT count(*) FROM tablelock.leases WHERE waits IS NOT NULL", n)
		},
		func() error { return pause(ctx, time.Second) })
	before, began := queries(), time.Now()
	for time.Since(began) < 2*b.window && err == nil {
		_, err = (admin.Admin{Client: b.locks}).List(ctx, admin.Filter{})
		do(func() error { return pause(ctx, time.Second) })
	}
	rate := b.rate("ClickHouse queries with "+strconv.Itoa(2*n)+" holders, half Releasing", int(queries()-before), time.Since(began)) // A few hundred.
	do(exec("SYSTEM START MERGES "+table), leave, func() error { return b.settled(ctx, 0) })
	return rate, err
}
