package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
)

// longQueue times grants, and another table, with a short queue and with a long one.
func (b *bench) longQueue(ctx context.Context) error {
	other := b.name()
	var beside samples
	queue := func(n int) func(context.Context) (samples, error) {
		return func(ctx context.Context) (samples, error) {
			return b.grantsWith(ctx, n, func() (err error) {
				if n == b.scale.longQueue {
					var s samples
					s, err = b.cyclesOn(ctx, other)
					beside = append(beside, s...)
				}
				return err
			})
		}
	}
	p50, err := b.interleave(ctx,
		contender{fmt.Sprint("grant to grant, ", b.shortQueue, " waiting"), queue(b.shortQueue)},
		contender{fmt.Sprint("grant to grant, ", b.scale.longQueue, " waiting"), queue(b.scale.longQueue)},
		contender{"another table, nobody waiting", func(ctx context.Context) (samples, error) { return b.cyclesOn(ctx, other) }})
	if err == nil {
		b.atMost("cost per grant, long queue / short queue", p50[1]/p50[0], 1.5)
		b.atMost("another table beside a long queue / idle", b.latency("another table, beside the long queue", beside)/p50[2], 1.5)
	}
	return err
}

// grantsWith times some grants while n more wait behind them. It calls meanwhile once all are in the queue.
func (b *bench) grantsWith(ctx context.Context, n int, meanwhile func() error) (samples, error) {
	table := b.name()
	open := b.jobs.gate(table)
	defer open()
	var front errgroup.Group
	for range b.cycles + 1 {
		front.Go(func() error { return b.hold(ctx, job{Lock: table}) })
	}
	if err := b.settled(ctx, b.cycles+1); err != nil {
		return nil, err
	}
	release, err := b.park(ctx, slices.Repeat([]lockengine.Request{lockengine.Fact(table)}, n)...)
	if err == nil {
		err = meanwhile()
	}
	if err != nil {
		return nil, err
	}
	open()
	if err := front.Wait(); err != nil {
		return nil, err
	}
	if err := release(); err != nil {
		return nil, err
	}
	return between(b.jobs.take(table)), b.settled(ctx, 0)
}

func (b *bench) manyTables(ctx context.Context) error {
	tables := make([]string, b.tables)
	for i := range tables {
		tables[i] = b.name()
	}
	// Cycling over ten of them keeps the two measures alike.
	probe := func(name string) (float64, error) {
		var s samples
		for _, table := range tables[len(tables)-10:] {
			some, err := b.cyclesOn(ctx, table)
			if err != nil {
				return 0, err
			}
			s = append(s, some...)
		}
		return b.latency(name, s), nil
	}
	few, err := probe("acquire, work, release among 10 tables")
	if err != nil {
		return err
	}
	var touch errgroup.Group
	touch.SetLimit(32)
	for _, table := range tables[b.held:] {
		touch.Go(func() error {
			return b.locks.Hold(ctx, holder.Request{Request: lockengine.Fact(table)}, nil, func(context.Context, *holder.Holding) error { return nil })
		})
	}
	if err := touch.Wait(); err != nil {
		return err
	}
	if err := b.settled(ctx, 0); err != nil {
		return err
	}
	var held []lockengine.Request
	for _, table := range tables[:b.held] {
		held = append(held, lockengine.Fact(table))
	}
	release, err := b.park(ctx, held...)
	if err != nil {
		return err
	}
	// Temporal works off the timers of that burst for a while.
	if err := pause(ctx, 3*b.window); err != nil {
		return err
	}
	many, err := probe(fmt.Sprintf("acquire, work, release among %d tables, %d held", b.tables, b.held))
	if err != nil {
		return err
	}
	began := time.Now()
	if _, err := (admin.Admin{Client: b.locks}).List(ctx, admin.Filter{}); err != nil {
		return err
	}
	b.latency(fmt.Sprint("listing ", b.held, " holders"), samples{time.Since(began)})
	megabytes, err := b.serverMegabytes(ctx)
	if err != nil {
		return err
	}
	b.atMost("acquire among many tables / among 10", many/few, 1.5)
	b.atMost("server memory with many tables, MB", megabytes, 500)
	return release()
}
