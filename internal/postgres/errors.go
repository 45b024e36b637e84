package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tablelock/tablelock/lockengine"
)

// isOutage reports whether trying again may cure err. The classes are connection, transaction
// state, rollback, resources, object state, operator intervention and system error.
func isOutage(err error) bool {
	pg, answered := errors.AsType[*pgconn.PgError](err)
	return !answered || slices.Contains([]string{"08", "25", "40", "53", "55", "57", "58"}, pg.Code[:2])
}

// failure has its cause in its text, for logs. Its coded error, which the API
// repeats to anyone, does not: the cause can name hosts and accounts.
type failure struct {
	coded *lockengine.Error
	cause error
}

func (f failure) Error() string   { return f.coded.Message + ": " + f.cause.Error() }
func (f failure) Unwrap() []error { return []error{f.coded, f.cause} }

// explain gives an error its code. A query for one row that finds none is not_found.
func explain(err error) error {
	switch {
	case err == nil, lockengine.CodeOf(err) != "", errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, pgx.ErrNoRows):
		return failure{lockengine.Errorf(lockengine.NotFound, "it is not on record"), err}
	case isOutage(err):
		return failure{lockengine.Errorf(lockengine.Unavailable, "PostgreSQL is unavailable"), err}
	}
	return failure{lockengine.Errorf(lockengine.Internal, "PostgreSQL refused a statement"), err}
}

// coded gives the generated queries a pool or a transaction whose errors are explained.
type coded struct {
	db interface {
		Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
		Query(context.Context, string, ...any) (pgx.Rows, error)
	}
}

func (c coded) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	tag, err := c.db.Exec(ctx, sql, args...)
	return tag, explain(err)
}

func (c coded) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	rows, err := c.db.Query(ctx, sql, args...)
	return codedRows{rows}, explain(err)
}

func (c coded) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, err := c.db.Query(ctx, sql, args...)
	return codedRow{rows, err}
}

type codedRows struct{ pgx.Rows }

func (r codedRows) Err() error {
	r.Close()
	return explain(r.Rows.Err())
}

type codedRow struct {
	rows pgx.Rows
	err  error
}

func (r codedRow) Scan(into ...any) error {
	if r.err == nil {
		_, r.err = pgx.CollectOneRow(r.rows, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, row.Scan(into...) })
	}
	return explain(r.err)
}
