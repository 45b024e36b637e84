package run_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestFlagsNameTheLocks(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.hold("--kind history --table t --source CRM --history-table t_history --lock read:`a:b`:x:y --lock fact:other.f")
	assert.ElementsMatch(t, []string{
		"X the history of t [CRM]", "S t_history", "S `a:b` [x:y]", "S the history of `a:b` [x:y]", "X other.f",
	}, p.resources())

	elsewhere := b.with("CLICKHOUSE_URL=" + b.Env.ClickHouseURL + "?database=default").hold("--table mine")
	assert.Equal(t, []string{"X default.mine"}, elsewhere.resources(), "the caller's database is the default, not the server's")
}

func TestBadUsageNeedsNoServer(t *testing.T) {
	t.Parallel()
	b := &bench{t: t}
	for flags, want := range map[string]string{
		"":                               "nothing to lock",
		"--table t --kind dimention":     `unknown kind "dimention"`,
		"--table t --kind dimension":     "needs a source",
		"--table a,b":                    "lists and patterns",
		"--table a b":                    `"b" is not a flag`,
		"--lock t":                       "KIND:TABLE[:SOURCE]",
		"--lock read:t:":                 "is empty",
		"--lock fact:t --source CRM":     "describe a --table",
		"--table t -w soon":              "such as 90s",
		"--table t -w 1s -n":             "no-wait",
		"--table t --unique":             "needs --job",
		"--table t --select orders":      "need --dbt-manifest",
		"--table t --force":              "need --flow",
		"--dbt-manifest absent.json":     "dbt parse",
		"--flow absent.ktr":              "absent.ktr",
		"--flow testdata/load.ktr":       `the tables that "write" may write are not known`,
		"--table t":                      "TABLELOCK_URL is not set",
		"--table t --history-table t_h":  "only a history lock",
		"--flow x.ktr --param=PASSWORD!": "NAME=VALUE",
	} {
		p := b.with("TABLELOCK_URL=").start(flags, "/bin/echo", "ran").exits(2)
		assert.Contains(t, p.stderr(), want, flags)
		assert.Empty(t, p.stdout(), flags)
	}
}

func TestALoadLocksWhatItsViewsWrite(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for _, sql := range []string{
		"CREATE TABLE daily AS t", "CREATE MATERIALIZED VIEW to_daily TO daily AS SELECT n FROM t",
		"CREATE TABLE monthly AS t", "CREATE MATERIALIZED VIEW to_monthly TO monthly AS SELECT n FROM daily",
	} {
		b.Env.Exec(t, sql)
	}
	p := b.hold("--kind dimension --table t --source CRM")
	assert.Equal(t, []string{"X daily [CRM]", "X monthly [CRM]", "X t [CRM]"}, p.resources())
	b.sh("--kind schema-change --table monthly -n", "true").exits(75)
	p.proceed().exits(0)

	assert.Equal(t, []string{"X t"}, b.hold("--table t --no-views").resources())
	b.sh("--kind schema-change --table monthly -n", "true").exits(0)
}

func TestALoadLocksTheTableBehindADistributedOne(t *testing.T) {
	t.Parallel()
	env := teststack.Private(t, devstack.Options{NoPostgres: true, NoTemporal: true, Cluster: true})
	b := benchOn(t, env, servertest.Config())
	env.Second.Exec(t, "CREATE TABLE t (n UInt64) ENGINE = MergeTree ORDER BY n")
	env.Exec(t, "CREATE TABLE spread AS t ENGINE = Distributed(shards, "+env.Database+", t, n)")
	p := b.sh("--table spread", `env | grep ^TABLELOCK_; sql "INSERT INTO spread SELECT * FROM numbers(10)"; echo ready; read line`).printed("ready")
	assert.Equal(t, []string{"X spread", "X t"}, p.resources())
	assert.EqualValues(t, 5, env.Second.Count(t, "SELECT count() FROM t"), "the insert returned before its rows reached the other shard")
	b.sh("--table t -n", "true").exits(75)
}

func TestDbtRunsOfOneModelTakeTurns(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const dbt = "--dbt-manifest ../dbt/testdata/manifest.json "
	refresh := b.hold(dbt + "--select orders")
	assert.ElementsMatch(t, []string{
		"X dwh.orders", "X dwh.orders__dbt_backup", "X dwh.orders__dbt_new_data", "X dwh.orders__dbt_tmp",
		"S dwh.`dim customers`", "S dwh.stg_orders", "S lake.shop_orders",
	}, refresh.resources())
	b.sh(dbt+"--select customers_history -n", "true").exits(0)
	b.sh("--table lake.shop_orders -n", "true").exits(75)

	incremental := b.sh(dbt+"--select tag:hourly", `sql "INSERT INTO t VALUES (1)"`).said("waiting: ")
	assert.Zero(t, b.rows())
	refresh.proceed().exits(0)
	incremental.exits(0)
	assert.Equal(t, 1, b.rows())
}

func TestALargeDbtProjectKeepsItsModelsLocksWithinTheLimit(t *testing.T) {
	t.Parallel()
	plan := func(models int) *process {
		var nodes []string
		for i := range models {
			nodes = append(nodes, fmt.Sprintf(`"model.p.m%d": {"resource_type": "model", "schema": "dwh", "name": "m%[1]d"}`, i))
		}
		path := filepath.Join(t.TempDir(), "manifest.json")
		require.NoError(t, os.WriteFile(path, []byte(`{"nodes": {`+strings.Join(nodes, ",")+`}}`), 0o600))
		return (&bench{t: t}).with("CLICKHOUSE_URL=").start("--dry-run --json --dbt-manifest " + path)
	}
	for models, want := range map[int]int{333: 999, 334: 334} {
		var got lockengine.Request
		p := plan(models).exits(0)
		require.NoError(t, json.Unmarshal([]byte(p.stdout()), &got))
		assert.Len(t, got.Locks, want)
		assert.Equal(t, want == models, strings.Contains(p.stderr(), "backup tables are not locked"))
	}
	plan(lockengine.MaxTables + 1).exits(2).said("the limit is 1000")
}

func TestAFlowLocksItsTables(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const flow = "--flow testdata/load.ktr --param TARGET=t "
	for flags, want := range map[string][]string{
		flow:                                   {"S crm.customers", "X t"},
		flow + "--kind dimension --source CRM": {"S crm.customers", "X t [CRM]"},
		flow + "--connection warehouse":        {"X t"},
		"--flow testdata/load.ktr --table t":   {"S crm.customers", "X t"},
	} {
		p := b.hold(flags)
		assert.Equal(t, want, p.resources(), flags)
		p.proceed().exits(0)
	}
}

func TestAFlowThatWillStallStartsOnlyByForce(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	refused := b.sh("--flow testdata/stall.ktr --table t", "echo ran").exits(1).said(`"lookup" stalls`).said("--force")
	assert.Empty(t, refused.stdout())
	assert.Equal(t, []string{"X t"}, b.hold("--flow testdata/stall.ktr --table t --force").said("warning").resources())
	b.sh("--flow testdata/stall.ktr --force", "exit 3").exits(3).said("uses no table")
}
