package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	le "github.com/tablelock/tablelock/lockengine"
)

func TestARequestLocksTheTablesBehindItsOwn(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"base", "other", "`odd.name`", "part_1", "part_2", "fed"} {
		r.table(name, 0)
	}
	for _, sql := range []string{
		"CREATE TABLE bare ENGINE = Alias(base) SETTINGS allow_experimental_alias_table_engine = 1",
		"CREATE TABLE dotted ENGINE = Alias(" + r.Database + ".base) SETTINGS allow_experimental_alias_table_engine = 1",
		"CREATE TABLE split ENGINE = Alias('" + r.Database + "', 'odd.name') SETTINGS allow_experimental_alias_table_engine = 1",
		"CREATE TABLE merged AS base ENGINE = Merge(currentDatabase(), '^part_\\\\d$')",
		"CREATE TABLE matched AS base ENGINE = Merge(REGEXP('^" + r.Database + "$'), '^part_1')",
		"CREATE TABLE made AS merge('" + r.Database + "', '^part_2')",
		"CREATE VIEW plain AS SELECT b.k, 'FROM no.such' AS note FROM base AS b",
		"CREATE VIEW joined AS WITH c AS (SELECT k FROM plain) SELECT c.k FROM c, `odd.name` AS o WHERE c.k IN (SELECT k FROM merge('^part_1$'))",
		"CREATE VIEW aliased AS SELECT k FROM bare WHERE (k, source, v) IN other",
		"CREATE VIEW parameters AS SELECT * FROM other WHERE k = {k:UInt64}",
		"CREATE MATERIALIZED VIEW feeds TO fed AS SELECT * FROM other",
	} {
		require.NoError(t, r.client.ClickHouse().Exec(t.Context(), sql), sql)
	}
	r.Exec(t, "CREATE TABLE rebuilt AS base")
	r.Exec(t, "CREATE VIEW dangling AS SELECT * FROM rebuilt")
	r.Exec(t, "DROP TABLE rebuilt")
	for _, c := range []struct {
		request le.Request
		want    string
	}{
		{le.Fact("bare"), "X bare, X base"},
		{le.Dimension("dotted", "CRM"), "X base[CRM], X dotted[CRM]"},
		{le.SchemaChange("split"), "X `odd.name`, X split"},
		{le.Optimize("bare"), "S bare, S base"},
		{le.Optimize("feeds"), "S fed, S feeds"},
		{le.Read("merged"), "S merged, S part_1, S part_2"},
		{le.Read("matched"), "S matched, S part_1"},
		{le.Read("made"), "S made, S part_2"},
		{le.ReadSource("plain", "CRM"), "S base[CRM], S the history of base[CRM], S plain[CRM], S the history of plain[CRM]"},
		{le.Read("joined"), "S `odd.name`, S base, S joined, S part_1, S plain"},
		{le.Read("aliased"), "S aliased, S bare, S base, S other"},
		{le.Read("parameters"), "S other, S parameters"},
		{le.Read("dangling"), "S dangling, S rebuilt"},
		{le.SchemaChange("plain"), "X plain"},
		{le.SchemaChange("plain").And(le.Read("plain")), "S base, X plain"},
		{le.Read("plain").WithoutViews(), "S plain"},
	} {
		resources, err := r.client.Resolve(t.Context(), c.request)
		require.NoError(t, err)
		var got []string
		for _, resource := range resources {
			got = append(got, string(resource.Mode)+" "+strings.NewReplacer(r.Database+".", "", " [", "[").Replace(resource.String()))
		}
		assert.ElementsMatch(t, strings.Split(c.want, ", "), got, "%v", c.request.Locks)
	}

	r.hold("load", le.Fact("base"))
	for _, request := range []le.Request{le.Read("joined"), le.Fact("bare")} {
		assert.Contains(t, r.start("beside", request).waits(le.HeldByStep).Message, r.Database+".base")
	}
}
