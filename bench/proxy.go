package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
)

const (
	orderColumns = "(id UInt64, customer UInt32, amount Float64, note String)"
	orderRows    = "SELECT number AS id, toUInt32(modulo(intHash64(number), 1000000)) AS customer, intHash32(number) / 1000 AS amount, concat('order ', hex(intHash32(number))) AS note FROM numbers(%d)"
	smallClients = 16
)

// writer is a client of both protocols on one route.
type writer struct {
	route
	address url.URL
	web     *http.Client
	conn    driver.Conn
}

func (b *bench) connect(r route, connections int) (*writer, error) {
	address, urlErr := url.Parse(b.clickHouseURL())
	options, dsnErr := clickhouse.ParseDSN(b.clickHouseURL())
	if err := errors.Join(urlErr, dsnErr); err != nil {
		return nil, err
	}
	conn, err := clickhouse.Open(&clickhouse.Options{
		Addr: []string{r.native}, Auth: options.Auth, MaxOpenConns: connections, MaxIdleConns: connections,
		Compression: &clickhouse.Compression{Method: clickhouse.CompressionLZ4},
	})
	w := &writer{r, url.URL{Scheme: "http", User: address.User, Host: r.http, Path: "/"},
		&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: connections, DisableCompression: true}}, conn}
	return w, err
}

func (w *writer) close() {
	w.web.CloseIdleConnections()
	_ = w.conn.Close()
}

// post sends a statement and its rows, if it has any, and copies the answer.
func (w *writer) post(ctx context.Context, params url.Values, rows io.Reader, answer io.Writer) error {
	address := w.address
	address.RawQuery = params.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), rows)
	if err != nil {
		return err
	}
	resp, err := w.web.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("%s: %s", w.name, text)
	}
	_, err = io.Copy(answer, resp.Body)
	return err
}

func query(format string, args ...any) url.Values {
	return url.Values{"query": {fmt.Sprintf(format, args...)}}
}

// orders are rows by column, as clickhouse-go takes them fastest.
type orders struct {
	id       []uint64
	customer []uint32
	amount   []float64
	note     []string
}

func (w *writer) readOrders(ctx context.Context, sql string, keep *orders) error {
	rows, err := w.conn.Query(ctx, sql)
	if err != nil {
		return err
	}
	defer rows.Close()
	var id uint64
	var customer uint32
	var amount float64
	var note string
	for rows.Next() {
		if err := rows.Scan(&id, &customer, &amount, &note); err != nil {
			return err
		}
		if keep != nil {
			keep.id, keep.customer = append(keep.id, id), append(keep.customer, customer)
			keep.amount, keep.note = append(keep.amount, amount), append(keep.note, note)
		}
	}
	return rows.Err()
}

func (w *writer) insertOrders(ctx context.Context, table string, o orders) error {
	const blockRows = 100_000
	batch, err := w.conn.PrepareBatch(ctx, "INSERT INTO "+table)
	if err != nil {
		return err
	}
	defer batch.Close()
	for from := 0; from < len(o.id) && err == nil; from += blockRows {
		to := min(from+blockRows, len(o.id))
		err = errors.Join(batch.Column(0).Append(o.id[from:to]), batch.Column(1).Append(o.customer[from:to]),
			batch.Column(2).Append(o.amount[from:to]), batch.Column(3).Append(o.note[from:to]))
		if err == nil && to < len(o.id) {
			err = batch.Flush()
		}
	}
	if err != nil {
		return err
	}
	return batch.Send()
}

// proxy does the same work directly, through a bare relay and through the proxy, in turns.
func (b *bench) proxy(ctx context.Context) error {
	own, err := url.Parse(b.clickHouseURL())
	if err != nil {
		return err
	}
	routes := []route{{name: "direct", http: own.Host, native: b.stack.ClickHouseNodes[0].NativeAddr}}
	for _, which := range []string{bareRelay, realProxy} {
		r, stop, err := b.startRelay(ctx, which)
		if err != nil {
			return err
		}
		defer stop()
		routes = append(routes, r)
	}
	writers := make([]*writer, len(routes))
	for i, r := range routes {
		if writers[i], err = b.connect(r, smallClients); err != nil {
			return err
		}
		defer writers[i].close()
	}
	if err := b.proxyBulk(ctx, writers); err != nil {
		return err
	}
	return b.proxySmall(ctx, writers[1], writers[2])
}

