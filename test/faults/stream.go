package faults

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"sync"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/tablelock/tablelock/internal/task"
)

// streamTable receives the rows of writers that know nothing of locks, and is rebuilt meanwhile.
const streamTable = "events"

// ledger records each row that was sent to streamTable, and whether it was acknowledged.
type ledger struct {
	mu   sync.Mutex
	rows map[uint64]sentRow
}

type sentRow struct {
	by           string
	acknowledged bool
}

// send gives write a new row's id. A row is never sent again, so it must not be there twice.
func (l *ledger) send(by string, write func(id uint64) error) error {
	l.mu.Lock()
	id := uint64(len(l.rows) + 1)
	l.rows[id] = sentRow{by: by}
	l.mu.Unlock()
	err := write(id)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rows[id] = sentRow{by, err == nil}
	return err
}

// judge takes how often each id is in the table.
func (l *ledger) judge(stored map[uint64]uint64) Verdict {
	v := Verdict{Found: make(map[Harm][]string)}
	for id, row := range l.rows {
		switch {
		case row.acknowledged:
			if v.Acknowledged++; stored[id] == 0 {
				v.find(Lost, "row %d, sent by %s", id, row.by)
			}
		case stored[id] > 0:
			v.Landed++
			fallthrough
		default:
			v.Unacknowledged++
		}
	}
	for id, n := range stored {
		if row, sent := l.rows[id]; !sent {
			v.find(Phantom, "row %d", id)
		} else if n > 1 {
			v.find(Doubled, "row %d, sent by %s", id, row.by)
		}
	}
	return v
}

func (r *rig) createStreamTable() (err error) {
	for _, conn := range r.clickHouses {
		err = errors.Join(err, conn.Exec(r.ctx, "CREATE TABLE "+streamTable+" (id UInt64) ENGINE = "+engineFor(r.clickHouses)+" ORDER BY id"))
	}
	r.tables = append(r.tables, streamTable)
	return err
}

// storedRows counts each id. With no lock left, every replica must have the same.
func (r *rig) storedRows() (first map[uint64]uint64, _ error) {
	for i, replica := range r.clickHouses {
		var stored map[uint64]uint64
		if err := replica.QueryRow(r.ctx, "SELECT sumMap(map(id, toUInt64(1))) FROM "+streamTable).Scan(&stored); err != nil {
			return nil, err
		}
		if i == 0 {
			first = stored
		} else if !maps.Equal(stored, first) {
			return nil, fmt.Errorf("the replicas differ: one has %d rows, and the other %d", len(first), len(stored))
		}
	}
	return first, nil
}

var protocols = []clickhouse.Protocol{clickhouse.HTTP, clickhouse.Native}

// dial opens an ordinary client. Only its address differs from that of a direct one.
func (r *rig) dial(at entrance, protocol clickhouse.Protocol, settings clickhouse.Settings) (*sql.DB, error) {
	address, err := url.Parse(r.ClickHouseURLs[0])
	if err != nil {
		return nil, err
	}
	if address.Host = at.http; protocol == clickhouse.Native {
		address.Scheme, address.Host = "clickhouse", at.native
	}
	options, err := clickhouse.ParseDSN(address.String())
	if err != nil {
		return nil, err
	}
	options.Settings = settings
	return clickhouse.OpenDB(options), nil
}

// stream inserts one row after another through a proxy, or past it in the control.
func (r *run) stream(proxy int, protocol clickhouse.Protocol) (err error) {
	at := r.proxies[proxy].entrance
	if r.report.Plan.Mode == NoProxy {
		if at, err = r.bypass(proxy); err != nil {
			return err
		}
	}
	db, err := r.dial(at, protocol, nil)
	if err != nil {
		return err
	}
	defer db.Close()
	name := fmt.Sprintf("%s stream %d", protocol, proxy+1)
	for wait, took := time.Duration(0), time.Duration(0); !r.enough.Load() && task.Sleep(r.ctx, wait); {
		began := time.Now()
		r.countResult(name, r.ledger.send(name, func(id uint64) error { return insertBatch(r.ctx, db, id) }))
		// Two slow inserts in a row mean a loaded machine, on which replication must get time to keep up.
		wait, took = min(max(5*min(took, time.Since(began)), 50*time.Millisecond), time.Second), time.Since(began)
	}
	return nil
}

// insertBatch uses a transaction, which database/sql does not send again on a new connection.
func insertBatch(ctx context.Context, db *sql.DB, id uint64) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // It does nothing after Commit.
	batch, err := tx.PrepareContext(ctx, "INSERT INTO "+streamTable+" (id)")
	if err != nil {
		return err
	}
	defer batch.Close()
	if _, err := batch.ExecContext(ctx, id); err != nil {
		return err
	}
	return tx.Commit()
}

func (r *run) countResult(name string, err error) {
	if err == nil {
		r.count(r.report.Jobs, name+", done")
	} else {
		r.count(r.report.Jobs, name+", failed")
	}
}
