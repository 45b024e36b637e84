package holder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// A view appears after each head start. Only a fresh check sees it, and sends the lease back for the view's target.
func TestAHeadStartCountsOnlyForTheGrantThatItWasFor(t *testing.T) {
	env := teststack.New(t)
	c, err := Open(t.Context(), backend.Options{DatabaseURL: env.DatabaseURL, ClickHouseURL: env.ClickHouseURL, Temporal: env.Temporal})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	c.DB.OnOutgoing = func(postgres.Outgoing) {} // The test grants.
	login, err := c.Warehouse.Login(t.Context())
	require.NoError(t, err)
	env.Exec(t, "CREATE TABLE target (k UInt64) ENGINE = Null")

	const batch = 7
	for table, tc := range map[string]struct {
		grantedBy int64
		meanwhile func(*headStart, *lease.Lease)
		counts    bool
	}{
		"its_batch":     {grantedBy: batch, counts: true},
		"a_later_batch": {grantedBy: batch + 1},
		"no_batch":      {grantedBy: 0},
		"too_long_ago":  {grantedBy: batch, meanwhile: func(h *headStart, _ *lease.Lease) { h.began = time.Now().Add(-2 * headStartLasts) }},
		"other_tables":  {grantedBy: batch, meanwhile: func(h *headStart, _ *lease.Lease) { h.resources = nil }},
		"a_second_try":  {grantedBy: batch, meanwhile: func(h *headStart, l *lease.Lease) { h.claim(l) }},
	} {
		t.Run(table, func(t *testing.T) {
			ctx := t.Context()
			env.Exec(t, "CREATE TABLE "+table+" AS target")
			l, err := c.Request(ctx, Request{Request: lockengine.Fact(table)})
			require.NoError(t, err)
			w := &waiter{watcher: c.watch(l.ID), login: &login}
			defer w.close()
			w.beginHeadStart(l, postgres.Next{Batch: batch})
			w.early.began = time.Now().Add(time.Hour) // A slow machine must not be why it does not count.
			_, err = w.early.checks.links(ctx)
			require.NoError(t, err)
			opened := w.early.awaitSessions(ctx)
			require.Len(t, opened, 1)

			env.Exec(t, "CREATE MATERIALIZED VIEW on_"+table+" TO target AS SELECT k FROM "+table)
			require.NoError(t, c.DB.Exec(ctx, "UPDATE tablelock.leases SET state = 'granted', granted_at = now(), batch = $2 WHERE id = $1", l.ID, tc.grantedBy))
			l, err = c.Get(ctx, l.ID)
			require.NoError(t, err)
			if tc.meanwhile != nil {
				tc.meanwhile(w.early, l)
			}
			l, err = w.start(ctx, l)
			require.NoError(t, err)
			recorded, _ := w.endHeadStart(l)

			if tc.counts {
				assert.Equal(t, lease.Held, l.State)
				assert.Equal(t, opened, l.Sessions, "its release must close the session")
				assert.Equal(t, opened, recorded)
				return
			}
			assert.Equal(t, lease.Waiting, l.State)
			assert.Len(t, l.Queues, 2)
			assert.Empty(t, recorded, "a session that the lease has not recorded must not be used")
		})
	}

	t.Run("changes and appends get none", func(t *testing.T) {
		for _, request := range []lockengine.Request{lockengine.SchemaChange("target"), lockengine.Append("target")} {
			l, err := c.Request(t.Context(), Request{Request: request})
			require.NoError(t, err)
			require.Equal(t, lease.Waiting, l.State)
			w := &waiter{watcher: c.watch(l.ID)}
			w.beginHeadStart(l, postgres.Next{Batch: batch})
			assert.Nil(t, w.early)
			w.close()
		}
	})
}
