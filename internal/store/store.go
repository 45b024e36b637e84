// Package store keeps tablelock's state in PostgreSQL: the leases, the
// operations on their way to the lock workflows, and what those decided.
package store

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/lockengine"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is a pool of connections to tablelock's schema. It is safe for concurrent use.
type Store struct {
	pool     *pgxpool.Pool
	listener *listener
	// OnOutgoing is called with what each committed transaction leaves to be sent.
	// Whoever changes leases must set it before first use.
	OnOutgoing func(Outgoing)
}

// Open connects and brings the schema up to date. A schema that is newer than
// this program is left alone: migrations only add.
func Open(ctx context.Context, url string) (*Store, error) {
	config, err := reach.ParsePostgres(url)
	if err != nil {
		return nil, lockengine.Errorf(lockengine.Invalid, "%v", err)
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = 12
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 5 * time.Second
	}
	s := &Store{listener: newListener(config.ConnConfig.Copy()), OnOutgoing: func(Outgoing) {}}
	config.ConnConfig.OnPgError = s.reconnectIfReadOnly(config.ConnConfig.OnPgError)
	if s.pool, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return nil, explain(err)
	}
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
func (s *Store) reconnectIfReadOnly(next pgconn.PgErrorHandler) pgconn.PgErrorHandler {
	return func(conn *pgconn.PgConn, err *pgconn.PgError) bool {
		if err.Code == readOnlyTransaction {
			s.pool.Reset()
			s.listener.reconnect()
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
	for tries := 3; ; tries-- {
		if _, err = provider.Up(ctx); err == nil || tries == 0 || ctx.Err() != nil {
			return err
		}
	}
}

// Pool is for packages that keep tables of their own in the schema.
func (s *Store) Pool() *pgxpool.Pool { return s.pool }

// Close closes every connection.
func (s *Store) Close() {
	s.listener.close()
	s.pool.Close()
}

// explain gives the code Unavailable to errors that trying again may cure.
func explain(err error) error {
	if err == nil || lockengine.CodeOf(err) != "" || errors.Is(err, context.Canceled) {
		return err
	}
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch pg.Code[:2] {
		case "08", "25", "40", "53", "55", "57", "58":
		default:
			return lockengine.Errorf(lockengine.Internal, "PostgreSQL: %v", err)
		}
	}
	return lockengine.Errorf(lockengine.Unavailable, "PostgreSQL is unavailable: %v", err)
}

// text makes a string fit for PostgreSQL, which stores neither NUL nor invalid UTF-8.
func text(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "�"), "\x00", "�")
}
