package metrics_test

import (
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// series maps a name with its labels, less the prefix, to its value.
type series map[string]float64

func scrapeText(t *testing.T, s *servertest.Server) string {
	t.Helper()
	resp, err := http.Get(s.URL + "/metrics")
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode, "%s", text)
	return string(text)
}

var sample = regexp.MustCompile(`(?m)^tablelock_(.+) (\S+)$`)

func scrape(t *testing.T, s *servertest.Server) series {
	t.Helper()
	got := make(series)
	for _, m := range sample.FindAllStringSubmatch(scrapeText(t, s), -1) {
		value, err := strconv.ParseFloat(m[2], 64)
		require.NoError(t, err)
		got[m[1]] = value
	}
	return got
}

// await returns the first scrape that has those values.
func await(t *testing.T, s *servertest.Server, want series) (got series) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("wanted %v in %v", want, got)
		}
	}()
	teststack.Eventually(t, "a scrape with the values", func() bool {
		got = scrape(t, s)
		for name, value := range want {
			if have, found := got[name]; !found || have != value {
				return false
			}
		}
		return true
	})
	return got
}

func ask(t *testing.T, s *servertest.Server, table string) string {
	t.Helper()
	l, err := s.Service.Holder.Request(t.Context(), holder.Request{Request: lockengine.Fact(table), Who: lockengine.Who{Job: "private-job"}})
	require.NoError(t, err)
	return l.ID
}

func held(t *testing.T, s *servertest.Server, lease string) string {
	t.Helper()
	_, err := s.Service.Holder.Await(t.Context(), lease, nil)
	require.NoError(t, err)
	return lease
}

func release(t *testing.T, s *servertest.Server, lease string, outcome lease.Outcome) {
	t.Helper()
	_, err := s.Service.Holder.Release(t.Context(), lease, outcome, "")
	require.NoError(t, err)
}

func sql(t *testing.T, s *servertest.Server, statement string, args ...any) {
	t.Helper()
	_, err := s.Service.Holder.DB.Pool().Exec(t.Context(), statement, args...)
	require.NoError(t, err)
}

func TestMetricsFollowLeasesFromRequestToRelease(t *testing.T) {
	t.Parallel()
	cfg := servertest.Config()
	// Nothing here renews.
	cfg.Timing.StaleAfter, cfg.Timing.TakeoverAfter = 10*teststack.Timeout, 1000*teststack.Timeout
	s := servertest.Start(t, cfg)
	s.Env.Exec(t, "CREATE TABLE private_table ENGINE = MergeTree ORDER BY k AS SELECT 1 AS k, 1 AS v")
	idle := await(t, s, series{"postgresql_up": 1, "clickhouse_up": 1, `holders{state="held"}`: 0, "grants_total": 0, "long_wait_threshold_seconds": 600})

	first := held(t, s, ask(t, s, "private_table"))
	second, third := ask(t, s, "private_table"), ask(t, s, "private_table")
	sql(t, s, `UPDATE tablelock.leases SET asked_at = asked_at - interval '1 hour' WHERE id = $1`, second)
	got := await(t, s, series{`holders{state="held"}`: 1, `waiters{reason="held_by_step"}`: 2, "grants_total": 1, "wait_seconds_count": 1, "hold_seconds_count": 0})
	assert.GreaterOrEqual(t, got["oldest_wait_seconds"], 3600.)
	assert.NotContains(t, scrapeText(t, s), "private")

	release(t, s, third, lease.Cancelled)
	s.Env.Exec(t, "SYSTEM STOP MERGES private_table")
	s.Env.Exec(t, "ALTER TABLE private_table UPDATE v = 2 WHERE 1")
	release(t, s, first, lease.Done)
	got = await(t, s, series{`holders{state="releasing"}`: 1, `waiters{reason="releasing"}`: 1, `endings_total{outcome="cancelled"}`: 1, `endings_total{outcome="done"}`: 0})
	assert.Positive(t, got["oldest_releasing_seconds"])

	s.Env.Exec(t, "SYSTEM START MERGES private_table")
	held(t, s, second)
	counts := series{"grants_total": 2, "hold_seconds_count": 1, "release_seconds_count": 1, `endings_total{outcome="done"}`: 1, `endings_total{outcome="cancelled"}`: 1}
	got = await(t, s, counts)
	assert.GreaterOrEqual(t, got["wait_seconds_sum"], 3600.)
	assert.Positive(t, got["hold_seconds_sum"])

	sql(t, s, `UPDATE tablelock.leases SET heartbeat_at = now() - stale_after, granted_at = now() - interval '10 hours' WHERE id = $1`, second)
	maps.Copy(counts, series{`holders{state="stale"}`: 1, `holders{state="held"}`: 0, "long_held_holders": 1, "oldest_releasing_seconds": 0, "oldest_wait_seconds": 0})
	got = await(t, s, counts)
	assert.ElementsMatch(t, slices.Collect(maps.Keys(idle)), slices.Collect(maps.Keys(got)), "the series are the same whatever happens")

	// A server that starts later counts none of that again.
	await(t, servertest.StartOn(t, s.Env, cfg), series{`holders{state="stale"}`: 1, "grants_total": 0, `endings_total{outcome="done"}`: 0})
}

func TestAnOutageShowsAndIsNeverReadAsCalm(t *testing.T) {
	t.Parallel()
	env := teststack.Private(t, devstack.Options{})
	s := servertest.StartOn(t, env, servertest.Config())
	require.NoError(t, env.Stack.Temporal.Kill())
	ask(t, s, "sales")
	assert.Positive(t, await(t, s, series{"outbox_operations": 1, `waiters{reason="starting"}`: 1})["outbox_oldest_seconds"])
	require.NoError(t, env.Stack.ClickHouse[0].Kill())
	await(t, s, series{"clickhouse_up": 0, "postgresql_up": 1})
	require.NoError(t, env.Stack.Postgres.Kill())
	assert.NotContains(t, await(t, s, series{"postgresql_up": 0}), `holders{state="stale"}`)
}

func TestTheAlertsAndTheManualNameOnlyExportedSeries(t *testing.T) {
	t.Parallel()
	cfg := servertest.Config()
	cfg.Proxy.HTTP = "127.0.0.1:0"
	s := servertest.Start(t, cfg)
	await(t, s, series{"postgresql_up": 1})
	exported := scrapeText(t, s)
	for _, path := range []string{"../../../deploy/alerts.yml", "../../../deploy/alerts_test.yml", "../../../docs/operations/monitoring.md"} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		names := regexp.MustCompile(`tablelock_[a-z_]+(\{state="\w+")?`).FindAllString(string(text), -1)
		require.NotEmpty(t, names)
		for _, name := range names {
			assert.Regexp(t, `(?m)^(# TYPE )?`+regexp.QuoteMeta(name)+`[ {}]`, exported, "%s names %s", path, name)
		}
	}
}
