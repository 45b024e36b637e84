package inspect

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTargetsAreReadFromClickHousesSpelling(t *testing.T) {
	for want, f := range map[string]TableFacts{
		"dwh.daily":        {Engine: "MaterializedView", Definition: "CREATE MATERIALIZED VIEW db.v TO dwh.daily (`k` UInt8) AS SELECT 1"},
		"`a b`.`c\\`d`":    {Engine: "MaterializedView", Definition: "CREATE MATERIALIZED VIEW db.`v TO x.y` TO `a b`.`c\\`d` AS SELECT 1"},
		"dwh.hourly":       {Engine: "MaterializedView", Definition: "CREATE MATERIALIZED VIEW db.v REFRESH EVERY 1 HOUR APPEND TO dwh.hourly (`k` UInt8) AS SELECT 1"},
		"db.`.inner_id.1`": {Engine: "MaterializedView", UUID: "1", Definition: "CREATE MATERIALIZED VIEW db.v (`k` UInt8) ENGINE = Memory AS SELECT ' TO x.y'"},
		"dwh.`o'brien`":    {Engine: "Distributed", EngineFull: `Distributed('{cluster}', 'dwh', 'o\'brien', rand())`},
		"db.local":         {Engine: "Distributed", EngineFull: `Distributed(main, '', local)`},
	} {
		f.Database = "db"
		behind, _, err := f.Behind(t.Context(), nil)
		require.NoError(t, err)
		require.Len(t, behind, 1, want)
		assert.Equal(t, want, behind[0].String())
	}
	behind, _, err := TableFacts{Engine: "Buffer", EngineFull: "Buffer('', '', 1, 10, 100, 1, 100, 1, 100)"}.Behind(t.Context(), nil)
	require.NoError(t, err)
	assert.Empty(t, behind)
}
