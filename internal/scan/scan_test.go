package scan

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// node sends statements to one ClickHouse, in the test's database.
type node struct {
	t *testing.T
	*clickhouse.Account
}

func nodeAt(t *testing.T, address string) node {
	account, err := clickhouse.ParseAccount(address)
	require.NoError(t, err)
	t.Cleanup(account.Close)
	return node{t, account}
}

func (n node) run(statements ...string) {
	n.t.Helper()
	for _, sql := range statements {
		require.NoError(n.t, n.Exec(n.t.Context(), sql), sql)
	}
}

func (n node) until(count string, want int) {
	n.t.Helper()
	teststack.Eventually(n.t, count, func() bool {
		got, err := n.Column(n.t.Context(), "SELECT toString(count()) FROM "+count)
		require.NoError(n.t, err)
		return got[0] == fmt.Sprint(want)
	})
}

func (n node) scan(opts Options) *Report {
	n.t.Helper()
	n.run("SYSTEM FLUSH LOGS")
	opts.Since, opts.Database = time.Hour, n.Database()
	report, err := Run(n.t.Context(), n.Account, opts)
	require.NoError(n.t, err)
	return report
}

func found(r *Report) (lines []string) {
	for _, c := range r.Collisions {
		_, table, _ := strings.Cut(c.Table, ".")
		lines = append(lines, fmt.Sprint(c.Kind, " ", table, " ", c.Rows))
	}
	return lines
}

// collide causes each kind of collision, and then does the same work in a safe order. The two nodes may be one.
func collide(a, b node, onCluster, engine string) {
	create := func(name, columns string) {
		a.run(fmt.Sprintf("CREATE TABLE %s %s (%s) ENGINE = %s ORDER BY id", name, onCluster, columns, engine))
	}
	for _, name := range []string{"sales", "sales_new", "staging", "events", "orders"} {
		create(name, "id UInt64")
	}
	create("customers", "id UInt64, source String")

	copySales, swap := "INSERT INTO sales_new SELECT * FROM sales", "EXCHANGE TABLES sales AND sales_new "+onCluster
	a.run("INSERT INTO sales SELECT number FROM numbers(800)", copySales)
	b.run("INSERT INTO sales SELECT number FROM numbers(800, 700)", "INSERT INTO sales VALUES (1), (2)")
	a.run(swap, "INSERT INTO sales VALUES (3)", "TRUNCATE TABLE sales_new", copySales, swap, "INSERT INTO sales VALUES (4)")

	deleteCRM, loadCRM := "DELETE FROM customers WHERE source = 'CRM'", "INSERT INTO customers SELECT number, 'CRM' FROM numbers(1000)"
	a.run(deleteCRM)
	b.run("/* by hand */ alter table customers delete where (`source`='CRM') settings mutations_sync = 1", loadCRM,
		"DELETE FROM customers WHERE source = 'ERP'", "INSERT INTO customers SELECT number, 'ERP' FROM numbers(200)")
	a.run(loadCRM, deleteCRM, loadCRM)

	const publish, unfinished = "ALTER TABLE events REPLACE PARTITION tuple() FROM staging", "system.mutations WHERE database = currentDatabase() AND table = 'staging' AND NOT is_done"
	b.run("INSERT INTO staging SELECT number FROM numbers(8000)", "SYSTEM STOP MERGES staging")
	a.run("ALTER TABLE staging DELETE WHERE id % 8 < 5")
	b.until(unfinished, 1)
	b.run(publish, "SYSTEM START MERGES staging")
	b.until(unfinished, 0)
	b.run("INSERT INTO events SELECT * FROM staging")

	// The insert runs until the table gate has a row.
	slow := `INSERT INTO orders SELECT arrayJoin(range(400)) FROM (
		SELECT number FROM system.numbers WHERE sleep(0.05) + joinGet('gate', 'open', toUInt8(number % 1)) = 1 LIMIT 1) SETTINGS max_block_size = 1, max_threads = 1`
	a.run("CREATE TABLE gate " + onCluster + " (k UInt8, open UInt8) ENGINE = Join(ANY, LEFT, k)")
	var attempts sync.WaitGroup
	for i, n := range []node{a, b} {
		id := fmt.Sprint(a.Database(), "-attempt-", i)
		attempts.Go(func() {
			_, err := n.Post(n.t.Context(), slow, url.Values{"database": {n.Database()}, "query_id": {id}, "insert_deduplicate": {"0"}, "deduplicate_insert": {"disable"}})
			assert.NoError(n.t, err)
		})
		n.until("system.processes WHERE elapsed > 0.1 AND query_id = '"+id+"'", 1)
	}
	a.run("INSERT INTO gate VALUES (0, 1)")
	b.run("INSERT INTO gate VALUES (0, 1)")
	attempts.Wait()
	a.run(slow)
}

