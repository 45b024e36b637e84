package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/lockengine"
)

// Probe connects, to a standby if there is no primary, and leaves the schema
// alone. The caller closes the connection.
func Probe(ctx context.Context, url string) (*pgx.Conn, error) {
	pool, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	config := pool.ConnConfig
	conn, err := pgx.ConnectConfig(ctx, config)
	if errors.Is(err, lockengine.Unavailable) {
		config.ValidateConnect = nil
		conn, err = pgx.ConnectConfig(ctx, config)
	}
	if err == nil {
		return conn, nil
	}
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok {
		if !isOutage(pg) {
			return nil, &reach.Refusal{Cause: fmt.Errorf("PostgreSQL refuses the login: %w", pg), Fix: "check the user, password, database and sslmode in DATABASE_URL"}
		}
		return nil, fmt.Errorf("PostgreSQL takes no connection now: %w", pg)
	}
	fixes := reach.TLSFixes{Untrusted: "check the host and sslrootcert in DATABASE_URL", Unwelcome: "check sslcert and sslkey in DATABASE_URL"}
	// The default sslmode goes on without TLS, so there a server that has none is not the cause.
	if !slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.TLSConfig == nil }) {
		fixes.NotTLS = "turn on ssl in PostgreSQL, or change sslmode in DATABASE_URL"
	}
	return nil, fixes.Judge(fmt.Errorf("cannot reach PostgreSQL: %w", err))
}

// requireWritable makes a connection go on to the address's next host if this one is a standby.
func requireWritable(ctx context.Context, conn *pgconn.PgConn) error {
	err := pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn)
	if errors.Is(err, pgconn.ErrReadOnlyConnection) {
		return lockengine.Errorf(lockengine.Unavailable, "PostgreSQL is read-only; DATABASE_URL must lead to the primary")
	}
	return err
}

// parseURL reads an address, and says what is wrong with it. Its connections are to a primary only.
func parseURL(url string) (*pgxpool.Config, error) {
	// The parser's own message may repeat the password. That of its cause, for TLS, does not.
	pool, err := pgxpool.ParseConfig(url)
	switch {
	case url != "" && err == nil:
		pool.ConnConfig.ValidateConnect = requireWritable
		return pool, nil
	case url != "" && strings.Contains(err.Error(), "failed to configure TLS"):
		return nil, &reach.Refusal{
			Cause: lockengine.Errorf(lockengine.Invalid, "TLS for PostgreSQL: %v", errors.Unwrap(err)),
			Fix:   "check sslmode, sslrootcert, sslcert and sslkey in DATABASE_URL",
		}
	}
	return nil, &reach.Refusal{
		Cause: lockengine.Errorf(lockengine.Invalid, "the PostgreSQL address is not set, or is malformed"),
		Fix:   "set DATABASE_URL to postgres://user:password@host:5432/database",
	}
}
