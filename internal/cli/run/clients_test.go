package run_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/test/kit/teststack"
)

// Each script uses its client's sessions, query ids, compression and several
// connections, and ignores TERM, so that it lives to try a late write.
func TestRealClientsWorkUntilATakeover(t *testing.T) {
	t.Parallel()
	node := teststack.NPM(t, "clickhouse-client", "@clickhouse/client@1.23.1")
	python := teststack.CondaEnv(t, "clickhouse-connect", "python=3.13", "clickhouse-connect=0.15.1")
	shared := benchOn(t, teststack.New(t), quickTakeover()).with("NODE_PATH=" + node + "/node_modules")
	for table, client := range map[string][]string{
		"curl":   {"sh", "testdata/client.sh"},
		"node":   {"node", "testdata/client.js"},
		"python": {python + "/bin/python", "testdata/client.py"},
	} {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			b := shared.in(t)
			b.Env.Exec(t, "CREATE TABLE "+table+" AS t")
			p := b.start("--kill-after 90s --table "+table, append(client, table)...).printed("ready")
			assert.EqualValues(t, 400, b.Env.Count(t, "SELECT count() FROM "+table))

			p.signal(syscall.SIGSTOP)
			b.hold("--table " + table)
			p.proceed().signal(syscall.SIGCONT).exits(79)
			assert.Contains(t, p.stdout(), "tablelock: lease_lost")
			assert.Contains(t, p.stdout(), "ACCESS_DENIED")
			assert.EqualValues(t, 400, b.Env.Count(t, "SELECT count() FROM "+table))
		})
	}
}