var collided = []string{"insert-before-swap sales 702", "interleaved-loads customers 1000", "copy-during-mutation staging 5000", "retried-while-running orders 400"}

func TestEachKindIsFoundByAReadOnlyUserOnANodeWithAPartLog(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	stack, err := devstack.Start(t.Context(), devstack.Options{Dir: dir, NoPostgres: true, NoTemporal: true, Users: teststack.Users()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, stack.Close()) })
	own := nodeAt(t, stack.ClickHouseNodes[0].URL+"/default")
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "clickhouse", "config.d"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "clickhouse", "config.d", "part_log.xml"), []byte("<clickhouse><part_log><table>part_log</table></part_log></clickhouse>"), 0o600))
	require.NoError(t, stack.ClickHouse[0].Stop())
	require.NoError(t, stack.ClickHouse[0].Start(t.Context()))

	collide(own, own, "", "MergeTree")
	assert.Equal(t, collided, found(own.scan(Options{})))
	// ClickHouse now forgets the mutation and its parts, so only that log knows them. A later mutation is not taken for it.
	own.run("TRUNCATE TABLE events", "TRUNCATE TABLE staging", "INSERT INTO staging VALUES (1)", "ALTER TABLE staging DELETE WHERE id = 2 SETTINGS mutations_sync = 1", "SYSTEM FLUSH LOGS")
	reader := nodeAt(t, (&teststack.Env{ClickHouseURL: stack.ClickHouseNodes[0].URL}).ClickHouseURLAs(t, teststack.Reader))
	var done, total int64
	report, err := Run(t.Context(), reader.Account, Options{Since: time.Hour, Progress: func(d, of int64) { done, total = d, of }})
	require.NoError(t, err)
	require.Equal(t, collided, found(report))
	assert.Empty(t, report.Gaps)
	assert.Equal(t, []int64{report.Statements, report.Statements}, []int64{done, total})
	assert.WithinDuration(t, time.Now(), report.Nodes[0].First, 10*time.Minute)

	retry := report.Collisions[3]
	assert.Equal(t, []string{"default-attempt-0", "default-attempt-1"}, retry.QueryIDs)
	assert.Equal(t, []string{"tablelock"}, retry.Users)
	assert.Equal(t, "dimension default.customers CRM", fmt.Sprint(report.Collisions[1].Locks[0].Kind, " ", report.Collisions[1].Locks[0].Table, " ", report.Collisions[1].Locks[0].Source))
}

func TestAMutationOfTheSameSecondIsNotTakenForAForgottenOne(t *testing.T) {
	t.Parallel()
	n := nodeAt(t, teststack.NewClickHouse(t).ClickHouseURL)
	n.run("CREATE TABLE t (id UInt64) ENGINE = MergeTree ORDER BY id", "CREATE TABLE copy AS t")
	// A loaded machine may need several rounds for one to fit into a second.
	for round, began := 0, int64(0); round < 10 && began != time.Now().Unix(); round++ {
		n.run("TRUNCATE TABLE t", "SYSTEM START MERGES t", "INSERT INTO t SELECT number FROM numbers(10)")
		began = time.Now().Unix()
		n.run("ALTER TABLE t DELETE WHERE id < 5")
		n.until("t", 5)
		n.run("INSERT INTO copy SELECT * FROM t", "TRUNCATE TABLE t", "SYSTEM STOP MERGES t", "INSERT INTO t VALUES (1)", "ALTER TABLE t DELETE WHERE id = 1")
	}
	assert.Empty(t, found(n.scan(Options{})), "each copy came after its own mutation had ended")
}

