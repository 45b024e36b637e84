package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/lockengine"
)

func load(t *testing.T, text string) (config.Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("tablelock.yaml", []byte(text), 0o600))
	return config.Load("tablelock.yaml")
}

func mustLoad(t *testing.T, text string) config.Config {
	t.Helper()
	cfg, err := load(t, text)
	require.NoError(t, err)
	return cfg
}

func TestEveryKeyIsRead(t *testing.T) {
	got, err := config.Load("testdata/full.yaml")
	require.NoError(t, err)
	dir, err := filepath.Abs("testdata")
	require.NoError(t, err)
	assert.Equal(t, config.Config{
		Listen: "0.0.0.0:8443", PublicURL: "https://locks.example.com", TemporalUIURL: "https://temporal.example.com",
		TLS:   config.TLS{CertFile: dir + "/tls/cert.pem", KeyFile: "/etc/tls/key.pem"},
		Areas: config.Areas{Lake: []string{"lake.*"}, Warehouse: []string{"dwh.*"}, Writeback: []string{"dwh.wb_*", "dwh.größe"}},
		Workflows: []config.Workflow{
			{Name: "sales-nightly", Tables: []string{"dwh.customers", "dwh.fact_*"}, Alerts: []string{"https://hooks.example.com/etl"}},
		},
		Loads: []config.LoadJob{
			{Name: "customers-crm", Kind: "dimension", Table: "dwh.customers", Source: "CRM", SQLFile: dir + "/loads/customers.sql"},
			{Name: "orders-sync", Kind: "lake-sync", Table: "lake.orders", Temporal: config.Temporal{Workflow: "SyncOrders", TaskQueue: "etl"}},
			{
				Name: "customers-history", Kind: "history", Table: "dwh.customers", Source: "007",
				Transformation: "customers", HistoryTable: "dwh.customers_history", SQLFile: dir + "/loads/history.sql",
			},
		},
		ClickHouse: config.ClickHouse{Fence: "client", Cluster: "main", Writers: []string{"https://etl:secret@clickhouse.example.com"}},
		Proxy: config.Proxy{
			HTTP: ":8124", Native: "127.0.0.1:9001", TLS: config.TLS{CertFile: dir + "/tls/proxy.pem", KeyFile: "/etc/tls/proxy.key"},
			ClickHouseNative: "clickhouse:9440", Tables: []string{"dwh.*"}, MaxWait: 30 * time.Second, MaxConnections: 100, MaxWaiting: 50,
		},
		Timing: config.Timing{
			Heartbeat: time.Second, StaleAfter: 2 * time.Second, TakeoverAfter: 3 * time.Second, ChangeWait: 500 * time.Millisecond,
			OfferTTL: 90 * time.Minute, AbortWait: 6 * time.Second, LongWait: 7 * time.Minute, LongHeld: 24 * time.Hour,
		},
		Changes:         config.Changes{Allow: []string{"s3"}, PieceRows: 1000},
		OIDC:            config.OIDC{Issuer: "https://id.example.com", ClientID: "tablelock", ClientSecret: "secret", RedirectURL: "https://locks.example.com/back", AssumeVerified: true},
		Retention:       config.Retention{History: 30 * 24 * time.Hour, Audit: 48 * time.Hour},
		DefaultDatabase: "default",
	}, got)
}

func TestAFileThatSetsNothingIsTheDefault(t *testing.T) {
	for _, text := range []string{"", "# nothing\n", "---\n", "\ufeff", "timing:\nloads:\n", "{}\n---\n"} {
		assert.Equal(t, config.Default(), mustLoad(t, text), "%q", text)
	}
}

func TestSpellingsOfOneFile(t *testing.T) {
	want := config.Default()
	want.Timing.Heartbeat, want.Timing.AbortWait = time.Second, time.Second
	for _, text := range []string{
		"\ufefftiming:\r\n  heartbeat: 1s\r\n  abort_wait: 1s\r\n",
		`{"timing": {"heartbeat": "1s", "abort_wait": "1s"}}`,
		"---\ntiming: {heartbeat: &short 1s, abort_wait: *short}\n...\n",
		"timing: {abort_wait: 1s, <<: {heartbeat: 1s, abort_wait: 9s}}",
	} {
		assert.Equal(t, want, mustLoad(t, text), "%q", text)
	}
}

func TestABooleanMayHaveCapitals(t *testing.T) {
	const oidc = "public_url: https://locks.example.com\noidc: {issuer: https://id.example.com, client_id: c, client_secret: s, assume_verified: %s}"
	for text, want := range map[string]bool{"True": true, "TRUE": true, "False": false} {
		assert.Equal(t, want, mustLoad(t, fmt.Sprintf(oidc, text)).OIDC.AssumeVerified, text)
	}
}

