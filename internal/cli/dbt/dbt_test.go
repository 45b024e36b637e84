package dbt

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/tablelock/tablelock/lockengine"
)

// testdata/record.py makes both files with real dbt-core.
const manifestPath, selectionsPath = "testdata/manifest.json", "testdata/selections.json"

func shop(t *testing.T) *Manifest {
	t.Helper()
	m, err := Load(manifestPath)
	require.NoError(t, err)
	return m
}

func TestSelectorsChooseWhatDbtListed(t *testing.T) {
	data, err := os.ReadFile(selectionsPath)
	require.NoError(t, err)
	var cases []struct {
		Select, Exclude string
		IDs             []string
	}
	require.NoError(t, json.Unmarshal(data, &cases))
	require.NotEmpty(t, cases)
	m := shop(t)
	for _, c := range cases {
		got, err := m.selected(strings.Fields(c.Select), strings.Fields(c.Exclude))
		if len(c.IDs) == 0 {
			assert.ErrorContains(t, err, "matches nothing", c.Select)
		} else if assert.NoError(t, err, c.Select) {
			assert.Equal(t, c.IDs, slices.Sorted(maps.Keys(got)), "--select %s --exclude %s", c.Select, c.Exclude)
		}
	}
}

func names(tables []lockengine.Table) string {
	var all []string
	for _, table := range tables {
		all = append(all, table.String())
	}
	return strings.Join(all, " ")
}

func TestTablesOfASelection(t *testing.T) {
	m := shop(t)
	for _, c := range []struct{ name, selector, written, working, read string }{
		{
			"a view among the parents is read through", "orders", "dwh.orders",
			"dwh.orders__dbt_backup dwh.orders__dbt_new_data dwh.orders__dbt_tmp", "dwh.`dim customers` dwh.stg_orders lake.shop_orders",
		},
		{
			"an ephemeral parent is no table", "customers", "dwh.`dim customers`",
			"dwh.`dim customers__dbt_backup` dwh.`dim customers__dbt_tmp`", "dwh.countries lake.customers",
		},
		{
			"a selected parent is written, not read", "countries customers", "dwh.countries dwh.`dim customers`",
			"dwh.`dim customers__dbt_backup` dwh.`dim customers__dbt_tmp`", "lake.customers",
		},
		{
			"a distributed model has a local table", "revenue", "dwh_finance.revenue dwh_finance.revenue_local",
			"dwh_finance.revenue__dbt_tmp dwh_finance.revenue_local__dbt_backup dwh_finance.revenue_local__dbt_tmp", "dwh.orders",
		},
		{
			"a materialized view fills its external target", "order_views", "dwh.order_views dwh.page_views",
			"dwh.order_views__dbt_backup dwh.order_views__dbt_tmp dwh.order_views_mv", "lake.shop_orders",
		},
		{
			"a snapshot", "customers_history", "history.customers_history",
			"history.customers_history__dbt_tmp history.customers_history__snapshot_upsert", "dwh.`dim customers`",
		},
		{"tests read, and may store failures", "resource_type:test", "dwh_dbt_test__audit.no_negative_orders", "", "dwh.orders"},
		{"a source is only read", "source:raw.clicks", "", "", "lake.clicks"},
		{"the lines that dbt ls prints", "shop.countries\nsource:shop.raw.clicks\n", "dwh.countries", "", "lake.clicks"},
	} {
		got, err := m.Tables([]string{c.selector}, nil)
		require.NoError(t, err, c.name)
		assert.Equal(t, []string{c.written, c.working, c.read}, []string{names(got.Written), names(got.Working), names(got.Read)}, c.name)
	}
}

func TestTablesAreNamedAsDbtClickHouseNamesThem(t *testing.T) {
	const source, model = `"resource_type": "source", "source_name": "crm", "identifier": "x", `, `"resource_type": "model", "alias": "x", "schema": "dwh", `
	for node, want := range map[string]string{
		source + `"schema": "crm", "database": "lake"`: "lake.x",
		source + `"schema": "crm", "database": ""`:     "crm.x",
		source + `"schema": "crm", "database": null`:   "crm.x",
		source + `"schema": "raw", "database": "lake"`: "raw.x",

		model + `"database": "lake", "config": {"materialized": "view"}`:                                                        "dwh.x dwh.x__dbt_backup dwh.x__dbt_tmp",
		model + `"config": {"materialized": "materialized_view"}, "raw_code": "--a:begin\n1\n--a:end\n-- b:begin\n2\n-- b:end"`: "dwh.x dwh.x__dbt_backup dwh.x__dbt_tmp dwh.x_a dwh.x_b",
	} {
		m, err := read(strings.NewReader(`{"nodes": {"x": {"name": "x", ` + node + `}}}`))
		require.NoError(t, err)
		got, err := m.Tables(nil, nil)
		require.NoError(t, err)
		assert.Equal(t, want, names(slices.Concat(got.Written, got.Working, got.Read)), node)
	}
}

func TestSelectorsThatCannotBeFollowedAreRefused(t *testing.T) {
	m := shop(t)
	for selector, want := range map[string]string{
		"state:modified+": `does not know the method "state"; let dbt list the nodes`,
		"orders ordres":   `"ordres" matches nothing`,
		"@orders+":        "both '@' before and '+' after",
		"orders,":         "an empty part",
		"tag:[":           "'[' is not closed",
		"stg_customers":   "no table to lock",
		"":                "no table to lock",
	} {
		_, err := m.Tables([]string{selector}, nil)
		require.ErrorIs(t, err, lockengine.Invalid, selector)
		assert.ErrorContains(t, err, want, selector)
	}
}

func TestAManifestSavedOnWindowsReadsTheSame(t *testing.T) {
	data, err := os.ReadFile(manifestPath)
	require.NoError(t, err)
	data, err = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(
		bytes.ReplaceAll(data, []byte("models/marts/"), []byte(`models\\marts\\`)))
	require.NoError(t, err)
	m, err := read(bytes.NewReader(data))
	require.NoError(t, err)
	got, err := m.Tables([]string{"models/marts/orders.sql"}, nil)
	require.NoError(t, err)
	assert.Equal(t, "dwh.orders", names(got.Written))
}

func TestAFileThatIsNoManifestIsRefused(t *testing.T) {
	for content, want := range map[string]string{
		``:              "unexpected end",
		`{"nodes": {]}`: "at byte 12",
		`{}`:            "it has no nodes",
		`{"metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/catalog/v1.json"}}`: "catalog",
		`{"nodes": {"a": {"depends_on": {"nodes": ["b"]}}}}`:                                     `"a" depends on "b"`,
	} {
		path := filepath.Join(t.TempDir(), "manifest.json")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := Load(path)
		require.ErrorIs(t, err, lockengine.Invalid, content)
		assert.ErrorContains(t, err, want, content)
	}
}
