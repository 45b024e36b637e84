package integration

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdk "go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/activities"
	le "github.com/tablelock/tablelock/lockengine"
)

const (
	threeRows  = "VALUES (1, 'CRM', 0), (2, 'CRM', 0), (3, 'CRM', 0)"
	insertRows = "INSERT INTO t " + threeRows
	deleteRows = "DELETE FROM t WHERE source = 'CRM'"
)

func TestRowsInsertedAfterADeleteLand(t *testing.T) {
	r, second := clusterRig(t)
	r.replicated("t")
	const sorted = "INSERT INTO t SELECT number, 'CRM', 0 FROM numbers(3) ORDER BY ALL"
	for _, c := range []struct {
		name  string
		first string
		then  []string
		rows  uint64
	}{
		{"DELETE", insertRows, []string{deleteRows, insertRows}, 3},
		{"ALTER DELETE", insertRows, []string{"/* load */ alter table t\ndelete where 1 settings mutations_sync = 1", insertRows}, 3},
		{"UPDATE", insertRows, []string{"ALTER TABLE t UPDATE v = 1 WHERE 1 SETTINGS mutations_sync = 1", insertRows}, 6},
		{"a sorted SELECT", sorted, []string{deleteRows, sorted}, 3},
		{"TRUNCATE, and a retry", insertRows, []string{"TRUNCATE t", insertRows, insertRows}, 3},
		{"DROP PARTITION, and a retry", insertRows, []string{"ALTER TABLE t DROP PARTITION tuple()", insertRows, insertRows}, 3},
		{"a plain retry", insertRows, []string{"SELECT 'DELETE'", insertRows}, 3},
		{"the caller's own setting", insertRows, []string{deleteRows, "INSERT INTO t SETTINGS insert_deduplicate = 1 " + threeRows}, 0},
		{"the caller's own token", insertRows, []string{
			deleteRows, "INSERT INTO t SETTINGS insert_deduplication_token = 'a' " + threeRows, "INSERT INTO t SETTINGS insert_deduplication_token = 'a' " + threeRows,
		}, 3},
	} {
		r.Exec(t, "TRUNCATE t")
		r.Exec(t, c.first)
		j := r.start(c.name, le.Dimension("t", "CRM"))
		for _, sql := range c.then {
			j.exec(sql)
		}
		r.ended(j.leave())
		assert.Equal(t, c.rows, second.rows("t"), c.name)
	}
}

func TestNestedLeasesKnowOfEachOthersDeletes(t *testing.T) {
	r := newRig(t)
	r.Exec(t, "CREATE TABLE t (k UInt64, source String, v UInt64) ENGINE = MergeTree ORDER BY k SETTINGS non_replicated_deduplication_window = 100")
	const parent, child, sibling = 0, 1, 2
	for name, c := range map[string]struct{ deletes, inserts int }{
		"a child's delete":   {child, parent},
		"a parent's delete":  {parent, child},
		"a sibling's delete": {sibling, child},
	} {
		r.Exec(t, "TRUNCATE t")
		outer := r.hold(name, le.Fact("t"))
		family := []*job{outer, outer.nest(le.Dimension("t", "CRM")), outer.nest(le.Dimension("t", "ERP"))}
		for _, j := range family {
			j.exec(insertRows)
		}
		require.EqualValues(t, 3, r.rows("t"), "a plain retry is stored once")
		family[c.deletes].exec(deleteRows)
		family[c.inserts].exec(insertRows)
		assert.EqualValues(t, 3, r.rows("t"), name)
		for _, j := range slices.Backward(family) {
			j.finish()
		}
		r.idle()
	}
}

func TestACompressedDeleteIsNoticed(t *testing.T) {
	r, _ := clusterRig(t)
	r.replicated("t")
	client := &http.Client{Transport: r.start("j", le.Fact("t")).held().Transport}
	for _, sql := range []string{insertRows, insertRows, deleteRows, insertRows} {
		var body bytes.Buffer
		zipper := gzip.NewWriter(&body)
		_, err := io.Copy(zipper, strings.NewReader(sql))
		require.NoError(t, err)
		require.NoError(t, zipper.Close())
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://clickhouse/", &body)
		require.NoError(t, err)
		req.Header.Set("Content-Encoding", "gzip")
		resp, err := client.Do(req)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, http.StatusOK, resp.StatusCode)
		if sql == insertRows {
			require.EqualValues(t, 3, r.rows("t"))
		}
	}
}

func execs(sql string) stepFunc {
	return func(ctx context.Context, lease *activities.Lease) error { return lease.ClickHouse().Exec(ctx, sql) }
}

func TestOneActivityDeletesAndTheNextInserts(t *testing.T) {
	r, _ := clusterRig(t)
	r.replicated("t")
	e := r.etl(sdk.Options{})
	e.on("delete", execs("ALTER TABLE t DELETE WHERE source = 'CRM'"))
	e.on("insert", execs(insertRows))
	for _, id := range []string{"first", "second"} {
		require.NoError(t, e.run(id, plan{Request: le.Dimension("t", "CRM"), InWorkflow: true, Steps: []string{"delete", "insert"}}).end())
		r.idle()
		assert.EqualValues(t, 3, r.rows("t"), id)
	}
}
