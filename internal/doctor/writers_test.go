package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestTablelocksOwnChangesAreNoUnlockedWriters(t *testing.T) {
	t.Parallel()
	env := teststack.New(t)
	for _, table := range []string{"sales", "totals", "stock"} {
		env.Exec(t, "CREATE TABLE "+table+" (k UInt64) ENGINE = MergeTree ORDER BY k")
	}
	env.Exec(t, "INSERT INTO sales SELECT 1")
	cfg := servertest.Config()
	cfg.Changes.Allow = []string{"Distributed"}
	s := deploy(t, env, cfg, "totals", "stock")
	batch, err := s.Service.Changes.Batch(t.Context(), s.Admin, schemachange.File{Content: []byte(`
		CREATE MATERIALIZED VIEW feed TO totals AS SELECT * FROM sales;
		ALTER TABLE feed MODIFY QUERY SELECT k + 1 AS k FROM sales;
		DETACH TABLE feed; ATTACH TABLE feed;
		RENAME TABLE feed TO feeding;
		INSERT INTO sales VALUES (2);
		CREATE TABLE buffered AS stock ENGINE = Buffer(currentDatabase(), stock, 1, 0, 0, 0, 0, 0, 0);
		CREATE TABLE filled ENGINE = Buffer(currentDatabase(), stock, 1, 0, 0, 0, 0, 0, 0) AS SELECT * FROM sales;
		CREATE TABLE other ENGINE = Alias(stock);
		CREATE VIEW shown AS SELECT * FROM stock;
		ALTER TABLE totals ATTACH PARTITION ALL FROM stock;
		DROP TABLE feeding`)})
	require.NoError(t, err)
	for _, item := range batch.Items {
		require.Nil(t, item.Error, item.Label)
	}
	for _, online := range []change.Online{
		{Force: true, Backfill: "CREATE MATERIALIZED VIEW kept ENGINE = MergeTree ORDER BY k AS SELECT * FROM sales"},
		{Force: true, Backfill: "CREATE MATERIALIZED VIEW passed TO totals AS SELECT * FROM sales"},
		{Force: true, Rebuild: &change.Rebuild{Table: "sales", OrderBy: "tuple()"}},
	} {
		c, err := s.Service.Changes.SubmitOnline(t.Context(), s.Admin, schemachange.OnlineSubmission{Online: online})
		require.NoError(t, err)
		c, err = s.Service.Changes.Wait(t.Context(), s.Admin, c.ID)
		require.NoError(t, err)
		require.Equal(t, change.Applied, c.Status, c.Error)
	}
	env.Exec(t, "SYSTEM FLUSH LOGS query_log")
	expect(t, Run(t.Context(), optionsFor(env)), "unlocked_writers", Passed, "nobody")

	env.Exec(t, "CREATE TABLE outsider ENGINE = Buffer(currentDatabase(), stock, 1, 0, 0, 0, 0, 0, 0) AS SELECT * FROM sales")
	env.Exec(t, "SYSTEM FLUSH LOGS query_log")
	expect(t, Run(t.Context(), optionsFor(env)), "unlocked_writers", Failed, env.Database+".stock")
}
