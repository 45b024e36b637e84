package postgres

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	le "github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestConnectionsLeaveAPostgreSQLThatHasTurnedReadOnly(t *testing.T) {
	t.Parallel()
	ctx, name := t.Context(), "failover_"+strings.ToLower(rand.Text())
	old, next := teststack.Private(t, devstack.Options{NoTemporal: true, NoClickHouse: true}), teststack.NewPostgres(t)
	run := func(on *teststack.Env, statements ...string) {
		conn, err := pgx.Connect(ctx, on.DatabaseURL)
		require.NoError(t, err)
		defer conn.Close(ctx)
		for _, statement := range statements {
			_, err := conn.Exec(ctx, statement)
			require.NoError(t, err)
		}
	}
	var hosts []string
	for _, env := range []*teststack.Env{old, next} {
		run(env, "CREATE ROLE "+name+" LOGIN PASSWORD 'secret'", "CREATE DATABASE "+name+" OWNER "+name)
		address, err := url.Parse(env.DatabaseURL)
		require.NoError(t, err)
		hosts = append(hosts, address.Host)
	}
	at := func(hosts ...string) string {
		return fmt.Sprintf("postgres://%s:secret@%s/%[1]s?sslmode=disable", name, strings.Join(hosts, ","))
	}
	open := func(hosts ...string) (*DB, error) {
		s, err := Open(ctx, at(hosts...))
		if err == nil {
			t.Cleanup(s.Close)
		}
		return s, err
	}
	promoted, err := open(hosts[1])
	require.NoError(t, err)
	s, err := open(hosts...)
	require.NoError(t, err)
	var heard atomic.Value
	s.Subscribe(EventChannel, func(payload string) { heard.Store(payload) })
	teststack.Eventually(t, "it listens", func() bool { return heard.Load() != nil })

	run(old, "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
	teststack.Eventually(t, "writes reach the new primary", func() bool {
		if err := s.Query.NameReplica(ctx, "node", "name"); err != nil {
			require.ErrorIs(t, err, le.Unavailable)
		}
		replicas, err := promoted.Replicas(ctx)
		require.NoError(t, err)
		return len(replicas.Names) == 1
	})
	teststack.Eventually(t, "notifications come from the new primary", func() bool {
		require.NoError(t, promoted.Exec(ctx, "NOTIFY "+EventChannel+", 'promoted'"))
		return heard.Load() == "promoted"
	})
	_, err = open(hosts[0])
	require.ErrorIs(t, err, le.Unavailable)
	require.ErrorContains(t, err, "read-only")
	// doctor gets a connection either way, and says what is wrong with it.
	for address, readOnly := range map[string]string{at(hosts...): "off", at(hosts[0]): "on"} {
		conn, err := Probe(ctx, address)
		require.NoError(t, err)
		require.Equal(t, readOnly, conn.PgConn().ParameterStatus("default_transaction_read_only"))
		require.NoError(t, conn.Close(ctx))
	}
}
