package run_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/testcluster"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestADeleteAndInsertCanRunTwiceOnEitherReplica(t *testing.T) {
	t.Parallel()
	env, cfg := teststack.NewCluster(t), servertest.Config()
	cfg.ClickHouse.Cluster = testcluster.Name
	b := benchOn(t, env, cfg)
	env.OnCluster(t, "CREATE TABLE copied", "(n UInt64) ENGINE = "+teststack.Replicated+" ORDER BY n")
	const insert = `sql 'INSERT INTO copied VALUES (1), (2), (3)'`
	b.sh("--table copied", insert).exits(0) // ClickHouse remembers only an insert that it deduplicates.
	for _, replica := range []*teststack.Env{env, env.Second} {
		b.with("CLICKHOUSE_URL="+replica.ClickHouseURL).sh("--table copied", `sql 'DELETE FROM copied WHERE 1' && `+insert).exits(0)
		assert.EqualValues(t, 3, env.Count(t, "SELECT count() FROM copied"))
	}

	b.sh("--table copied", `sql 'DELETE FROM copied WHERE 1' && tablelock run --release-wait=80s --table copied -- `+
		`sh -c 'curl -fsS "$TABLELOCK_CLICKHOUSE_URL" --data-binary "INSERT INTO copied VALUES (1), (2), (3)"'`).exits(0)
	assert.EqualValues(t, 3, env.Count(t, "SELECT count() FROM copied"), "in a nested run")

	b.sh("--table copied", `tablelock run --release-wait=80s --table copied -- `+
		`sh -c 'curl -fsS "$TABLELOCK_CLICKHOUSE_URL" --data-binary "DELETE FROM copied WHERE 1"' && `+insert).exits(0)
	assert.EqualValues(t, 3, env.Count(t, "SELECT count() FROM copied"), "after a nested run")

	// A setting in the address, or in the client's session, is the caller's own.
	env.Exec(t, "TRUNCATE copied")
	b.sh("--table copied", insert).exits(0)
	for _, own := range []string{
		`TABLELOCK_CLICKHOUSE_URL="$TABLELOCK_CLICKHOUSE_URL/?insert_deduplicate=1"`,
		`TABLELOCK_CLICKHOUSE_URL="$TABLELOCK_CLICKHOUSE_URL/?session_id=s"; sql 'SET insert_deduplicate = 1'`,
	} {
		b.sh("--table copied", own+`; sql 'DELETE FROM copied WHERE 1' && `+insert).exits(0)
		assert.Zero(t, env.Count(t, "SELECT count() FROM copied"), own)
	}
}
