// Package postgres is tablelock's PostgreSQL schema. All SQL on it is in the folder
// query, from which sqlc generates that package. This one adds the transactions
// that move leases through their queues, and gives every error a code.
package postgres

//go:generate ../../scripts/sqlc

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

//go:embed migrations/*.sql
var migrations embed.FS

// DB is a pool of connections to tablelock's schema. It is safe for concurrent use.
type DB struct {
	// Query runs single statements.
	Query    *query.Queries
	pool     *pgxpool.Pool
	listener *listener
	// OnOutgoing is called with what each committed transaction leaves to be sent.
	// Whoever changes leases must set it before first use.
	OnOutgoing func(Outgoing)
}

// Open connects and brings the schema up to date. A schema that is newer than
// this program is left alone: migrations only add.
func Open(ctx context.Context, url string) (*DB, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, lockengine.Errorf(lockengine.Invalid, "%v", err)
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = 12
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 5 * time.Second
	}
	s := &DB{listener: newListener(config.ConnConfig.Copy()), OnOutgoing: func(Outgoing) {}}
	config.ConnConfig.OnPgError = s.reconnectIfReadOnly(config.ConnConfig.OnPgError)
	if s.pool, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return nil, explain(err)
	}
	s.Query = query.New(coded{s.pool})
	if err := migrate(ctx, s.pool); err != nil {
		s.Close()
		if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.Code == insufficientPrivilege {
			err = fmt.Errorf("%w. If this is a worker's role, start or upgrade 'tablelock serve' first, and then run worker-role.sql", err)
		}
		return nil, explain(fmt.Errorf("preparing the schema tablelock: %w", err))
	}
	return s, nil
}

// PostgreSQL's error codes.
const (
	readOnlyTransaction   = "25006"
	insufficientPrivilege = "42501"
)

// reconnectIfReadOnly replaces every connection once one finds that its server has
// been demoted. They are healthy otherwise, and would never look for the new primary.
func (s *DB) reconnectIfReadOnly(next pgconn.PgErrorHandler) pgconn.PgErrorHandler {
	return func(conn *pgconn.PgConn, err *pgconn.PgError) bool {
		if err.Code == readOnlyTransaction {
			s.pool.Reset()
			s.listener.reconnect.Pull()
		}
		return next(conn, err)
	}
}

func migrate(ctx context.Context, pool *pgxpool.Pool) error {
	// Asking first lets a role without CREATE use a schema that is already there.
	var exists bool
	if err := pool.QueryRow(ctx, `SELECT to_regnamespace('tablelock') IS NOT NULL`).Scan(&exists); err != nil {
		return err
	}
	if !exists {
		if _, err := pool.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('tablelock.schema')); CREATE SCHEMA IF NOT EXISTS tablelock`); err != nil {
			return err
		}
	}
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	const migrationLock = 0x7461626c656c6f63
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockID(migrationLock), lock.WithLockTimeout(1, 300))
	if err != nil {
		return err
	}
	db := stdlib.OpenDBFromPool(pool)
	defer func() { _ = db.Close() }()
	provider, err := goose.NewProvider(goose.DialectPostgres, db, files,
		goose.WithTableName("tablelock.migrations"), goose.WithSessionLocker(locker), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	// Up looks for the version table, and creates it, before it takes its lock.
	// Of several processes that start at once, the losers try again.
	_, err = backoff.Retry(ctx, func() ([]*goose.MigrationResult, error) { return provider.Up(ctx) },
		backoff.WithBackOff(new(backoff.ZeroBackOff)), backoff.WithMaxTries(4))
	return err
}

// MaxConnections is the size of the pool.
func (s *DB) MaxConnections() int { return int(s.pool.Config().MaxConns) }

// Ping fails unless PostgreSQL answers.
func (s *DB) Ping(ctx context.Context) error { return explain(s.pool.Ping(ctx)) }

// Pool is for tests and benchmarks, which reach into the schema. The product's SQL belongs in query.
func (s *DB) Pool() *pgxpool.Pool { return s.pool }

// Exec is for them too. Its error has a code.
func (s *DB) Exec(ctx context.Context, sql string, args ...any) error {
	_, err := s.pool.Exec(ctx, sql, args...)
	return explain(err)
}

// Close closes every connection.
func (s *DB) Close() {
	s.listener.tasks.Close()
	s.pool.Close()
}

// Storable makes a string fit for PostgreSQL, which stores neither NUL nor invalid UTF-8.
func Storable(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "�"), "\x00", "�")
}

// Time returns the time in a nullable column, or zero.
func Time(t *time.Time) time.Time { return *cmp.Or(t, new(time.Time)) }

// NullTime undoes Time.
func NullTime(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}
