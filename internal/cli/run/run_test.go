package run_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestTheCommandKeepsItsInputOutputAndStatus(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.sh("--table t", `read line; echo "out $line"; echo err >&2; exit 3`).proceed().exits(3)
	assert.Equal(t, "out go\n", p.stdout())
	assert.Equal(t, "err\n", p.stderr())
	b.sh("--table t", `kill -USR1 $$`).exits(128 + int(syscall.SIGUSR1))

	script := filepath.Join(t.TempDir(), "no-first-line")
	require.NoError(t, os.WriteFile(script, []byte(`echo "$1"`), 0o700))
	assert.Equal(t, "a b\n", b.start("--table t", script, "a b").exits(0).stdout())
}

func TestACommandThatCannotRunFailsWithoutWaiting(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	holder := b.hold("--table t")
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/plain", nil, 0o600))
	require.NoError(t, os.WriteFile(dir+"/orphan", []byte("#!/no/such/interpreter\n"), 0o700))
	b.start("--table t", "no-such-command").exits(127).said(`cannot run "no-such-command"`)
	b.start("--table t", dir+"/absent").exits(127)
	b.start("--table t", dir+"/plain").exits(126).said("permission denied")
	b.start("--table t", dir).exits(126)

	holder.proceed().exits(0)
	b.start("--table t", dir+"/orphan").exits(127)
	b.start("--table t", "true").exits(0)
}

func TestStatementsThroughTheGatewayCarryTheLeasesTag(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const script = `env | grep ^TABLELOCK_; sql "INSERT INTO t VALUES (1)"; echo "id=$(sql 'SELECT queryID()')"`
	first := b.sh("--table t --job nightly --step load", script).exits(0)
	lease := first.lease()
	assert.Equal(t, []string{"nightly", "load", "session", "succeeded"}, []string{lease.Job, lease.Step, string(lease.Fence), lease.Outcome})
	assert.Equal(t, lease.Tag, first.value("TABLELOCK_TAG"))
	assert.True(t, strings.HasPrefix(first.value("id"), lease.Tag), first.value("id"))
	v := func(name string) string { return first.value("TABLELOCK_CLICKHOUSE_" + name) }
	assert.Equal(t, "http://"+v("USER")+":"+v("PASSWORD")+"@"+v("HOST")+":"+v("PORT"), v("URL"))
	assert.Equal(t, b.Env.Database, v("DATABASE"))

	second := b.sh("--table t --table a", script).exits(0)
	assert.Greater(t, second.number("TABLELOCK_FENCING_TOKEN"), first.number("TABLELOCK_FENCING_TOKEN"))
	assert.NotEqual(t, v("PASSWORD"), second.value("TABLELOCK_CLICKHOUSE_PASSWORD"))
	assert.Equal(t, 2, b.rows())
}

func TestTheCallersOwnAccountDecidesWhatTheCommandMayDo(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const insert = `env | grep ^TABLELOCK_; sql "INSERT INTO t VALUES (1)"`
	writer := b.with("CLICKHOUSE_URL="+b.Env.ClickHouseURLAs(t, teststack.Writer)).sh("--table t", insert).exits(0)
	assert.Equal(t, rest.FenceClient, writer.lease().Fence)
	b.with("CLICKHOUSE_URL="+b.Env.ClickHouseURLAs(t, teststack.Reader)).sh("--table t", insert).exits(22).printed("Not enough privileges")
	assert.Equal(t, 1, b.rows())

	wrong := strings.Replace(b.Env.ClickHouseURLAs(t, teststack.Writer), "test-password", "wrong-secret", 1)
	refused := b.with("CLICKHOUSE_URL="+wrong).sh("--table t", "echo ran").exits(1).said("ClickHouse refused")
	assert.NotContains(t, refused.stderr(), "wrong-secret")
	assert.Empty(t, refused.stdout())

	b.with("TABLELOCK_TOKEN="+b.Token(t, "viewer@example.com", access.LocksView)).sh("--table t", "true").exits(77)
}

func TestWithoutClickHouseThereIsNoGateway(t *testing.T) {
	t.Parallel()
	p := newBench(t).with("CLICKHOUSE_URL=").hold("--table t").said("no gateway")
	assert.NotContains(t, p.stdout(), "TABLELOCK_CLICKHOUSE_")
	assert.Equal(t, rest.FenceClient, p.lease().Fence)
	assert.Positive(t, p.number("TABLELOCK_FENCING_TOKEN"))
	p.proceed().exits(0)
}

func TestAWaiterSaysWhyAsThatChanges(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	first := b.hold("--table t --job first-job")
	second := b.sh("--table t --job second-job", "echo ready; read line").said("first-job")
	third := b.sh("--table t", "echo ran").said("waiting: ")
	first.proceed().exits(0)
	second.printed("ready")
	assert.Empty(t, third.said("second-job").stdout())
	second.proceed().exits(0)
	assert.Equal(t, "ran\n", third.exits(0).said("got the lock").stdout())
}

