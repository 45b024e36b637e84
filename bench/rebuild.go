package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/rest"
)

const (
	eventColumns = ` (id UInt64, customer UInt32, at DateTime, amount Decimal(12, 2), country LowCardinality(String), note String)
		ENGINE = MergeTree PARTITION BY toYYYYMM(at) ORDER BY `
	newKey = "(customer, id)"
)

// rebuilt is what one rebuild cost.
type rebuilt struct {
	plain, whole, pause time.Duration
	megabytes           float64
}

// rebuild gives a table a new sorting key beside a writer, at two sizes, and once more with a crash.
func (b *bench) rebuild(ctx context.Context) error {
	token, err := auth.New(b.locks.DB).Bootstrap(ctx, "bench@example.com")
	if err != nil {
		return err
	}
	return b.withProxy(ctx, func(ctx context.Context, _ string, direct, proxy *writer) error {
		r := rebuilder{b, token, direct, proxy}
		small, err := r.compare(ctx, b.rebuildRows/10)
		if err != nil {
			return err
		}
		large, err := r.compare(ctx, b.rebuildRows)
		if err != nil {
			return err
		}
		b.atMost("rebuild: with its check / INSERT … SELECT and EXCHANGE", large.whole.Seconds()/large.plain.Seconds(), 1.5)
		b.atMost("rebuild: a writer's longest pause, % of the plain rebuild", 100*large.pause.Seconds()/large.plain.Seconds(), 1)
		b.atMost("rebuild: that pause / at a tenth of the rows", large.pause.Seconds()/small.pause.Seconds(), 1.5)
		b.atMost("rebuild: the server's peak memory / at a tenth of the rows", large.megabytes/small.megabytes, 1.2)
		return r.crash(ctx, b.rebuildRows/5)
	})
}

type rebuilder struct {
	*bench
	token         string
	direct, proxy *writer
}

// events makes a table of a year's rows.
func (r rebuilder) events(ctx context.Context, rows int) (table string, _ error) {
	table = r.name()
	return table, cmp.Or(
		r.direct.exec(ctx, "CREATE TABLE "+table+eventColumns+"id"),
		r.proxy.exec(ctx, fmt.Sprintf(`INSERT INTO %s SELECT number, intHash32(number) %% 1000000, toDateTime('2024-01-01') + intDiv(number * 31536000, %d),
			intHash64(number) %% 100000 / 100, concat('c', toString(intHash32(number) %% 50)), concat('order ', hex(intHash32(number + 1))) FROM numbers(%[2]d)`, table, rows)),
		r.untilMerged(ctx))
}

func (r rebuilder) untilMerged(ctx context.Context) (err error) {
	for idle := 0; idle < 3 && err == nil; idle++ {
		var merges uint64
		if err = cmp.Or(pause(ctx, 300*time.Millisecond), r.plain.QueryRow(ctx, "SELECT count() FROM system.merges").Scan(&merges)); merges > 0 {
			idle = 0
		}
	}
	return err
}

