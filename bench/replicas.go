package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/testcluster"
)

// pair is a bench on two replicas, with a client process's locks at each.
type pair struct {
	*bench
	at [2]*holder.Client
}

// replicas measures on the cluster that the tests use, with a stack and a server of its own.
func (b *bench) replicas(ctx context.Context) (err error) {
	if _, missing := testcluster.Find(); missing != nil {
		fmt.Fprintln(os.Stderr, "Skipped:", missing)
		return nil
	}
	database, err := testcluster.Borrow(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, database.Close()) }()
	var p pair
	p.bench, err = start(ctx, b.scale, "", database.URLs[0])
	defer p.close()
	if err != nil {
		return err
	}
	p.at[0] = p.locks
	if p.at[1], err = holder.Open(ctx, backend.Options{DatabaseURL: p.stack.DatabaseURL, ClickHouseURL: database.URLs[1], Temporal: p.temporal}); err != nil {
		return err
	}
	defer p.at[1].Close()
	err = errors.Join(p.handOff(ctx), p.releaseBesideLoads(ctx))
	b.Latencies, b.Targets = append(b.Latencies, p.Latencies...), append(b.Targets, p.Targets...)
	return err
}

func (p pair) replicated(ctx context.Context) (string, error) {
	name := p.name()
	return name, p.plain.Exec(ctx, "CREATE TABLE "+name+" ON CLUSTER "+testcluster.Name+
		" (k UInt64) ENGINE = ReplicatedMergeTree('/tablelock/{uuid}', '{replica}') ORDER BY k")
}

func (p pair) insert(table string) string {
	return fmt.Sprintf("INSERT INTO %s VALUES (%d)", table, p.names.Add(1))
}

// handOff is the time from the end of one holder's insert to the start of the next holder, on the other replica.
func (p pair) handOff(ctx context.Context) error {
	table, err := p.replicated(ctx)
	if err != nil {
		return err
	}
	_, err = p.interleave(ctx,
		contender{"replicas: gap after an insert", func(ctx context.Context) (gaps samples, _ error) {
			var holders errgroup.Group
			var mu sync.Mutex
			var ended time.Time
			for i := range p.waiters/2 + 1 {
				holders.Go(func() error {
					return p.at[i%2].Hold(ctx, holder.Request{Request: lockengine.Fact(table)}, nil, func(ctx context.Context, h *holder.Holding) error {
						mu.Lock()
						defer mu.Unlock()
						if !ended.IsZero() {
							gaps = append(gaps, time.Since(ended))
						}
						defer func() { ended = time.Now() }()
						return h.Conn.Exec(ctx, p.insert(table))
					})
				})
			}
			err := holders.Wait()
			return gaps, err
		}},
		contender{"replicas: SYNC REPLICA after an insert", func(ctx context.Context) (s samples, err error) {
			for i := 0; i < p.waiters/2 && err == nil; i++ {
				if err = p.plain.Exec(ctx, p.insert(table)); err == nil {
					began := time.Now()
					err = p.at[1].ClickHouse().Exec(ctx, "SYSTEM SYNC REPLICA "+table+" LIGHTWEIGHT")
					s = append(s, time.Since(began))
				}
			}
			return s, err
		}},
		contender{"replicas: gap of the baseline", func(ctx context.Context) (samples, error) {
			return p.queueAndRun(ctx, job{Lock: p.name(), Loads: 1, Baseline: true}, new(cpuUse))
		}})
	return err
}

// releaseBesideLoads has the same inserts go to the released table and to another, so
// that the ratio shows waiting for them, and not sharing the processor with them.
func (p pair) releaseBesideLoads(ctx context.Context) error {
	table, err := p.replicated(ctx)
	other, otherErr := p.replicated(ctx)
	if err := errors.Join(err, otherErr); err != nil {
		return err
	}
	beside := func(loaded string) func(context.Context) (samples, error) {
		return func(ctx context.Context) (samples, error) {
			stop := p.loadWithoutPause(ctx, loaded)
			s, err := p.releases(ctx, table)
			return s, errors.Join(err, stop())
		}
	}
	p50, err := p.interleave(ctx,
		contender{"replicas: release, while other sources load its table", beside(table)},
		contender{"replicas: release, while they load another table", beside(other)},
		contender{"replicas: release, alone", func(ctx context.Context) (samples, error) { return p.releases(ctx, table) }})
	if err == nil {
		p.atMost("release on replicas, other sources loading its table / another table", p50[0]/p50[1], 2)
	}
	return err
}

// releases times from the end of an insert until its lock has passed on.
func (p pair) releases(ctx context.Context, table string) (s samples, err error) {
	for i := 0; i <= p.cycles/5 && err == nil; i++ {
		var ended time.Time
		req := holder.Request{ID: uuid.NewString(), Request: lockengine.Dimension(table, "timed")}
		err = p.locks.Hold(ctx, req, nil, func(ctx context.Context, h *holder.Holding) error {
			defer func() { ended = time.Now() }()
			return h.Conn.Exec(ctx, p.insert(table))
		})
		if err == nil {
			_, err = p.locks.AwaitEnd(ctx, req.ID)
			s = append(s, time.Since(ended))
		}
	}
	return s, err
}

// loadWithoutPause has one source on each replica insert until it is stopped. Each insert waits for
// both replicas. Otherwise they outrun replication, and the measure is of a lag that grows for ever.
func (p pair) loadWithoutPause(ctx context.Context, table string) (stop func() error) {
	loading, finish := context.WithCancel(ctx)
	var sources errgroup.Group
	for i, m := range p.at {
		sources.Go(func() error {
			return m.Hold(ctx, holder.Request{Request: lockengine.Dimension(table, strconv.Itoa(i))}, nil, func(ctx context.Context, h *holder.Holding) (err error) {
				for loading.Err() == nil && err == nil {
					err = h.Conn.Exec(ctx, strings.Replace(p.insert(table), "VALUES", "SETTINGS insert_quorum = 2 VALUES", 1))
				}
				return err
			})
		})
	}
	return func() error {
		finish()
		return sources.Wait()
	}
}