func TestGivingUpIsBusy(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.hold("--kind dimension --table t --source CRM --job nightly")
	b.hold("--kind test --transformation orders")
	for _, flags := range []string{
		"--table t -n", "--table t -w 300ms", "--lock read:t:CRM -w 0.3", "--table other --job nightly --unique", "--kind test --transformation orders",
	} {
		assert.Empty(t, b.sh(flags, "echo ran").exits(75).stdout(), flags)
	}
	b.sh("--lock dimension:t:ERP -n", "true").exits(0)

	var problem struct {
		Code, Table string
		Reason      struct{ Code string }
	}
	require.NoError(t, json.Unmarshal([]byte(b.sh("--table t -n --json", "true").exits(75).stdout()), &problem))
	assert.Equal(t, []string{"busy", b.Env.Database + ".t", "held_by_step"}, []string{problem.Code, problem.Table, problem.Reason.Code})
}

func TestAnInterruptedWaiterLeavesTheLine(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.hold("--table t")
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		waiter := b.sh("--table t", "echo ran").said("waiting: ").signal(sig).exits(128 + int(sig))
		assert.Empty(t, waiter.stdout())
		assert.Empty(t, b.locks().Waiters)
	}
}

func TestSignalsReachTheCommand(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.sh("--table t", `trap 'echo usr1' USR1; trap 'exit 5' TERM; sleep 600 & echo child=$!
		echo TABLELOCK_LEASE=$TABLELOCK_LEASE; while :; do wait; done`).printed("TABLELOCK_LEASE=")
	p.signal(syscall.SIGUSR1).printed("usr1")
	assert.NotEmpty(t, strings.Trim(stateOf(p.number("child")), "Z"), "USR1 is for the command alone")
	p.signal(syscall.SIGTERM).exits(5)
	awaitEnd(t, p.number("child"))
	assert.Equal(t, "cancelled", p.lease().Outcome)
}

// slowInsert writes one row every 0.1 s, and goes on when its client has gone.
func slowInsert(rows int) string {
	return fmt.Sprintf(`sql "INSERT INTO t SELECT number FROM numbers(%d) WHERE NOT sleepEachRow(0.1) SETTINGS max_block_size = 1"`, rows)
}

func TestWhatASuccessfulCommandLeavesRunningIsWaitedFor(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.Env.Exec(t, "INSERT INTO t VALUES (1)")
	b.Env.Exec(t, "SYSTEM STOP MERGES "+b.Env.Database+".t")
	p := b.sh("--table t", `sql "ALTER TABLE t DELETE WHERE 1"`).said("still releasing: ")
	assert.True(t, p.running())
	b.Env.Exec(t, "SYSTEM START MERGES "+b.Env.Database+".t")
	p.exits(0)
	assert.Zero(t, b.rows())

	p = b.sh("--table t", slowInsert(30)+" & read line")
	teststack.Eventually(t, "the insert has begun", func() bool { return b.statements("INSERT") > 0 || b.rows() > 0 })
	p.proceed().exits(0)
	assert.Equal(t, 30, b.rows())

	b.Env.Exec(t, "SYSTEM STOP MERGES "+b.Env.Database+".t")
	b.sh("--table t --release-wait 2s", `sql "ALTER TABLE t DELETE WHERE 1"`).exits(0).said("still releasing: ")
	b.sh("--table t -n", "true").exits(75)
}

func TestWhatAFailedCommandLeavesRunningIsKilled(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.sh("--table t", "echo TABLELOCK_LEASE=$TABLELOCK_LEASE; sleep 600 & echo child=$!; "+slowInsert(100000)+" & read line; exit 4")
	teststack.Eventually(t, "the insert runs", func() bool { return b.statements("INSERT") > 0 })
	p.proceed().exits(4)
	b.sh("--table t", "true").exits(0)
	assert.Zero(t, b.statements("INSERT"))
	awaitEnd(t, p.number("child"))
	assert.Equal(t, "failed", p.lease().Outcome)
}

func TestARunInsideARunIsNested(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	outer := b.sh("--table t --job nightly", `echo outer=$TABLELOCK_LEASE; read line
		CLICKHOUSE_URL=$TABLELOCK_CLICKHOUSE_URL tablelock run --table t -- sh -c '
			echo TABLELOCK_LEASE=$TABLELOCK_LEASE; echo id=$(curl -sS "$TABLELOCK_CLICKHOUSE_URL" -d "SELECT queryID()")'`).printed("outer=")
	outsider := b.sh("--table t", "true").said("waiting: ")
	inner := outer.proceed().exits(0).lease()
	assert.Equal(t, outer.value("outer"), inner.Parent)
	assert.Equal(t, "nightly", inner.Job)
	assert.True(t, strings.HasPrefix(outer.value("id"), inner.Tag), outer.value("id"))
	outsider.exits(0)

	late := b.with("TABLELOCK_LEASE="+inner.Parent).sh("--table t", "echo ran").exits(79).said("cannot nest in the lease in TABLELOCK_LEASE")
	assert.Empty(t, late.stdout())
}

func TestNestedRunsThatWaitForEachOtherAreADeadlock(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	first := b.sh("--table a", "echo ready; read line; tablelock run --table b -- true").printed("ready")
	second := b.sh("--table b", "echo ready; read line; tablelock run --table a -- true").printed("ready")
	first.proceed().said("waiting: ")
	second.proceed().exits(76)
	first.exits(0)
}
