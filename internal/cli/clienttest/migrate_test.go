package clienttest

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestChangesLandInTheCallersDatabase(t *testing.T) {
	f, other := setUp(t), teststack.NewClickHouse(t)
	caller := f
	caller.shell = f.with("CLICKHOUSE_URL=" + other.ClickHouseURL)
	file := f.write("1_init.sql", "-- migrate:up\nCREATE TABLE customers (id UInt64) ENGINE = Memory;\n-- migrate:down\nDROP TABLE customers;\n")
	const insert, skipped = "INSERT INTO customers (id) VALUES (1)", "lines 3 to 4, the rollback section after “-- migrate:down”"

	for _, verb := range []string{"migrate", "batch"} {
		shown := caller.run(0, "change", verb, "--dry-run", file)
		assert.Contains(t, shown, "X on "+other.Database+".customers")
		assert.Contains(t, shown, skipped)
	}
	assert.Contains(t, caller.run(0, "change", "migrate", file), skipped)
	caller.run(0, "change", "submit", "--sql", insert)
	caller.run(0, "change", "batch", f.write("insert.sql", insert))
	caller.run(0, "change", "upload", "customers", f.write("rows.csv", "id\n1\n"))
	f.run(0, "change", "submit", "--database", other.Database, "--sql", insert)
	f.with("CLICKHOUSE_URL=clickhouse://example.com:9000?database="+other.Database).run(0, "change", "submit", "--sql", insert)
	agent := caller.agent(f.AdminToken)
	for _, tool := range []string{"preview_change", "preview_batch", "preview_migration", "submit_change", "run_batch", "run_migration"} {
		assert.Contains(t, agent.call(tool, `{"sql": "`+insert+`"}`, false), other.Database+".customers", tool)
	}
	assert.EqualValues(t, 8, other.Count(t, "SELECT count() FROM customers"))
	assert.Len(t, asJSON[rest.ChangeList](caller.shell, 0, "change", "list", "--table", "customers").Changes, 9)
	assert.Zero(t, f.Env.Count(t, "SELECT count() FROM customers"))

	caller.run(0, "change", "submit", "--database", f.Env.Database, "--sql", insert)
	f.with("CLICKHOUSE_URL=http://example.com:8123/").run(0, "change", "submit", "--sql", insert)
	agent.call("submit_change", `{"database": "`+f.Env.Database+`", "sql": "`+insert+`"}`, false)
	assert.EqualValues(t, 3, f.Env.Count(t, "SELECT count() FROM customers"))

	f.run(2, "change", "submit", "--database", "", "--sql", insert)
	f.run(1, "change", "batch", "--dry-run", f.write("refused.sql", "SELECT 1"))
	assert.Contains(t, f.start("change", "migrate", f.dir).exits(2).stderr.String(), "docs/guides/recipes.md")
}

func TestTextThatIsNotUTF8IsRefusedAndNeverReplaced(t *testing.T) {
	f := setUp(t)
	const latin1 = "Zo\xeb"
	for field, args := range map[string][]string{
		"job":            {"run", "--table", "customers", "--job", latin1, "--", "/bin/sh", "-c", ":"},
		"step":           {"run", "--table", "customers", "--step", latin1, "--", "/bin/sh", "-c", ":"},
		"transformation": {"run", "--table", "customers", "--transformation", latin1, "--", "/bin/sh", "-c", ":"},
		"sql":            {"change", "submit", "--sql", "INSERT INTO customers VALUES (1, '" + latin1 + "')"},
		"source":         {"change", "set-source", "crm", latin1},
		"email":          {"user", "add", latin1 + "@example.com"},
		"name":           {"token", "create", f.Admin.Email, "--name", latin1},
		"reason":         {"abort", "some-lease", "--reason", latin1},
	} {
		assert.Contains(t, f.start(args...).exits(2).stderr.String(), "the "+field+" is not UTF-8")
	}
	f.run(0, "run", "--table", "customers", "--job", "Zoë \uFFFD \\ufffd", "--", "/bin/sh", "-c", ":")
}
