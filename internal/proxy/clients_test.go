package proxy_test

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/proxy/relay/relaytest"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// incidental are the addresses and ids that differ between any two runs.
var incidental = regexp.MustCompile(`127\.0\.0\.1:\d+|conn_id=\d+|\(\w{8}(-\w{4}){3}-\w{12}\)`)

// hint names another test's table, if one has a like name at that moment.
var hint = regexp.MustCompile(`\. Maybe you meant [^?]+\?`)

// Each client does the same work directly and through the proxy, and writes down all that it sees.
func TestClientsGetTheSameAnswersAsDirectly(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, withProxy())
	node := teststack.NPM(t, "clickhouse-client", "@clickhouse/client@1.23.1")
	python := teststack.CondaEnv(t, "clickhouse-connect", "python=3.13", "clickhouse-connect=0.15.1") + "/bin/python"
	for name, client := range map[string]struct {
		work func(*testing.T, route) string
		// shows is in the transcript only if the work was done.
		shows string
	}{
		"plain HTTP":           {plainHTTP, "Code: 57."},
		"database/sql":         {databaseSQL, "code: 57,"},
		"clickhouse-go native": {batches(route.native), "rows 60002"},
		"clickhouse-go HTTP":   {batches(route.overHTTP), "rows 60002"},
		"goose native":         {migrations(route.native), "version 1"},
		"goose HTTP":           {migrations(route.overHTTP), "version 1"},
		"curl":                 {program(route.bare, "", "sh", "testdata/curl.sh"), "304\n => 200"},
		"clickhouse-driver":    {program(route.native, "", "/usr/bin/python3", "testdata/native_driver.py"), "[(5, 304)]"},
		"clickhouse-connect":   {program(route.overHTTP, "", python, "testdata/connect.py"), "[(5, 304)]"},
		"@clickhouse/client":   {program(route.overHTTP, "NODE_PATH="+node+"/node_modules", "node", "testdata/client.js"), "[[5,304]]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			transcript := func(r route) string {
				return incidental.ReplaceAllString(strings.ReplaceAll(hint.ReplaceAllString(client.work(t, r), ""), r.database, "DATABASE"), "…")
			}
			direct := transcript(newRoute(t, "", ""))
			require.Contains(t, direct, client.shows)
			want, got := strings.Split(direct, "\n"), strings.Split(transcript(through(t, s)), "\n")
			for i := range min(len(want), len(got)) {
				assert.Equal(t, want[i], got[i], "line %d", i+1)
			}
			assert.Len(t, got, len(want))
		})
	}
}

func typeQueries() (all []string) {
	for _, value := range relaytest.Values() {
		all = append(all, "SELECT "+value+" AS v FROM numbers(4)")
	}
	return all
}

// allStatements are meant for one session, in order.
func allStatements(t *testing.T) []string {
	script, err := os.ReadFile("testdata/statements.sql")
	require.NoError(t, err)
	return append(typeQueries(), strings.Split(strings.TrimSpace(string(script)), "\n")...)
}

func brief(text string) string {
	if len(text) > 2000 {
		return fmt.Sprintf("%d bytes, %x", len(text), sha256.Sum256([]byte(text)))
	}
	return text
}

func plainHTTP(t *testing.T, r route) string {
	var out strings.Builder
	session := r.bare() + "&session_id=" + newID()
	for _, statement := range allStatements(t) {
		got := post(session, statement)
		if tag := got.header.Get("X-ClickHouse-Exception-Tag"); tag != "" {
			got.body = strings.ReplaceAll(got.body, tag, "TAG")
		}
		// How many rows come before an error is up to chance.
		if _, exception, ok := strings.Cut(got.body, "__exception__"); ok {
			got.body = exception
		}
		for _, own := range []string{"Connection", "Keep-Alive", "Content-Length", "X-Tablelock-Proxy"} {
			got.header.Del(own)
		}
		fmt.Fprintf(&out, "%s => %d %v %s %s %q %v\n", statement, got.status, slices.Sorted(maps.Keys(got.header)),
			got.header.Get("Content-Type"), got.header.Get("X-ClickHouse-Exception-Code"), brief(got.body), got.err)
	}
	return out.String()
}

func options(t *testing.T, address string) *ch.Options {
	opts, err := ch.ParseDSN(address)
	require.NoError(t, err)
	return opts
}

