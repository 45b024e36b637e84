package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/lockengine"
)

// appends measures what locks cost a writer that sends one row after another through the proxy.
func (b *bench) appends(ctx context.Context) error {
	for _, measure := range []appendMeasure{b.steadyStream, b.pauseForAlter, b.behindReader, b.besideMutation} {
		if err := cmp.Or(b.withProxy(ctx, measure), b.settled(ctx, 0)); err != nil {
			return err
		}
	}
	return nil
}

type appendMeasure func(ctx context.Context, table string, direct, proxy *writer) error

// withProxy gives a measure a proxy of its own, whose leases end with it.
func (b *bench) withProxy(ctx context.Context, measure appendMeasure) error {
	table, tableErr := b.table(ctx)
	own, urlErr := url.Parse(b.clickHouseURL())
	if err := errors.Join(tableErr, urlErr); err != nil {
		return err
	}
	r, stop, err := b.startRelay(ctx, realProxy)
	if err != nil {
		return err
	}
	defer stop()
	direct, directErr := b.connect(route{name: "direct", http: own.Host, native: b.stack.ClickHouseNodes[0].NativeAddr}, 2)
	proxy, proxyErr := b.connect(r, 2)
	if err := errors.Join(directErr, proxyErr); err != nil {
		return err
	}
	defer direct.close()
	defer proxy.close()
	return measure(ctx, table, direct, proxy)
}

func (w *writer) exec(ctx context.Context, sql string) error {
	return w.post(ctx, nil, strings.NewReader(sql), io.Discard)
}

func (w *writer) insertRows(ctx context.Context, table string, inserts int) (err error) {
	for i := 0; i < inserts && err == nil; i++ {
		err = w.exec(ctx, "INSERT INTO "+table+" (k, v) VALUES (2, 2)")
	}
	return err
}

// steadyStream counts what Temporal and PostgreSQL see of a stream. Heartbeats go by the
// clock, so it takes the quietest of several bursts. A cost per insert would show in each.
func (b *bench) steadyStream(ctx context.Context, table string, _, proxy *writer) error {
	const bursts, inserts = 10, 5
	const connections = "SELECT count(*) FROM pg_stat_activity WHERE application_name = '" + relayApplication + "'"
	// The workflow's last task completes just after the grant.
	if err := cmp.Or(proxy.insertRows(ctx, table, 1), pause(ctx, time.Second), b.untilCount(ctx, "SELECT least(1, ("+connections+"))", 1)); err != nil {
		return err
	}
	before, err := b.countEvents(ctx, b.lockWorkflow(table), enums.EVENT_TYPE_UNSPECIFIED)
	used := make([]int, bursts)
	for i := 0; i < bursts && err == nil; i++ {
		since := time.Now().Format(time.RFC3339Nano)
		if err = proxy.insertRows(ctx, table, inserts); err == nil {
			used[i], err = b.count(ctx, connections+" AND query_start > '"+since+"'")
		}
	}
	after, countErr := b.countEvents(ctx, b.lockWorkflow(table), enums.EVENT_TYPE_UNSPECIFIED)
	b.atMost("proxy: Temporal events per insert", float64(after-before)/(bursts*inserts), 0)
	b.atMost("proxy: PostgreSQL connections that a burst of inserts uses", float64(slices.Min(used)), 0)
	return errors.Join(err, countErr)
}

// pauseForAlter takes the writer's longest time between two inserts, less its usual one.
func (b *bench) pauseForAlter(ctx context.Context, table string, _, proxy *writer) error {
	alter := func(ctx context.Context) (pauses samples, _ error) {
		for range b.cycles/3 + 1 {
			if err := proxy.insertRows(ctx, table, 10); err != nil {
				return nil, err
			}
			altered := make(chan error, 1)
			go func() { altered <- proxy.exec(ctx, "ALTER TABLE "+table+" ADD COLUMN "+b.name()+" UInt8") }()
			moments := []time.Time{time.Now()}
			for after := 0; after < 3; after += len(altered) {
				if err := proxy.insertRows(ctx, table, 1); err != nil {
					return nil, err
				}
				moments = append(moments, time.Now())
			}
			if err := <-altered; err != nil {
				return nil, err
			}
			gaps := between(moments)
			pauses = append(pauses, slices.Max(gaps)-slices.Min(gaps))
		}
		return pauses, nil
	}
	other, err := b.table(ctx)
	if err != nil {
		return err
	}
	p50, err := b.interleave(ctx, contender{"proxy: a writer's pause for ADD COLUMN", alter},
		contender{"proxy: the hand-off beside it", func(ctx context.Context) (samples, error) {
			return b.queueAndRun(ctx, job{Lock: other, Loads: 1}, new(cpuUse))
		}})
	if err == nil {
		b.atMost("proxy: a writer's pause for ADD COLUMN / hand-off", p50[0]/p50[1], 4)
	}
	return err
}

func (b *bench) behindReader(ctx context.Context, table string, direct, proxy *writer) error {
	release, err := b.park(ctx, lockengine.Read(table))
	if err != nil {
		return err
	}
	var altering errgroup.Group
	altering.Go(func() error { return proxy.exec(ctx, "ALTER TABLE "+table+" ADD COLUMN note String") })
	if err = b.untilCount(ctx, "SELECT count(*) FROM tablelock.leases WHERE state = 'waiting'", 1); err == nil {
		err = b.compareRates(ctx, "while an ALTER queues", table, direct, proxy)
	}
	return errors.Join(err, release(), altering.Wait())
}

func (b *bench) besideMutation(ctx context.Context, table string, direct, proxy *writer) error {
	// Stopping merges keeps the mutation unfinished for as long as the measure takes.
	err := cmp.Or(direct.exec(ctx, "SYSTEM STOP MERGES "+table), proxy.exec(ctx, "ALTER TABLE "+table+" UPDATE v = 3 WHERE 1"))
	if err == nil {
		err = b.compareRates(ctx, "while a mutation runs", table, direct, proxy)
	}
	return errors.Join(err, direct.exec(ctx, "DROP TABLE "+table+" SYNC"))
}

// compareRates has two writers take turns, one insert each.
func (b *bench) compareRates(ctx context.Context, when, table string, direct, proxy *writer) error {
	inserts := 10 * b.cycles
	var spent [2]time.Duration
	for turn := -2; turn < 2*inserts; turn++ {
		i, began := turn&1, time.Now()
		if err := []*writer{direct, proxy}[i].insertRows(ctx, table, 1); err != nil {
			return fmt.Errorf("%s: %w", when, err)
		}
		if turn >= 0 { // The first takes the lease.
			spent[i] += time.Since(began)
		}
	}
	name := "proxy: inserts " + when
	b.atLeast(name+" / direct", b.rate(name, inserts, spent[1])/b.rate(name+", direct", inserts, spent[0]), 0.95)
	return nil
}
