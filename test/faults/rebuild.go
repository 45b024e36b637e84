package faults

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// clients are the writers and rebuilders of streamTable. Each runs until the run has had enough.
func (r *run) clients() (all []func(dice) error) {
	for proxy := range r.proxies {
		for _, protocol := range protocols {
			all = append(all, func(dice) error { return r.stream(proxy, protocol) })
		}
	}
	for _, protocol := range protocols {
		all = append(all, func(d dice) error {
			return r.keepRebuilding(d, "LOCK TABLE over "+protocol.String(), r.inSession(d, protocol))
		})
	}
	return append(all, r.rebuildInGo)
}

// execute runs one statement under a lock.
type execute func(ctx context.Context, sql string) error

// holding runs work while it holds streamTable and the table for its copy.
type holding func(copyTable string, work func(context.Context, execute) error) error

func (r *run) keepRebuilding(d dice, name string, hold holding) error {
	copyTable := "copy_" + rand.Text()[:8]
	for !r.enough.Load() && task.Sleep(r.ctx, d.between(500, 5000)) {
		r.countResult(name, hold(copyTable, func(ctx context.Context, exec execute) error {
			r.journal.grant(rand.Text())
			return r.rebuild(ctx, d, name, copyTable, exec)
		}))
	}
	return nil
}

// rebuild replaces the table with a copy, and so loses every row that lands in between.
// The copy gains a row of its own, which an overlapping rebuild would lose.
func (r *run) rebuild(ctx context.Context, d dice, name, copyTable string, exec execute) error {
	swap := fmt.Sprintf("EXCHANGE TABLES %s AND %s", streamTable, copyTable)
	if len(r.clickHouses) > 1 {
		swap = fmt.Sprintf("ALTER TABLE %s REPLACE PARTITION tuple() FROM %s", streamTable, copyTable)
	}
	if err := exec(ctx, "CREATE OR REPLACE TABLE "+copyTable+" (id UInt64) ENGINE = MergeTree ORDER BY id"); err != nil {
		return err
	}
	return r.ledger.send(name, func(id uint64) error {
		if err := exec(ctx, fmt.Sprintf("INSERT INTO %s SELECT id FROM %s UNION ALL SELECT %d", copyTable, streamTable, id)); err != nil {
			return err
		}
		task.Sleep(r.ctx, d.between(100, 600))
		return exec(ctx, swap)
	})
}

// inSession holds with LOCK TABLE, in a new session on either proxy.
func (r *run) inSession(d dice, protocol clickhouse.Protocol) holding {
	return func(copyTable string, work func(context.Context, execute) error) error {
		var settings clickhouse.Settings
		if protocol == clickhouse.HTTP {
			settings = clickhouse.Settings{"session_id": rand.Text(), "session_timeout": 5}
		}
		db, err := r.dial(pick(d, r.proxies).entrance, protocol, settings)
		if err != nil {
			return err
		}
		defer db.Close()
		conn, err := db.Conn(r.ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		exec := func(ctx context.Context, sql string) error {
			_, err := conn.ExecContext(ctx, sql)
			return err
		}
		if err := exec(r.ctx, "LOCK TABLES "+streamTable+", "+copyTable); err != nil {
			return err
		}
		return errors.Join(work(r.ctx, exec), exec(r.ctx, "UNLOCK TABLES"))
	}
}

// rebuildInGo holds as a worker does, with no proxy.
func (r *run) rebuildInGo(d dice) error {
	var locks *holder.Client
	// A fault may strike before it has connected.
	if err := task.Retry(r.ctx, time.Second, func(error) bool { return true }, func() (err error) {
		locks, err = holder.Open(r.ctx, backend.Options{DatabaseURL: r.DatabaseURL, ClickHouseURL: r.ClickHouseURLs[0], Temporal: r.temporal})
		return err
	}); err != nil {
		return err
	}
	defer locks.Close()
	return r.keepRebuilding(d, "rebuild in Go", func(copyTable string, work func(context.Context, execute) error) error {
		request := holder.Request{Request: lockengine.SchemaChange(streamTable, copyTable)}
		return locks.Hold(r.ctx, request, nil, func(ctx context.Context, h *holder.Holding) error {
			return work(ctx, func(ctx context.Context, sql string) error { return h.Conn.Exec(ctx, sql) })
		})
	})
}
