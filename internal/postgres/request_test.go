package postgres

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// blocked counts the sessions that wait for a lock.
func (d *desk) blocked() (n int) {
	require.NoError(d.t, d.pool.QueryRow(d.t.Context(),
		`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`).Scan(&n))
	return n
}

func TestATryThatStallsBeforeItsCommitDoesNotHoldBesideTheNext(t *testing.T) {
	d, ctx := newDesk(t), t.Context()
	parent, err := d.MarkHeld(ctx, d.join(), Start{Attempt: 1})
	require.NoError(t, err)
	// The first try's commit waits for a lock that the test holds.
	require.NoError(t, d.Exec(ctx, `
		CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON tablelock.leases INITIALLY DEFERRED
			FOR EACH ROW WHEN (NEW.run->>'activity_attempt' = '1') EXECUTE FUNCTION stall()`))
	stall, err := d.pool.Begin(ctx)
	require.NoError(t, err)
	defer stall.Rollback(ctx)
	_, err = stall.Exec(ctx, `SELECT pg_advisory_xact_lock(1)`)
	require.NoError(t, err)

	try := func(n int) <-chan *lease.Lease {
		asked := make(chan *lease.Lease, 1)
		go func() {
			l, err := d.Request(ctx, lease.Lease{
				ID: uuid.NewString(), IsAttempt: true, JobID: "run", Liveness: lease.ByRun, Fence: parent.Fence,
				Run: &lease.Run{RunID: "run", ActivityID: "5", ActivityAttempt: n},
			}, parent.ID)
			assert.NoError(t, err)
			asked <- l
		}()
		return asked
	}
	first := try(1)
	teststack.Eventually(t, "the first try stalls", func() bool { return d.blocked() == 1 })
	second := try(2)
	teststack.Eventually(t, "the second try is stored, or waits", func() bool { return len(second) == 1 || d.blocked() == 2 })
	require.NoError(t, stall.Rollback(ctx))

	late, next := <-first, <-second
	late, err = d.MarkHeld(ctx, late, Start{Attempt: 1})
	require.NoError(t, err)
	assert.Equal(t, lease.Expired, late.Outcome)
	next, err = d.MarkHeld(ctx, next, Start{Attempt: 1})
	require.NoError(t, err)
	assert.Equal(t, lease.Held, next.State)
}