func openDB(t *testing.T, address string) *sql.DB {
	db := ch.OpenDB(options(t, address))
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func databaseSQL(t *testing.T, r route) string {
	var out strings.Builder
	db := openDB(t, r.native()+"?compress=lz4")
	db.SetMaxOpenConns(1)
	for _, statement := range allStatements(t) {
		text, err := rowsOf(t.Context(), db, statement)
		fmt.Fprintf(&out, "%s => %q %v\n", statement, brief(text), err)
	}
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	insert, err := tx.PrepareContext(t.Context(), "INSERT INTO "+r.database+".t")
	require.NoError(t, err)
	defer insert.Close()
	_, err = insert.ExecContext(t.Context(), uint64(1), "prepared")
	fmt.Fprintln(&out, err, tx.Commit())
	text, err := rowsOf(t.Context(), db, "SELECT * FROM "+r.database+".t")
	return out.String() + fmt.Sprintln(text, err)
}

func rowsOf(ctx context.Context, db *sql.DB, statement string) (string, error) {
	if first, _, _ := strings.Cut(statement, " "); !slices.Contains([]string{"SELECT", "(SELECT", "WITH", "SHOW", "DESCRIBE", "EXISTS", "EXPLAIN", "CHECK"}, first) {
		_, err := db.ExecContext(ctx, statement)
		return "", err
	}
	rows, err := db.QueryContext(ctx, statement)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	var out strings.Builder
	for more := true; more; more = rows.NextResultSet() {
		columns, _ := rows.Columns()
		for rows.Next() {
			row := make([]any, len(columns))
			for i := range row {
				row[i] = new(any)
			}
			if err := rows.Scan(row...); err != nil {
				return out.String(), err
			}
			for _, cell := range row {
				// JSON follows pointers, where fmt would print their addresses.
				value := reflect.ValueOf(cell).Elem().Interface()
				text, _ := json.Marshal(value)
				fmt.Fprintf(&out, "%T %s, ", value, text)
			}
		}
	}
	if err := rows.Err(); err != nil {
		return fmt.Sprint("rows before the error: ", out.Len() > 0), err
	}
	return out.String(), nil
}

func batches(address func(route) string) func(*testing.T, route) string {
	return func(t *testing.T, r route) string {
		var out strings.Builder
		var conn driver.Conn
		for _, method := range []ch.CompressionMethod{ch.CompressionNone, ch.CompressionZSTD, ch.CompressionLZ4} {
			opts := options(t, address(r))
			opts.Compression, opts.MaxCompressionBuffer = &ch.Compression{Method: method}, 100_000
			var err error
			conn, err = ch.Open(opts)
			require.NoError(t, err)
			defer conn.Close()
			batch, err := conn.PrepareBatch(t.Context(), "INSERT INTO t")
			require.NoError(t, err)
			for n := range uint64(20_000) {
				if require.NoError(t, batch.Append(n, strings.Repeat("x", int(n%200)))); n == 5000 {
					require.NoError(t, batch.Flush())
				}
			}
			fmt.Fprintln(&out, method, batch.Send(), conn.Ping(t.Context()))
		}
		abandoned, err := conn.PrepareBatch(t.Context(), "INSERT INTO t")
		require.NoError(t, err)
		fmt.Fprintln(&out, abandoned.Append(uint64(1), "abandoned"), abandoned.Abort())

		wanted, err := ext.NewTable("wanted", ext.Column("n", "UInt64"))
		require.NoError(t, err)
		fmt.Fprintln(&out, wanted.Append(uint64(1)), wanted.Append(uint64(2)))
		with := ch.Context(t.Context(), ch.WithExternalTable(wanted), ch.WithParameters(ch.Parameters{"into": "t"}))
		fmt.Fprintln(&out, conn.Exec(with, "INSERT INTO {into:Identifier} SELECT n, 'external' FROM wanted"))

		for _, stop := range []string{"kill", "cancel"} {
			fmt.Fprintln(&out, stop, stopped(t, r, conn, stop))
		}
		var rows, sum uint64
		err = conn.QueryRow(t.Context(), "SELECT count(), sum(cityHash64(*)) FROM t").Scan(&rows, &sum)
		return out.String() + fmt.Sprintln("rows", rows, sum, err)
	}
}

// stopped returns the error of an endless query, once ClickHouse no longer runs it.
func stopped(t *testing.T, r route, conn driver.Conn, how string) string {
	id := newID()
	ctx, cancel := context.WithCancel(ch.Context(t.Context(), ch.WithQueryID(id), ch.WithSettings(ch.Settings{
		"max_block_size": 1, "readonly": 2, "cancel_http_readonly_queries_on_client_close": 1,
	})))
	defer cancel()
	ended := relaytest.Later(func() error { return conn.Exec(ctx, "SELECT sum(sleep(0.01)) FROM system.numbers") })
	running := func() bool {
		return post(r.bare(), "SELECT count() FROM system.processes WHERE query_id = '"+id+"'").body == "1\n"
	}
	teststack.Eventually(t, "the query runs", running)
	if how == "kill" {
		require.NoError(t, conn.Exec(t.Context(), "KILL QUERY WHERE query_id = ?", id))
	} else {
		cancel()
	}
	text := fmt.Sprint(relaytest.Receive(t, ended))
	teststack.Eventually(t, "the query ends", func() bool { return !running() })
	return regexp.MustCompile(`[Cc]ode: 394|context canceled`).FindString(text)
}

func migrations(address func(route) string) func(*testing.T, route) string {
	return func(t *testing.T, r route) string {
		provider, err := goose.NewProvider(goose.DialectClickHouse, openDB(t, address(r)), fstest.MapFS{
			"1_fill.sql":  {Data: []byte("-- +goose Up\nINSERT INTO t SELECT number, 'goose' FROM numbers(3);\n")},
			"2_widen.sql": {Data: []byte("-- +goose Up\nALTER TABLE t ADD COLUMN more UInt8;\n-- +goose Down\nALTER TABLE t DROP COLUMN more;\n")},
		})
		require.NoError(t, err)
		_, err = provider.Up(t.Context())
		require.NoError(t, err)
		widened := post(r.bare(), "SELECT * FROM t ORDER BY n").body
		_, err = provider.Down(t.Context())
		require.NoError(t, err)
		version, err := provider.GetDBVersion(t.Context())
		return fmt.Sprintln(widened, post(r.bare(), "SELECT * FROM t ORDER BY n").body, "version", version, err)
	}
}

// program gives a command the address, a fresh id, and a query for each type.
func program(address func(route) string, variable string, command ...string) func(*testing.T, route) string {
	return func(t *testing.T, r route) string {
		ctx, cancel := context.WithTimeout(t.Context(), teststack.Timeout)
		defer cancel()
		cmd := exec.CommandContext(ctx, command[0], slices.Concat(command[1:], []string{address(r), newID()})...)
		cmd.Env = append(os.Environ(), "no_proxy=*", variable)
		cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Join(typeQueries(), "\n")), t.Output()
		out, err := cmd.Output()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
}
