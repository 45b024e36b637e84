package run_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAWriteBeyondTheLocksIsWarnedOfOrRefused(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.Env.Exec(t, "CREATE TABLE other AS t")
	others := func() uint64 { return b.Env.Count(t, "SELECT count() FROM other") }
	uncovered := "INSERT INTO " + b.Env.Database + ".other is not covered by this run's locks"
	const twice = `sql 'INSERT INTO t SELECT * FROM other'; sql 'INSERT INTO other VALUES (1)'; sql 'INSERT INTO other VALUES (2)'`

	p := b.sh("--table t", twice).exits(0)
	assert.Equal(t, 1, strings.Count(p.stderr(), "warning"))
	assert.Contains(t, p.stderr(), "tablelock: warning: "+uncovered)
	assert.EqualValues(t, 2, others())

	p = b.sh("--table t --strict", twice).exits(22)
	assert.Contains(t, p.stdout(), "tablelock: forbidden: "+uncovered)
	assert.EqualValues(t, 2, others())
	assert.Equal(t, 2, b.rows())

	p = b.sh("--kind read --table t --strict", `sql 'TRUNCATE t'`).exits(22)
	assert.Contains(t, p.stderr(), "refused a statement")
	assert.Equal(t, 2, b.rows())

	// A temporary table needs no lock, and a nested run has the outer one's.
	b.sh("--table other", `tablelock run --table t --strict -- sh -ec '
		sql() { curl -sS --fail-with-body "$TABLELOCK_CLICKHOUSE_URL?session_id=mine" --data-binary "$1"; }
		sql "CREATE TEMPORARY TABLE scratch (n UInt8)"; sql "INSERT INTO scratch VALUES (1)"; sql "INSERT INTO other VALUES (3)"'`).exits(0)
	assert.EqualValues(t, 3, others())
}