func TestVariablesStayText(t *testing.T) {
	const awkward = "a: b\n# ${OTHER} }]\"'"
	t.Setenv("SECRET", awkward)
	t.Setenv("BEAT", "2s")
	cfg := mustLoad(t, "# ${UNSET}\nclickhouse:\n  cluster: x${SECRET}$${KEPT}$5\ntiming:\n  heartbeat: ${BEAT}\n")
	assert.Equal(t, "x"+awkward+"${KEPT}$5", cfg.ClickHouse.Cluster)
	assert.Equal(t, 2*time.Second, cfg.Timing.Heartbeat)
}

func TestVariablesNeedNoQuotesInsideBrackets(t *testing.T) {
	t.Setenv("WRITER", "http://etl@clickhouse.example.com")
	t.Setenv("NAME", "main")
	cfg := mustLoad(t, "clickhouse: {cluster: ${NAME}, writers: [${WRITER}, ${WRITER}/dwh]}")
	assert.Equal(t, "main", cfg.ClickHouse.Cluster)
	assert.Equal(t, []string{"http://etl@clickhouse.example.com", "http://etl@clickhouse.example.com/dwh"}, cfg.ClickHouse.Writers)
}

func TestFaultsNameTheirLine(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	const aLoad = "loads:\n  - name: a\n    table: t\n    sql_file: a.sql\n"
	for text, want := range map[string]string{
		"\ntimming: {}":                            `:2: unknown key "timming"; did you mean "timing"?`,
		"timing:\r\n  hartbeat: 1s":                `:2: unknown key "hartbeat"; did you mean "heartbeat"?`,
		"areas:\n  Lakes: []":                      `:2: unknown key "Lakes"; did you mean "lake"?`,
		"timing:\n  heartbeat: 10":                 `:2: timing.heartbeat: "10" is not a duration`,
		"timing:\n  heartbeat: ${SECRET}":          `:2: timing.heartbeat: "${SECRET}" is not a duration`,
		"timing:\n  offer_ttl: -1s":                `:2: timing.offer_ttl: must be longer than zero`,
		"timing:\n  heartbeat: 1m":                 `:2: timing.heartbeat: heartbeat (1m0s) must be shorter than stale_after (1m0s)`,
		"timing:\n\n  stale_after: 2m":             `:3: timing.stale_after: takeover_after (1m30s) must be at least stale_after (2m0s)`,
		"timing: {}\ntiming: {}":                   `:2: timing is already set on line 1`,
		"timing: 5":                                `:1: timing: expected 'key: value' pairs`,
		"just text":                                `:1: expected 'key: value' pairs`,
		"listen: [a]":                              `:1: listen: expected a single value`,
		"proxy: {native: 9001}":                    `:1: proxy.native: "9001" is not a host and port, such as :9001`,
		"proxy: {max_waiting: many}":               `:1: proxy.max_waiting: "many" is not a whole number`,
		"proxy: {max_connections: 0}":              `:1: proxy.max_connections: must be at least 1`,
		"proxy: {max_wait: 0s}":                    `:1: proxy.max_wait: must be longer than zero`,
		"proxy: {tls: {key_file: a}}":              `:1: proxy.tls: set both cert_file and key_file`,
		"listen: 8080":                             `:1: listen: "8080" is not a host and port`,
		"listen: ${NOT_SET_ANYWHERE}":              `:1: listen: the environment variable NOT_SET_ANYWHERE is not set`,
		"listen: ${A:-b}":                          `:1: listen: '${' must start a variable`,
		"areas:\n  lake: lake.x":                   `:2: areas.lake: expected a list`,
		"areas:\n  lake:\n    - a.b\n    - a.b.*":  `:4: areas.lake[1]: table name "a.b.*" is malformed`,
		"areas:\n lake: [a.*]\n writeback: [a.*]":  `:2: areas.lake[0]: "a.*" is also in the area writeback`,
		"areas:\n\tlake: []":                       `:2: not valid YAML: found character that cannot start any token (indent with spaces, not tabs`,
		"listen: a:1\n---\nlisten: b:1":            `:2: a second YAML document`,
		"timing: &t {<<: *t}":                      `:1: timing: too many values`,
		"tls:\n  cert_file: a":                     `:1: tls: set both cert_file and key_file`,
		"oidc:\n  issuer: https://id.example.com":  `:1: oidc.client_id: a value is required`,
		"oidc:\n  assume_verified: maybe":          `:2: oidc.assume_verified: "maybe" is neither true nor false`,
		"clickhouse:\n  fence: sesion":             `:2: clickhouse.fence: unknown fence "sesion"; did you mean "session"?`,
		"clickhouse:\n  writers: ['u:${SECRET}@']": `:2: clickhouse.writers[0]: expected an address`,
		"workflows:\n  - name: a\n  - name: a":     `:3: workflows[1].name: "a" is already used on line 2`,
		"workflows:\n  - tables: [t]":              `:2: workflows[0].name: the name is empty`,

		aLoad + "    kind: dimention":                         `:5: loads[0].kind: unknown kind "dimention"; did you mean "dimension"?`,
		aLoad + "    kind: dimension":                         `:2: loads[0]: a dimension lock on "t" needs a source`,
		aLoad + "    kind: fact\n    temporal: {workflow: W}": `:2: loads[0]: set either sql_file or temporal`,

		"loads:\n  - {name: a, kind: fact, table: t, temporal: {workflow: W}}": `:2: loads[0].temporal.task_queue: a value is required`,
		"loads:\n  - {name: a, kind: test, sql_file: a.sql}":                   `:2: loads[0].table: the table name is empty`,
	} {
		_, err := load(t, text)
		require.ErrorIs(t, err, lockengine.Invalid, "%q", text)
		assert.Contains(t, err.Error(), "tablelock.yaml"+want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	_, err := config.Load("absent.yaml")
	require.ErrorIs(t, err, lockengine.Invalid)
	assert.Contains(t, err.Error(), "absent.yaml")
}

func TestTheMostSpecificPatternDecides(t *testing.T) {
	cfg := mustLoad(t, strings.ReplaceAll(`
areas:
  lake: ["lake.*", "*.raw_*_v1", "dwh.'a*b'", "'x.y'.*", staging, "dwh.[a]?"]
  warehouse: ["lake.curated*"]
  writeback: ["lake.curated"]
`, "'", "`"))
	cfg.DefaultDatabase = "dwh"
	for table, want := range map[lockengine.Table]string{
		{Database: "lake", Name: "orders"}:     config.Lake,
		{Database: "lake", Name: "a/b.c"}:      config.Lake,
		{Database: "Lake", Name: "orders"}:     config.Warehouse,
		{Database: "lake.x", Name: "orders"}:   config.Warehouse,
		{Database: "lake", Name: "curated_a"}:  config.Warehouse,
		{Database: "lake", Name: "curated"}:    config.Writeback,
		{Database: "any", Name: "raw_a_v1"}:    config.Lake,
		{Database: "any", Name: "raw_v1"}:      config.Warehouse,
		{Database: "dwh", Name: "a*b"}:         config.Lake,
		{Database: "dwh", Name: "axb"}:         config.Warehouse,
		{Database: "dwh", Name: "[a]?"}:        config.Lake,
		{Database: "dwh", Name: "ab"}:          config.Warehouse,
		{Database: "x.y", Name: "t"}:           config.Lake,
		{Database: "dwh", Name: "staging"}:     config.Lake,
		{Database: "default", Name: "staging"}: config.Warehouse,
	} {
		assert.Equal(t, want, cfg.AreaOf(table.Database, table.Name), table)
	}
}

func TestSystemTablesAreInNoAreaUnlessTheirDatabaseIsNamed(t *testing.T) {
	cfg := mustLoad(t, `areas: {lake: ["*", "sys*.*", "*.query_log", "system.part*"]}`)
	for _, database := range []string{"system", "information_schema", "INFORMATION_SCHEMA"} {
		assert.Empty(t, cfg.AreaOf(database, "query_log"), database)
		assert.Empty(t, config.Default().AreaOf(database, "parts"), database)
	}
	assert.Equal(t, config.Lake, cfg.AreaOf("system", "parts"))
	assert.Equal(t, config.Lake, cfg.AreaOf("systems", "query_log"))
}

func TestOwningWorkflow(t *testing.T) {
	owner := func(cfg config.Config, database, name string) string {
		w, ok := cfg.WorkflowOf(database, name)
		assert.Equal(t, w.Name != "", ok)
		return w.Name
	}
	assert.Equal(t, "default", owner(config.Default(), "a", "b"))
	cfg := mustLoad(t, `workflows: [{name: all, tables: [dwh.*]}, {name: one, tables: ['"dwh"."t"']}, {name: late, tables: [dwh.t]}]`)
	assert.Equal(t, "one", owner(cfg, "dwh", "t"))
	assert.Equal(t, "all", owner(cfg, "dwh", "u"))
	assert.Empty(t, owner(cfg, "lake", "t"))
	assert.Equal(t, "all", owner(mustLoad(t, `workflows: [{name: all, tables: ["*"]}]`), "lake", "t"))
}
