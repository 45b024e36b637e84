package locker_test

import (
	"context"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/proxy/locker"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// linkToPostgreSQL returns an address that fails while the link is stopped.
func (r *rig) linkToPostgreSQL() (string, *toxiproxy.Proxy) {
	u, err := url.Parse(r.DatabaseURL)
	require.NoError(r.t, err)
	link := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "postgres", "127.0.0.1:0", u.Host)
	require.NoError(r.t, link.Start())
	r.t.Cleanup(link.Stop)
	u.Host = link.Listen
	return u.String(), link
}

func TestWithoutPostgreSQLReadsAndAppendsGoOnAndOtherWritesWait(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("events")
	r.table("sales")
	address, link := r.linkToPostgreSQL()
	p := r.startProxy(address)
	var overPlainHTTP, overConnection atomic.Int64
	stream(t, overHTTP(t, p.http), "events", &overPlainHTTP)
	awaitMore(t, &overPlainHTTP, 1)
	link.Stop()

	// The second writer over HTTP cannot record a session, and shares the first's.
	stream(t, overNative(t, p.native), "events", &overConnection)
	overHTTP(t, p.http).run("INSERT INTO events VALUES (0)")
	truncated, inserted := overNative(t, p.native).start("TRUNCATE sales"), overHTTP(t, p.http).start("INSERT INTO sales VALUES (1)")
	awaitMore(t, &overPlainHTTP, 10)
	awaitMore(t, &overConnection, 10)
	assert.Equal(t, "0", inHTTPSession(t, p.http).run("SELECT count() FROM sales"))
	require.ErrorContains(t, inHTTPSession(t, p.http).try("LOCK TABLE sales NOWAIT"), "503 ")
	require.Empty(t, truncated)
	require.Empty(t, inserted)

	require.NoError(t, link.Start())
	require.NoError(t, <-truncated)
	require.NoError(t, <-inserted)
}

// The test stands in for a relay that froze after checking the lease.
func TestATakeoverMakesClickHouseRefuseAFrozenProxysInserts(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(r *rig) {
		r.config.Timing.Heartbeat, r.config.Timing.StaleAfter, r.config.Timing.TakeoverAfter = 300*time.Millisecond, 3*time.Second, 4*time.Second
	})
	r.table("sales")
	address, link := r.linkToPostgreSQL()
	frozen, err := locker.New(t.Context(), locker.Options{Holder: r.openClient(address), MaxWait: teststack.Timeout})
	require.NoError(t, err)
	defer frozen.Close()
	const insert = "INSERT INTO sales VALUES (1)"
	var late []client
	for _, id := range []string{"", r.Database} {
		direct := overHTTP(t, r.ClickHouseURL, "session_id", id, "default_format", "TSVRaw")
		permit, err := frozen.Begin(t.Context(), relay.Client{
			Session: id, SessionTimeout: time.Minute,
			Query: func(ctx context.Context, sql string) ([][]string, error) {
				answer, err := direct.send(ctx, sql)
				return [][]string{strings.Split(strings.TrimSuffix(answer, "\n"), "\t")}, err
			},
		}, relay.Statement{SQL: insert})
		require.NoError(t, err)
		defer permit.Finish(relay.NotSent)
		late = append(late, overHTTP(t, r.ClickHouseURL, "session_id", permit.HTTPSession, "session_check", "1"))
		late[len(late)-1].run(insert)
	}
	link.Stop()

	next := overNative(t, r.native)
	next.run("LOCK TABLE sales", "TRUNCATE sales")
	for _, c := range late {
		require.ErrorContains(t, c.try(insert), "SESSION_NOT_FOUND")
	}
	assert.Zero(t, r.rows("sales"))
}

func TestHandingATableOverClosesNoClientsSession(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("sales")
	c := inHTTPSession(t, r.http)
	c.run("SET max_threads = 7", "INSERT INTO sales VALUES (1)")
	require.Len(t, r.holders("sales")[0].Sessions, 1)
	overNative(t, r.native).run("TRUNCATE sales")
	assert.Equal(t, "7", c.run("LOCK TABLE sales", "INSERT INTO sales VALUES (2)", "UNLOCK TABLES", "SELECT getSetting('max_threads')"))
}

func TestAnAbortStopsTheSessionsStatement(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.eachProtocol(func(t *testing.T, connect func(...string) client, table string) {
		c := connect()
		c.run("SET log_comment = 'mine'", "LOCK TABLE "+table+", "+table+"_comment")
		c.run("CREATE TABLE " + table + "_comment ENGINE = Memory AS SELECT getSetting('log_comment') AS comment")
		assert.Equal(t, lease.Tag(r.holders(table)[0].ID)+" mine", c.run("SELECT * FROM "+table+"_comment"))
		endless := c.start("INSERT INTO " + table + " SELECT sleepEachRow(0.1) FROM system.numbers SETTINGS max_block_size = 1, log_comment = 'untagged'")
		teststack.Eventually(t, "the insert to be listed for its lease", func() bool { return r.holders(table)[0].Statements.Count == 1 })
		r.abort(t, r.holders(table)[0].ID, "")
		require.Error(t, <-endless)
		assert.Empty(t, r.holders(table))
		assert.Zero(t, r.Count(t, "SELECT count() FROM system.processes WHERE current_database = ? AND query LIKE 'INSERT%'", r.Database))
	})
}