func (b *bench) proxyBulk(ctx context.Context, writers []*writer) error {
	rows, rounds := 2_000_000, 5
	if b.scale == quick {
		rows, rounds = 1000, 1
	}
	direct, source, target := writers[0], b.name(), b.name()
	var binary bytes.Buffer
	var all orders
	if err := errors.Join(
		b.plain.Exec(ctx, "CREATE TABLE "+source+" ENGINE = MergeTree ORDER BY id AS "+fmt.Sprintf(orderRows, rows)),
		b.plain.Exec(ctx, "OPTIMIZE TABLE "+source+" FINAL"),
		b.plain.Exec(ctx, "CREATE TABLE "+target+" "+orderColumns+" ENGINE = MergeTree ORDER BY (customer, id)"),
		b.plain.Exec(ctx, "SYSTEM STOP MERGES "+target), // They would run during the next route's turn.
		direct.post(ctx, query("SELECT * FROM %s FORMAT RowBinary", source), nil, &binary),
		direct.readOrders(ctx, "SELECT * FROM "+source, &all),
	); err != nil {
		return err
	}
	for _, m := range []struct {
		name string
		run  func(*writer) error
	}{
		{"bulk insert, HTTP", func(w *writer) error {
			return w.post(ctx, query("INSERT INTO %s FORMAT RowBinary", target), bytes.NewReader(binary.Bytes()), io.Discard)
		}},
		{"bulk insert, native", func(w *writer) error { return w.insertOrders(ctx, target, all) }},
		{"large SELECT, HTTP", func(w *writer) error {
			return w.post(ctx, query("SELECT * FROM %s FORMAT TSV", source), nil, io.Discard)
		}},
		{"large SELECT, native", func(w *writer) error { return w.readOrders(ctx, "SELECT * FROM "+source, nil) }},
	} {
		times := make([]samples, len(writers))
		for round := range rounds * len(writers) {
			// Each round starts with another route.
			i := (round + round/len(writers)) % len(writers)
			began := time.Now()
			if err := m.run(writers[i]); err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			times[i] = append(times[i], time.Since(began))
		}
		medians := make([]float64, len(writers))
		for i, w := range writers {
			medians[i] = b.latency("proxy: "+m.name+", "+w.name, times[i])
		}
		b.atLeast("proxy: "+m.name+" / direct", medians[0]/medians[2], 0.9)
	}
	var stored int64
	if err := b.plain.QueryRow(ctx, "SELECT toInt64(count()) FROM "+target).Scan(&stored); err != nil {
		return err
	}
	if want := 2 * rounds * len(writers) * rows; stored != int64(want) {
		return fmt.Errorf("%d of %d rows were stored", stored, want)
	}
	return b.plain.Exec(ctx, "DROP TABLE "+target+" SYNC")
}

