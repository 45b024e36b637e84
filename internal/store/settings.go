package store

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
)

// SettingsChannel is notified when the settings change.
const SettingsChannel = "tablelock_settings"

// DiscoverChannel is notified when a holder is on a node that the settings do not know.
const DiscoverChannel = "tablelock_discover"

// Settings is what the server shares with its workers.
type Settings struct {
	Timing  config.Timing `json:"timing"`
	Fence   string        `json:"fence"`
	Cluster string        `json:"cluster"`
	// AwaitsReplicas keeps workers of the release before from ending their leases by themselves.
	AwaitsReplicas bool `json:"awaits_replicas,omitempty"`
	// Node is the ClickHouse node that the server watches, or "" if it has not reached one yet.
	Node string `json:"node"`
	// Logins are the users and nodes whose sessions the server can close.
	Logins  []clickhouse.Identity `json:"logins"`
	Version string                `json:"version"`
}

// Settings returns what the server shared last, or nil if none has run yet.
func (s *Store) Settings(ctx context.Context) (*Settings, error) {
	var settings Settings
	err := s.pool.QueryRow(ctx, `SELECT value FROM tablelock.settings`).Scan(&settings)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil // Having none is no error.
	}
	return &settings, explain(err)
}

// ShareSettings stores the server's settings.
func (s *Store) ShareSettings(ctx context.Context, settings Settings) error {
	_, err := s.pool.Exec(ctx, `WITH changed AS (INSERT INTO tablelock.settings (value) VALUES ($1)
		ON CONFLICT (only_row) DO UPDATE SET value = excluded.value WHERE settings.value <> excluded.value RETURNING 1)
		SELECT pg_notify($2, '') FROM changed`, settings, SettingsChannel)
	return explain(err)
}

// Exclusively runs fn unless another process is running one under the same name.
// A process that dies or freezes inside fn loses the name within a minute.
func (s *Store) Exclusively(ctx context.Context, name string, fn func() error) error {
	var inner error
	options := pgx.TxOptions{BeginQuery: `BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'`}
	err := pgx.BeginTxFunc(ctx, s.pool, options, func(tx pgx.Tx) error {
		var mine bool
		if err := tx.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock(hashtextextended('tablelock.' || $1, 0))`, name).Scan(&mine); err != nil || !mine {
			return err
		}
		inner = fn()
		return nil
	})
	return errors.Join(inner, explain(err))
}