func TestEachKindIsFoundAcrossReplicas(t *testing.T) {
	t.Parallel()
	env := teststack.NewCluster(t)
	a, b := nodeAt(t, env.ClickHouseURL), nodeAt(t, env.Second.ClickHouseURL)
	collide(a, b, "ON CLUSTER replicas", teststack.Replicated)
	// These two loads write different rows: each node has a table of its own.
	a.run("CREATE TABLE own ON CLUSTER replicas (id UInt64) ENGINE = MergeTree ORDER BY id")
	for _, sql := range []string{"TRUNCATE TABLE own", "INSERT INTO own SELECT 1"} {
		a.run(sql)
		b.run(sql)
	}
	a.run("DROP TABLE own ON CLUSTER replicas")
	b.run("SYSTEM FLUSH LOGS")
	report := a.scan(Options{})
	assert.Equal(t, collided, found(report))
	assert.Empty(t, report.Gaps)
	assert.Len(t, report.Nodes, 2)
	assert.Empty(t, found(a.scan(Options{OneNode: true})), "neither log shows one alone")
}

func TestDbtAloneCollidesWithNothing(t *testing.T) {
	t.Parallel()
	env := teststack.NewClickHouse(t)
	n := nodeAt(t, env.ClickHouseURL)
	fixture, err := os.ReadFile("testdata/dbt.sql")
	require.NoError(t, err)
	statements := strings.Split(strings.TrimSuffix(strings.ReplaceAll(string(fixture), "shop_db", env.Database), "\n;\n"), "\n;\n")
	send := func(sql string) {
		_, err := n.Post(t.Context(), sql, url.Values{"database": {env.Database}, "mutations_sync": {"3"}, "allow_nondeterministic_mutations": {"1"}})
		require.NoError(t, err, sql)
	}
	for _, sql := range statements {
		send(sql)
	}
	report := n.scan(Options{})
	assert.Empty(t, found(report))
	assert.Empty(t, report.Gaps)
	assert.Greater(t, report.Statements, int64(100))

	// The same run loses what another writer inserts before it swaps an incremental model.
	for _, sql := range statements {
		if strings.Contains(sql, "rename table") && strings.Contains(sql, "merged__dbt_tmp") {
			n.run("INSERT INTO merged VALUES (1000, 0)")
			send(sql)
		} else if strings.Contains(sql, "merged") && !strings.Contains(sql, "create table `"+env.Database+"`.`merged`") {
			send(sql)
		}
		if strings.Contains(sql, "EXCHANGE") && strings.Contains(sql, "merged") {
			break
		}
	}
	assert.Equal(t, []string{"insert-before-swap merged 1"}, found(n.scan(Options{})))
}

func TestOtherSwapsAndTheRowsOfViews(t *testing.T) {
	t.Parallel()
	n := nodeAt(t, teststack.NewClickHouse(t).ClickHouseURL)
	const shape = " (id UInt64) ENGINE = MergeTree ORDER BY id"
	n.run("CREATE TABLE `odd name.1`"+shape, "CREATE TABLE raw"+shape, "CREATE MATERIALIZED VIEW feed TO `odd name.1` AS SELECT * FROM raw",
		"CREATE TABLE fresh CLONE AS `odd name.1`", "INSERT INTO raw VALUES (1)", "rename table `odd name.1` to old, fresh to \"odd name.1\"",

		// A view keeps this copy current.
		"CREATE TABLE live"+shape, "INSERT INTO live VALUES (1)", "CREATE TABLE next"+shape, "CREATE MATERIALIZED VIEW mirror TO next AS SELECT * FROM live",
		"INSERT INTO next SELECT * FROM live", "INSERT INTO live VALUES (2)", "EXCHANGE TABLES live AND next")
	assert.Equal(t, []string{"insert-before-swap `odd name.1` 2"}, found(n.scan(Options{})))
}