// proxySmall inserts into a table that stores nothing, where a relay's own cost shows most.
func (b *bench) proxySmall(ctx context.Context, bare, proxy *writer) error {
	turn := 600 * time.Millisecond
	if b.scale == quick {
		turn = 20 * time.Millisecond
	}
	table := b.name()
	var binary bytes.Buffer
	var ten orders
	if err := errors.Join(
		b.plain.Exec(ctx, "CREATE TABLE "+table+" "+orderColumns+" ENGINE = Null"),
		bare.post(ctx, query(orderRows+" FORMAT RowBinary", 10), nil, &binary),
		bare.readOrders(ctx, fmt.Sprintf(orderRows, 10), &ten),
	); err != nil {
		return err
	}
	for _, m := range []struct {
		name string
		run  func(*writer) error
	}{
		{"small inserts, HTTP", func(w *writer) error {
			return w.post(ctx, query("INSERT INTO %s FORMAT RowBinary", table), bytes.NewReader(binary.Bytes()), io.Discard)
		}},
		{"small inserts, native", func(w *writer) error { return w.insertOrders(ctx, table, ten) }},
	} {
		var inserts [2]int
		var spent [2]time.Duration
		// The first round opens the connections and takes the lease.
		for round := range b.rounds + 1 {
			for i, w := range []*writer{bare, proxy} {
				n, took, err := repeatFor(turn, func() error { return m.run(w) })
				if err != nil {
					return fmt.Errorf("%s: %w", m.name, err)
				}
				if round > 0 {
					inserts[i], spent[i] = inserts[i]+n, spent[i]+took
				}
			}
		}
		name := "proxy: " + m.name
		b.atLeast(name+" / "+bareRelay, b.rate(name, inserts[1], spent[1])/b.rate(name+", "+bareRelay, inserts[0], spent[0]), 0.9)
	}
	return nil
}

func repeatFor(d time.Duration, f func() error) (int, time.Duration, error) {
	var clients errgroup.Group
	var done atomic.Int64
	began := time.Now()
	for range smallClients {
		clients.Go(func() error {
			for first := true; first || time.Since(began) < d; first = false {
				if err := f(); err != nil {
					return err
				}
				done.Add(1)
			}
			return nil
		})
	}
	err := clients.Wait()
	return int(done.Load()), time.Since(began), err
}

// proxyMemory streams one huge insert while statements of both protocols wait for a lock, and then lets them go.
func (b *bench) proxyMemory(ctx context.Context) error {
	size, waiters := int64(5e9), 1000
	if b.scale == quick {
		size, waiters = 5e6, 4
	}
	r, stop, err := b.startRelay(ctx, realProxy)
	if err != nil {
		return err
	}
	defer stop()
	w, err := b.connect(r, waiters)
	if err != nil {
		return err
	}
	defer w.close()
	locked, sink := b.name(), b.name()
	inSession := func(sql string) error {
		return w.post(ctx, url.Values{"session_id": {locked}, "session_timeout": {"600"}}, strings.NewReader(sql), io.Discard)
	}
	var binary bytes.Buffer
	var some orders
	if err := errors.Join(
		b.plain.Exec(ctx, "CREATE TABLE "+locked+" "+orderColumns+" ENGINE = Memory"),
		b.plain.Exec(ctx, "CREATE TABLE "+sink+" (row FixedString(250)) ENGINE = Null"),
		w.post(ctx, query(orderRows+" FORMAT RowBinary", 5000), nil, &binary),
		w.readOrders(ctx, fmt.Sprintf(orderRows, 5000), &some),
		inSession("LOCK TABLE "+locked),
	); err != nil {
		return err
	}
	var waiting errgroup.Group
	var ended atomic.Int64
	for i := range waiters {
		waiting.Go(func() error {
			defer ended.Add(1)
			if i%2 == 0 {
				return w.insertOrders(ctx, locked, some)
			}
			return w.post(ctx, query("INSERT INTO %s FORMAT RowBinary", locked), bytes.NewReader(binary.Bytes()), io.Discard)
		})
	}
	began := time.Now()
	err = w.post(ctx, query("INSERT INTO %s FORMAT RowBinary", sink), io.LimitReader(zeros{}, size), io.Discard)
	b.rate("proxy: megabytes of one insert", int(size/1e6), time.Since(began))
	if early := ended.Load(); early > 0 {
		err = errors.Join(err, fmt.Errorf("%d statements did not wait", early))
	}
	if err := errors.Join(err, inSession("UNLOCK TABLES"), waiting.Wait()); err != nil {
		return err
	}
	process, err := procfs.NewProc(r.pid)
	if err != nil {
		return err
	}
	status, err := process.NewStatus()
	b.atMost("proxy: peak memory, MB", float64(status.VmHWM)/1e6, 300)
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