func (r rebuilder) compare(ctx context.Context, rows int) (cost rebuilt, _ error) {
	table, err := r.events(ctx, rows)
	if err != nil {
		return cost, err
	}
	other, began := r.name(), time.Now()
	exchange := fmt.Sprintf("EXCHANGE TABLES %s AND %s", table, other)
	err = cmp.Or(r.direct.exec(ctx, "CREATE TABLE "+other+eventColumns+newKey), r.direct.exec(ctx, "INSERT INTO "+other+" SELECT * FROM "+table), r.direct.exec(ctx, exchange))
	cost.plain = time.Since(began)
	if err := cmp.Or(err, r.direct.exec(ctx, exchange), r.direct.exec(ctx, "DROP TABLE "+other+" SYNC"), r.untilMerged(ctx)); err != nil {
		return cost, err
	}

	insert := func() error {
		return r.proxy.exec(ctx, "INSERT INTO "+table+" (id, at) VALUES (1, '2024-12-30 00:00:00')")
	}
	if err := insert(); err != nil {
		return cost, err
	}
	rows++
	running, stop := context.WithCancel(ctx)
	var beside errgroup.Group
	beside.Go(func() error { cost.megabytes = peakMegabytes(running, r.serverPID); return nil })
	beside.Go(func() error {
		for pause(running, 50*time.Millisecond) == nil {
			began := time.Now()
			if err := insert(); err != nil {
				return err
			}
			rows, cost.pause = rows+1, max(cost.pause, time.Since(began))
		}
		return nil
	})
	began = time.Now()
	done, err := r.until(ctx, table, hasEnded)
	cost.whole = time.Since(began)
	stop()
	if err := cmp.Or(beside.Wait(), err); err != nil {
		return cost, err
	}
	size := fmt.Sprintf("rebuild, %.3g million rows: ", float64(rows)/1e6)
	r.latency(size+"plain", samples{cost.plain})
	r.latency(size+"beside a writer", samples{cost.whole})
	r.latency(size+"the writer's slowest insert", samples{cost.pause})
	show("%sthe server's peak memory: %.0f MB", size, cost.megabytes)
	return cost, r.verifyAndDrop(ctx, done, rows)
}

func hasEnded(c *rest.Change) bool { return c.Status.Ended() }

// until follows a table's rebuild, which it submits if need be.
func (r rebuilder) until(ctx context.Context, table string, reached func(*rest.Change) bool) (*rest.Change, error) {
	client, err := rest.New(r.serverURL, r.token, access.API)
	if err == nil {
		_, err = client.SubmitRebuildWithResponse(ctx, rest.RebuildRequest{ID: table, Table: table, OrderBy: newKey})
	}
	for ; err == nil; err = pause(ctx, 100*time.Millisecond) {
		answer, err := client.GetChangeWithResponse(ctx, table, nil)
		if err != nil {
			return nil, err
		}
		if reached(answer.JSON200) || hasEnded(answer.JSON200) {
			return answer.JSON200, nil
		}
	}
	return nil, err
}

func (r rebuilder) verifyAndDrop(ctx context.Context, c *rest.Change, rows int) error {
	if c.Status != change.Applied {
		return fmt.Errorf("the rebuild is %s: %w", c.Status, c.Error)
	}
	var stored int64
	if err := r.plain.QueryRow(ctx, "SELECT toInt64(count()) FROM "+c.Table).Scan(&stored); err != nil || stored != int64(rows) {
		return errors.Join(err, fmt.Errorf("%d of %d rows are in the rebuilt table", stored, rows))
	}
	return cmp.Or(r.direct.exec(ctx, "DROP TABLE "+c.Table+" SYNC"), r.direct.exec(ctx, "DROP TABLE "+c.Progress.OldTable+" SYNC"))
}

// crash kills the server once it has copied some rows, and counts the pieces that are sent twice.
func (r rebuilder) crash(ctx context.Context, rows int) error {
	table, err := r.events(ctx, rows)
	if err == nil {
		_, err = r.until(ctx, table, func(c *rest.Change) bool { return c.Progress != nil && c.Progress.RowsDone > 0 })
	}
	if err != nil {
		return err
	}
	if err := cmp.Or(syscall.Kill(r.serverPID, syscall.SIGKILL), r.startServer(ctx, "")); err != nil {
		return err
	}
	done, err := r.until(ctx, table, hasEnded)
	if err != nil {
		return err
	}
	var sent, distinct uint64
	if err := cmp.Or(r.direct.exec(ctx, "SYSTEM FLUSH LOGS"), r.plain.QueryRow(ctx, `SELECT count(), uniqExact(query) FROM system.query_log
		WHERE type = 'QueryStart' AND match(query, '^INSERT INTO \\S+_staging') AND event_time >= toDateTime(?)`, done.SubmittedAt.Unix()).Scan(&sent, &distinct)); err != nil || sent == 0 {
		return cmp.Or(err, errors.New("the query log shows no piece"))
	}
	r.atMost("rebuild: pieces copied again after a crash", float64(sent-distinct), 1)
	return r.verifyAndDrop(ctx, done, rows)
}
