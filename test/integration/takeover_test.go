package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	le "github.com/tablelock/tablelock/lockengine"
)

func TestAFrozenHolderThatWakesIsRefusedEverything(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	r.table("t", 0)
	frozen := r.zombie(le.Fact("t"))
	require.NoError(t, frozen.conn.Exec(ctx, "INSERT INTO t VALUES (1, 'CRM', 0)"))
	next := r.start("next", le.Fact("t"))
	r.goStale(frozen.id)
	assert.Equal(t, admin.StateStale, r.list().Holders[0].Shown)
	next.waits(le.HeldByStep)

	session := r.lease(frozen.id).Sessions[0]
	r.runOut(frozen.id)
	next.held()
	assert.Equal(t, lease.TakenOver, r.lease(frozen.id).Outcome)

	// ClickHouse refuses its old session, and the store refuses it a new one.
	require.ErrorContains(t, r.ClickHouse.Exec(withSession(ctx, session.ID), "INSERT INTO t VALUES (2, 'CRM', 0)"), "372")
	for range 2 {
		require.Error(t, frozen.conn.Exec(ctx, "INSERT INTO t VALUES (2, 'CRM', 0)"))
	}
	_, err := r.client.Renew(ctx, frozen.id)
	requireCode(t, le.LeaseLost, err)
	l, err := r.client.Release(ctx, frozen.id, lease.Done, "")
	require.NoError(t, err)
	assert.Equal(t, lease.TakenOver, l.Outcome)
	r.decided()
	assert.Equal(t, next.id, r.list().Holders[0].ID)
	assert.EqualValues(t, 1, r.rows("t"))
	assert.Equal(t, []string{"takeover taken_over system"}, r.audited())
}

func TestTakeoverKillsStatementsBeforeTheLockPassesOn(t *testing.T) {
	r := newRig(t)
	r.table("t", 0)
	dead := r.zombie(le.Fact("t"))
	running := r.runInBackground(dead.conn, dead.id, endless("t"))
	next := r.start("next", le.Fact("t"))
	r.runOut(dead.id)
	next.held()
	assert.Zero(t, r.statements(dead.id))
	require.ErrorContains(t, receive(t, running, "the statement to end"), "394")
}

func TestTakeoverWaitsForMutationsAndKillsNone(t *testing.T) {
	r := newRig(t)
	r.table("t", 10)
	r.Exec(t, "SYSTEM STOP MERGES t")
	dead := r.zombie(le.Fact("t"))
	require.NoError(t, dead.conn.Exec(t.Context(), bump))
	r.runOut(dead.id)
	r.releasing(dead.id, lease.WaitMutation, "")
	r.Exec(t, "SYSTEM START MERGES t")
	r.ended(dead.id)
	assert.EqualValues(t, 10, r.Count(t, "SELECT sum(v) FROM t"))
}

func TestAWaiterThatStopsRenewingLeavesTheLine(t *testing.T) {
	r := newRig(t)
	theHolder := r.start("holder", le.Fact("t"))
	theHolder.held()
	dead, err := r.client.Request(t.Context(), holder.Request{Request: le.Fact("t"), Remote: &holder.Remote{}})
	require.NoError(t, err)
	behind := r.start("behind", le.Fact("t"))
	// Its turn comes while it is stale but not yet removed.
	r.sql(`UPDATE tablelock.leases SET heartbeat_at = now() - interval '1 hour' WHERE id = $1`, dead.ID)
	theHolder.finish()
	r.eventually("its turn", func() bool { return r.lease(dead.ID).State != lease.Waiting })
	told := make(chan error, 1)
	go func() {
		_, err := r.client.Await(t.Context(), dead.ID, nil)
		told <- err
	}()
	r.goStale(dead.ID)
	behind.held()
	requireCode(t, le.Expired, receive(t, told, "the waiter to be told"))
	assert.Nil(t, r.lease(dead.ID).GrantedAt)
}

func TestTheTakeoverClockStartsAfreshAfterAnOutage(t *testing.T) {
	r := newRig(t)
	silent := r.zombie(le.Fact("t"))
	canary := r.zombie(le.Fact("canary"))
	r.stopServer()
	// It has been silent for longer than takeover_after, but no server was there to hear.
	r.sql(`UPDATE tablelock.leases SET takeover_after = '1 hour', heartbeat_at = now() - interval '2 hours' WHERE id = $1`, silent.id)
	r.runOut(canary.id)
	r.startServer()
	r.ended(canary.id)
	_, err := r.client.Renew(t.Context(), silent.id)
	require.NoError(t, err)
	assert.Equal(t, admin.StateHeld, r.list().Holders[0].Shown)
}

func TestAClientFencedLockWaitsForItsHolderOrItsTime(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.config.ClickHouse.Fence = config.FenceClient
		r.config.Timing.AbortWait = 200 * time.Millisecond
	})
	for table, passOn := range map[string]func(id string){
		"acknowledged": func(id string) {
			_, err := r.client.Release(t.Context(), id, lease.Lost, "")
			require.NoError(t, err)
		},
		"timed_out": r.goStale,
	} {
		z := r.zombie(le.Fact(table))
		result, err := r.server.Abort(t.Context(), operator, z.id, "")
		require.NoError(t, err)
		assert.Equal(t, admin.StillReleasing, result.Outcome)
		r.releasing(z.id, lease.WaitAcknowledgement, "etl-7")
		passOn(z.id)
		assert.Equal(t, lease.Aborted, r.ended(z.id).Outcome)
	}
}

func TestReleaseNowNeedsAStaleAndIdleHolder(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	r.table("t", 0)
	z := r.zombie(le.Fact("t"))
	release := func(id string) error {
		result, err := r.server.ReleaseNow(ctx, operator, id, "")
		if err == nil {
			r.ended(id)
			assert.Contains(t, []string{admin.Released, admin.StillReleasing}, result.Outcome)
		}
		return err
	}
	requireCode(t, le.NotFound, release("no such lease"))
	err := release(z.id)
	requireCode(t, le.HolderAlive, err)
	assert.Regexp(t, `etl-7 \(worker\) last reported .* ago.*Abort`, err.Error())

	running := r.runInBackground(z.conn, z.id, endless("t"))
	r.goStale(z.id)
	assert.False(t, r.list().Holders[0].CanRelease())
	err = release(z.id)
	requireCode(t, le.StatementsRunning, err)
	assert.Regexp(t, `: 1, the oldest for .*Abort`, err.Error())

	r.Exec(t, "KILL QUERY WHERE startsWith(query_id, ?) SYNC", "tablelock-"+z.id)
	require.Error(t, receive(t, running, "the statement to end"))
	r.eventually("ClickHouse to be idle", func() bool { return r.list().Holders[0].CanRelease() })
	require.NoError(t, release(z.id))
	assert.True(t, r.lease(z.id).Outcome.IsInterruption())
	require.Error(t, z.conn.Exec(ctx, "INSERT INTO t VALUES (1, 'CRM', 0)"))
	assert.Equal(t, []string{
		"release not_found ops@example.com", "release holder_alive ops@example.com", "release statements_running ops@example.com", "release released ops@example.com",
	}, r.audited())
}
