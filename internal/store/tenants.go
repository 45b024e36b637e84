package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/lockengine"
)

// This file serves the packages that keep tables of their own in the schema.

// Transact runs fn in a transaction, again if it was a deadlock's victim. Errors get a code.
func (s *Store) Transact(ctx context.Context, fn func(pgx.Tx) error) error {
	return pastDeadlocks(func() error {
		return pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{BeginQuery: "BEGIN; " + limitIdling}, fn)
	})
}

// Collect runs a query and scans its rows. Errors get a code.
func Collect[T any](ctx context.Context, db querier, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	rows, err := db.Query(ctx, sql, args...)
	if err != nil {
		return nil, explain(err)
	}
	all, err := pgx.CollectRows(rows, scan)
	return all, explain(err)
}

// Exec runs a statement outside any transaction. Errors get a code.
func (s *Store) Exec(ctx context.Context, sql string, args ...any) error {
	_, err := s.pool.Exec(ctx, sql, args...)
	return explain(err)
}

// Storable returns text as PostgreSQL can hold it.
func Storable(s string) string { return text(s) }

// Watch calls check now, after each NOTIFY on the channel that names key, and
// on a slow poll, until it is done, fails or ctx ends. It rides out outages.
func (s *Store) Watch(ctx context.Context, channel, key string, check func() (done bool, err error)) error {
	news := make(chan struct{}, 1)
	defer s.Subscribe(channel, func(payload string) {
		if payload == key || payload == "" {
			select {
			case news <- struct{}{}:
			default:
			}
		}
	})()
	poll := time.NewTicker(2 * time.Second)
	defer poll.Stop()
	for {
		if done, err := check(); ctx.Err() == nil && (done || err != nil && lockengine.CodeOf(err) != lockengine.Unavailable) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-news:
		case <-poll.C:
		}
	}
}
