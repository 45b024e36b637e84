package run_test

import (
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// stubborn notes a TERM and carries on, as does the child that it starts.
const stubborn = `echo TABLELOCK_LEASE=$TABLELOCK_LEASE; echo url=$TABLELOCK_CLICKHOUSE_URL; trap '' TERM; sleep 600 & echo child=$!
	trap 'echo term' TERM; echo self=$$; while :; do wait; done`

func TestAnAbortStopsTheWholeGroup(t *testing.T) {
	t.Parallel()
	// No renewal is due within the test's patience, so only the watch can bring the news.
	cfg := servertest.Config()
	cfg.Timing.Heartbeat, cfg.Timing.StaleAfter, cfg.Timing.TakeoverAfter = 5*time.Minute, time.Hour, 2*time.Hour
	b := benchOn(t, teststack.New(t), cfg)
	for _, flags := range []string{"--table t --kill-after 3s", "--table t --kill-after 3s --no-gateway"} {
		p := b.sh(flags, stubborn).printed("self=")
		b.abort(p.value("TABLELOCK_LEASE"), "wrong day")
		assert.Empty(t, strings.Trim(stateOf(p.number("self")), "Z"), "the lock passed on while its command lived")
		p.exits(79).printed("term").said("wrong day").said(servertest.AdminEmail)
		awaitEnd(t, p.number("child"))
	}
}

func TestACommandThatFailsBecauseItWasAbortedExits79(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.sh("--table t", "echo TABLELOCK_LEASE=$TABLELOCK_LEASE; trap '' TERM; "+slowInsert(100000))
	teststack.Eventually(t, "the insert runs", func() bool { return b.statements("INSERT") > 0 })
	b.abort(p.value("TABLELOCK_LEASE"), "")
	p.exits(79)
	assert.Zero(t, b.statements("INSERT"))
}

func TestAbortingARunStopsTheRunInsideIt(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.sh("--table t --no-gateway", `echo outer=$TABLELOCK_LEASE; tablelock run --table other -- sh -c 'echo inner=$$; exec sleep 600'`).printed("inner=")
	b.abort(p.value("outer"), "")
	p.exits(79)
	awaitEnd(t, p.number("inner"))
	assert.Empty(t, b.locks().Holders)
}

func TestASignalWhileTheCommandStopsDoesNotKeepTheLock(t *testing.T) {
	t.Parallel()
	cfg := servertest.Config()
	cfg.Timing.StaleAfter, cfg.Timing.TakeoverAfter = time.Hour, 2*time.Hour
	b := benchOn(t, teststack.New(t), cfg)
	p := b.sh("--table t", `trap 'kill $PPID; exit' TERM; echo lease=$TABLELOCK_LEASE; sleep 600 & wait`).printed("lease=")
	b.abort(p.value("lease"), "")
	p.exits(79)
	assert.Empty(t, b.locks().Holders)
}

func TestKillingTheWrapperEndsItsCommand(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.sh("--table t --kill-after 2s", stubborn).printed("self=")
	require.NoError(t, syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL))
	p.exits(-1)
	resp, err := http.Post(p.value("url"), "", strings.NewReader("INSERT INTO t VALUES (1)"))
	if err == nil {
		defer resp.Body.Close() // Another test has taken the port.
	}
	awaitEnd(t, p.number("self"))
	awaitEnd(t, p.number("child"))
	assert.Contains(t, p.stdout(), "term")
	assert.Zero(t, b.rows())
}

func TestAFrozenWaiterNeverRunsItsCommand(t *testing.T) {
	t.Parallel()
	b := benchOn(t, teststack.New(t), quickTakeover())
	holder := b.hold("--table t")
	frozen := b.sh("--table t", "echo ran").said("waiting: ").signal(syscall.SIGSTOP)
	holder.proceed().exits(0)
	b.hold("--table t")
	assert.Empty(t, frozen.signal(syscall.SIGCONT).exits(79).stdout())
}

func TestAHolderThatCannotRenewStopsItself(t *testing.T) {
	t.Parallel()
	b := benchOn(t, teststack.New(t), quickTakeover())
	p := b.sh("--table t", "echo ran; sleep 600").printed("ran")
	require.NoError(t, b.Close())
	assert.Equal(t, "ran\n", p.exits(79).said("could not be renewed").stdout())
}

func TestARevokedTokenLosesTheLease(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.hold("--table t")
	_, err := b.client.RevokeTokenWithResponse(t.Context(), b.Admin.TokenID)
	require.NoError(t, err)
	p.exits(79).said("the lease was lost")
}

func TestAServerThatIsNotThereIsAnError(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	require.NoError(t, b.Close())
	assert.Empty(t, b.sh("--table t", "echo ran").exits(1).said("cannot reach the tablelock server").stdout())
}

// survives checks that a holder and its line come through an outage unchanged.
func survives(t *testing.T, b *bench, begin, end func()) {
	t.Helper()
	holder := b.sh("--table t", `echo ready; read line; sql "INSERT INTO t VALUES (1)"`).printed("ready")
	var waiters []*process
	for range 3 {
		waiters = append(waiters, b.sh("--table t", `sql "SELECT count() FROM t"; sql "INSERT INTO t VALUES (1)"`).said("waiting: "))
	}
	begin()
	for _, p := range append(waiters, holder) {
		p.said("trying again")
	}
	holder.proceed() // Its statement needs a new session, and waits until that can be recorded.
	end()
	holder.exits(0)
	for i, want := range []string{"1\n", "2\n", "3\n"} {
		assert.Equal(t, want, waiters[i].exits(0).stdout())
	}
}

func TestHoldersAndWaitersRideOutAServerRestart(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	cfg := servertest.Config()
	cfg.Listen = strings.TrimPrefix(b.URL, "http://")
	survives(t, b, func() { require.NoError(t, b.Close()) }, func() { servertest.StartOn(t, b.Env, cfg) })
}

func TestHoldersAndWaitersRideOutAPostgreSQLOutage(t *testing.T) {
	t.Parallel()
	env := teststack.Private(t, devstack.Options{NoTemporal: true, NoClickHouse: true})
	survives(t, benchOn(t, env, servertest.Config()),
		func() { require.NoError(t, env.Stack.Postgres.Stop()) },
		func() { require.NoError(t, env.Stack.Postgres.Start(t.Context())) })
}
