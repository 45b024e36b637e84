package clienttest

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/scan"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestScanCallsOnlyALogThatItHasReadClean(t *testing.T) {
	t.Parallel()
	env := teststack.NewClickHouse(t)
	bare := shell{t: t, dir: t.TempDir()}
	sh := bare.with("CLICKHOUSE_URL=" + env.ClickHouseURLAs(t, teststack.Reader))
	write := func(statements ...string) {
		for _, sql := range append(statements, "SYSTEM FLUSH LOGS") {
			env.Exec(t, sql)
		}
	}
	write()
	assert.Contains(t, sh.run(2, "scan", "--database", env.Database), "has no statement that changed a table")

	write("CREATE TABLE sales (id UInt64) ENGINE = MergeTree ORDER BY id AS SELECT 1", "CREATE TABLE fresh ENGINE = MergeTree ORDER BY id AS SELECT * FROM sales")
	clean := sh.start("scan", "--database", env.Database).exits(0)
	assert.Regexp(t, `reaches from \d.* to \d.*\nNo collision among 2 writes`, clean.stdout.String())
	assert.Contains(t, clean.stderr.String(), "(100%)")

	write("INSERT INTO sales SELECT number FROM numbers(1720)", "EXCHANGE TABLES sales AND fresh")
	table := env.Database + ".sales"
	assert.Regexp(t, `(?s)`+table+`  insert-before-swap: 1,720 rows at risk.*Lock: +schema-change:`+table+` around`, sh.run(1, "scan", "--database", env.Database))
	found := asJSON[scan.Report](sh, 1, "scan", "--database", env.Database, "--since", "1d").Collisions
	require.Len(t, found, 1)
	assert.Len(t, found[0].QueryIDs, 3)

	wrong := parseURL(t, env.ClickHouseURL)
	wrong.User = url.UserPassword(teststack.Reader, "wrong-password")
	refused := bare.with("CLICKHOUSE_URL=" + wrong.String()).start("scan").exits(2)
	assert.Contains(t, refused.stderr.String(), "cannot read the query log")
	assert.NotContains(t, refused.stderr.String(), "wrong-password")
	assert.Contains(t, sh.start("scan", "--cluster", "absent").exits(2).stderr.String(), "absent")
	assert.Contains(t, bare.start("scan").exits(2).stderr.String(), "CLICKHOUSE_URL is not set")
}
