package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	le "github.com/tablelock/tablelock/lockengine"
)

func TestTenantsThatShareAStagingTableLoseNothing(t *testing.T) {
	r := newRig(t)
	target, staging := r.table("target", 0), r.table("staging", 0)
	var loads errgroup.Group
	for i := range 6 {
		tenant := fmt.Sprint("tenant", i)
		loads.Go(func() error {
			request := le.Fact(staging).And(le.Dimension(target, tenant))
			return r.client.Hold(t.Context(), holder.Request{Request: request}, nil, func(ctx context.Context, h *holder.Holding) error {
				for _, sql := range []string{
					"TRUNCATE TABLE staging", "INSERT INTO staging SELECT number, '" + tenant + "', 0 FROM numbers(100)", "INSERT INTO target SELECT * FROM staging",
				} {
					if err := h.Conn.Exec(ctx, sql); err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
	require.NoError(t, loads.Wait())
	assert.EqualValues(t, 600, r.rows(target))
	assert.EqualValues(t, 600, r.Count(t, "SELECT uniqExact(k, source) FROM target"))

	// With staging tables of their own, they overlap.
	a, b := r.start("a", le.Fact("stage_a").And(le.Dimension(target, "a"))), r.start("b", le.Fact("stage_b").And(le.Dimension(target, "b")))
	a.held()
	b.held()
	a.finish()
	b.finish()
	r.idle()
}

func TestLoadsOfOneSourceTakeTurnsBesideAnotherSource(t *testing.T) {
	r := newRig(t)
	table := r.table("customers", 100)
	reload := func(j *job, source string) {
		j.exec("DELETE FROM customers WHERE source = '" + source + "'")
		j.exec("INSERT INTO customers SELECT number, '" + source + "', 1 FROM numbers(100)")
	}
	first := r.start("first", le.Dimension(table, "CRM"))
	first.held()
	second := r.start("second", le.Dimension("`customers`", "CRM"))
	reason := second.waits(le.HeldByStep)
	assert.Contains(t, reason.Message, table+" [CRM]: held by job first, step load since 20")

	other := r.start("other", le.Dimension(table, "ERP"))
	reload(other, "ERP")
	reload(first, "CRM")
	list := r.list()
	require.Len(t, list.Holders, 2)
	require.Len(t, list.Waiters, 1)
	assert.Equal(t, reason, list.Waiters[0].Reason)
	assert.Equal(t, []string{first.id}, list.Waiters[0].Behind)
	assert.Equal(t, "session", list.Holders[0].Fence)

	first.finish()
	reload(second, "CRM")
	assert.Equal(t, []uint64{1, 2, 3}, []uint64{first.token(), other.token(), second.token()})
	assert.EqualValues(t, 200, r.rows(table))
}

func TestAnIncrementalRunSendsNothingDuringAFullRefresh(t *testing.T) {
	r := newRig(t)
	table := r.table("orders", 10)
	refresh := r.start("refresh", le.Fact(table))
	refresh.exec("CREATE TABLE rebuilt AS orders")
	refresh.exec("INSERT INTO rebuilt SELECT * FROM orders")
	incremental := r.start("incremental", le.Dimension(table, "CRM"))
	incremental.waits(le.HeldByStep)
	refresh.exec("EXCHANGE TABLES orders AND rebuilt")
	incremental.waits(le.HeldByStep)
	refresh.finish()
	incremental.exec("INSERT INTO orders VALUES (10, 'CRM', 0)")
	assert.EqualValues(t, 11, r.rows(table))
}

func TestAWaitingChangeIsNotOvertaken(t *testing.T) {
	r := newRig(t)
	load := r.start("load", le.Dimension("t", "CRM"))
	load.held()
	change := r.start("change", le.SchemaChange("t"))
	change.waits(le.HeldByStep)
	later := r.start("later", le.Dimension("t", "ERP"))
	assert.Contains(t, later.waits(le.BehindChange).Message, "(job change)")
	waiters := r.list().Waiters
	assert.Equal(t, []int{1, 2}, []int{waiters[0].Position, waiters[1].Position})
	assert.Equal(t, []string{load.id}, waiters[1].Behind)

	load.finish()
	change.held()
	later.waits(le.HeldByChange)
	change.finish()
	later.held()
}

func TestCancellingAWaiterLetsThoseBehindItMove(t *testing.T) {
	r := newRig(t)
	r.start("load", le.Dimension("t", "CRM")).held()
	change := r.start("change", le.SchemaChange("t"))
	later := r.start("later", le.Dimension("t", "ERP"))
	later.waits(le.BehindChange)
	change.cancel()
	require.ErrorIs(t, change.end(), context.Canceled)
	later.held()
}

func TestGivingUpSaysWhyAndKeepsNoTable(t *testing.T) {
	r := newRig(t)
	r.start("owner", le.Fact("b")).held()
	for _, request := range []le.Request{le.Fact("a", "b").TryOnce(), le.Fact("b", "a").Within(300 * time.Millisecond)} {
		err := r.start("impatient", request).end()
		var busy *le.Error
		require.ErrorAs(t, err, &busy)
		assert.Equal(t, le.Busy, busy.Code)
		assert.Equal(t, r.Database+".b", busy.Table)
		assert.Equal(t, le.HeldByStep, busy.Reason.Code)
		assert.Contains(t, busy.Message, "job owner")
		r.start("next", le.Fact("a").TryOnce()).finish()
	}
	// A limit shorter than a grant takes does not refuse a free table.
	r.start("brief", le.Fact("a").Within(time.Nanosecond)).finish()
}

func TestARequestForSeveralTablesIsAWaiterUntilItHasThemAll(t *testing.T) {
	r := newRig(t)
	owner := r.start("owner", le.Fact("b"))
	owner.held()
	both := r.start("both", le.Fact("b", "a"))
	both.waits(le.HeldByStep)
	third := r.start("third", le.Fact("a"))
	assert.Contains(t, third.waits(le.BehindStep).Message, "job both")
	assert.Len(t, r.list().Holders, 1)
	owner.finish()
	both.held()
	third.waits(le.HeldByStep)
}

func TestEachLineGetsItsOwnPartsOfARequest(t *testing.T) {
	r := newRig(t)
	request := le.Test("a").And(le.Test("b/c"), le.Dimension("a", "CRM"), le.Dimension("`b/c`", "ERP"), le.Dimension("`b/c`", "web"), le.Read("d"))
	require.NoError(t, r.client.Hold(t.Context(), holder.Request{Request: request}, nil, func(ctx context.Context, h *holder.Holding) error {
		claims := le.Claims(h.Resources)
		assert.Len(t, claims, 5)
		queues, err := r.client.DB.Queues(ctx, h.Queues)
		for _, queue := range queues {
			entry := queue.Holders[0]
			assert.Contains(t, claims, le.Claim{Line: queue.Key, Parts: entry.Parts})
			assert.Equal(t, entry.Token, h.Tokens[queue.Key])
		}
		assert.Len(t, queues, 5)
		return err
	}))
}

func TestRequestsInOppositeOrdersNeverDeadlock(t *testing.T) {
	r := newRig(t)
	var all errgroup.Group
	for i := range 12 {
		tables := [][]string{{"a", "b", "c"}, {"c", "b", "a"}, {"b", "a"}, {"c", "a"}}[i%4]
		all.Go(func() error {
			return r.client.Hold(t.Context(), holder.Request{Request: le.Fact(tables...)}, nil, func(context.Context, *holder.Holding) error { return nil })
		})
	}
	require.NoError(t, all.Wait())
	r.idle()
}

func TestASecondTestIsRefusedAtOnce(t *testing.T) {
	r := newRig(t)
	target := r.start("load", le.Fact("target"))
	target.held()
	test := le.Request{Locks: []le.Lock{{Kind: le.KindTest, Table: "target", Transformation: "clean customers"}}}
	r.start("first", test).held()
	err := r.start("second", test.And(le.Read("target"))).end()
	requireCode(t, le.TestRunning, err)
	require.ErrorContains(t, err, "clean customers")
	r.start("another", le.Test("clean orders")).held()
}

func TestAUniqueJobIsBusyWhileItsNameIsLive(t *testing.T) {
	r := newRig(t)
	unique := func(table string) *job {
		return r.startOn(r.client, holder.Request{Request: le.Fact(table), Who: le.Who{Job: "nightly"}, Unique: true})
	}
	first := unique("a")
	first.held()
	requireCode(t, le.Busy, unique("b").end())
	first.finish()
	unique("b").held()
}

func TestAskingTwiceWithOneIDIsAskingOnce(t *testing.T) {
	r := newRig(t)
	ask := holder.Request{ID: lease.IDFor("key"), Request: le.Fact("t"), Who: le.Who{Job: "nightly"}, Unique: true, Remote: &holder.Remote{}}
	first, err := r.client.Request(t.Context(), ask)
	require.NoError(t, err)
	again, err := r.client.Request(t.Context(), ask)
	require.NoError(t, err)
	assert.Equal(t, first.Number, again.Number)
	ask.Request = le.Fact("other")
	_, err = r.client.Request(t.Context(), ask)
	requireCode(t, le.Conflict, err)

	// A withdrawal that arrives first wins.
	_, err = r.client.Withdraw(t.Context(), lease.IDFor("late"), lease.Cancelled, "")
	require.NoError(t, err)
	_, err = r.client.Request(t.Context(), holder.Request{ID: lease.IDFor("late"), Request: le.Fact("other")})
	requireCode(t, le.Conflict, err)
}

func TestOddNamesStayText(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"o'brien; DROP TABLE x --", "a.b c", "`quoted\"", `back\slash`, "продажи", "100% {x:String} ? $1"} {
		table := le.Table{Database: r.Database, Name: name}
		require.NoError(t, r.client.ClickHouse().Exec(t.Context(), "CREATE TABLE "+table.SQL()+" (k UInt8) ENGINE = MergeTree ORDER BY tuple() AS SELECT 1"))
		require.NoError(t, r.client.ClickHouse().Exec(t.Context(), "SYSTEM STOP MERGES "+table.SQL()))
		j := r.start(name, le.Dimension(table.String(), name))
		j.held()
		require.NoError(t, r.client.ClickHouse().Exec(t.Context(), "ALTER TABLE "+table.SQL()+" UPDATE k = 2 WHERE 1"))
		j.result <- nil
		// It is found only if the name reached system.mutations intact.
		assert.Equal(t, table.String(), r.releasing(j.id, lease.WaitMutation, "").Table)
		require.NoError(t, r.client.ClickHouse().Exec(t.Context(), "SYSTEM START MERGES "+table.SQL()))
		r.ended(j.id)
	}
	// Longer than a workflow id may be, and differing only at the end.
	long := "db." + strings.Repeat("я", 497)
	r.start("long", le.Fact(long+"1")).held()
	r.start("long too", le.Fact(long+"2")).held()
	requireCode(t, le.Busy, r.start("again", le.Fact(long+"2").TryOnce()).end())
}

func TestViewTargetsAndLocalTablesAreLockedToo(t *testing.T) {
	r := newRig(t)
	events, daily, monthly := r.table("events", 0), r.table("daily", 0), r.table("`monthly totals`", 0)
	r.Exec(t, "CREATE MATERIALIZED VIEW to_daily TO daily AS SELECT * FROM events")
	r.Exec(t, "CREATE MATERIALIZED VIEW `to monthly` TO `monthly totals` AS SELECT * FROM daily")
	r.Exec(t, "CREATE MATERIALIZED VIEW with_inner ENGINE = MergeTree ORDER BY k AS SELECT * FROM events")
	r.Exec(t, "CREATE TABLE buffered AS events ENGINE = Buffer(currentDatabase(), events, 1, 10, 100, 1, 100, 1, 100)")

	load := r.start("load", le.Dimension("buffered", "CRM"))
	via := make(map[string]string)
	for _, resource := range load.held().Resources {
		assert.Equal(t, le.Part{Source: "CRM", Mode: le.Exclusive}, resource.Part)
		via[resource.Table] = resource.Via
	}
	assert.Len(t, via, 5)
	assert.Contains(t, via[events], "behind the Buffer table")
	assert.Contains(t, via[daily], "materialized view "+r.Database+".to_daily")
	assert.Contains(t, via[monthly], "`to monthly`")

	requireCode(t, le.Busy, r.start("same source", le.Dimension(monthly, "CRM").TryOnce()).end())
	requireCode(t, le.Busy, r.start("reads the inner table", le.Read("with_inner").TryOnce()).end())
	r.start("other source", le.Dimension(monthly, "ERP").TryOnce()).finish()
	assert.Len(t, r.start("no views", le.Dimension(events, "ERP").WithoutViews()).held().Resources, 1)
}

// The embedded engine's default database hides the UUID after which a view's own table is named.
func TestAViewsOwnTableIsLockedInTheDefaultDatabase(t *testing.T) {
	r := newRig(t)
	events, view := r.table("events", 0), "default."+r.Database+"_view"
	r.Exec(t, "CREATE MATERIALIZED VIEW "+view+" ENGINE = MergeTree ORDER BY k AS SELECT * FROM "+events)
	defer r.Exec(t, "DROP VIEW "+view)

	resources := r.start("load", le.Fact(events)).held().Resources
	require.Len(t, resources, 2)
	for _, resource := range resources {
		assert.Zero(t, r.rows(resource.Table), "each locked table exists")
	}
}

func TestAViewCreatedDuringTheWaitQueuesTheLoadAgain(t *testing.T) {
	r := newRig(t)
	events, daily := r.table("events", 0), r.table("daily", 0)
	change, reader := r.start("change", le.SchemaChange(events)), r.start("reader", le.Read(daily))
	change.held()
	reader.held()
	load := r.start("load", le.Fact(events))
	load.waits(le.HeldByChange)
	change.exec("CREATE MATERIALIZED VIEW to_daily TO daily AS SELECT * FROM events")
	change.finish()
	assert.Contains(t, load.waits(le.HeldByStep).Message, daily+": held by job reader")
	reader.finish()
	assert.Len(t, load.held().Resources, 2)
}

func TestAViewCreatedByTheLastOfSeveralHoldersQueuesTheLoadAgain(t *testing.T) {
	r := newRig(t)
	events := r.table("events", 0)
	r.table("daily", 0)
	first, last := r.start("first", le.Dimension(events, "CRM")), r.start("last", le.Dimension(events, "ERP"))
	first.held()
	last.held()
	load := r.start("load", le.Fact(events))
	load.waits(le.HeldByStep)
	// The load looks early when the first leaves, and sees no view.
	first.finish()
	r.decided()
	last.exec("CREATE MATERIALIZED VIEW to_daily TO daily AS SELECT * FROM events")
	last.finish()
	assert.Len(t, load.held().Resources, 2)
}

func TestAHolderIsLongHeldOnlyAgainstItsOwnPastRuns(t *testing.T) {
	r := newRig(t)
	longHeld := func(j *job, age string) bool {
		j.held()
		r.sql(`UPDATE tablelock.leases SET granted_at = now() - $2::interval WHERE id = $1`, j.id, age)
		return r.list().Holders[0].LongHeld
	}
	first := r.start("nightly", le.Fact("t"))
	assert.False(t, longHeld(first, "10 hours"), "it has no past runs")
	longHeld(first, "20 minutes")
	first.finish()
	r.ended(first.id)

	second := r.start("nightly", le.Fact("t"))
	assert.False(t, longHeld(second, "59 minutes"), "it is within three times the median")
	assert.True(t, longHeld(second, "61 minutes"))
	r.sql(`UPDATE tablelock.leases SET granted_at = releasing_at - interval '1 minute' WHERE id = $1`, first.id)
	assert.False(t, longHeld(second, "29 minutes"), "it is within long_held")
	r.sql(`UPDATE tablelock.leases SET ended_at = now() - interval '31 days' WHERE id = $1`, first.id)
	assert.False(t, longHeld(second, "61 minutes"), "its past run is too old")
}

func TestOldHistoryIsPrunedAndTokensKeepRising(t *testing.T) {
	r := newRig(t)
	old := r.start("old", le.Fact("t"))
	old.finish()
	r.idle()
	live := r.start("live", le.Fact("other"))
	live.held()
	_, err := r.server.Abort(t.Context(), operator, "nobody", "")
	requireCode(t, le.NotFound, err)

	_, err = r.server.DB.Query.PruneLeases(t.Context(), time.Hour, time.Hour)
	require.NoError(t, err)
	assert.Len(t, r.audited(), 1)
	assert.Equal(t, lease.Done, r.lease(old.id).Outcome)
	_, err = r.server.DB.Query.PruneLeases(t.Context(), 0, 0)
	require.NoError(t, err)
	assert.Empty(t, r.audited())
	_, err = r.client.Get(t.Context(), old.id)
	requireCode(t, le.NotFound, err)
	assert.Equal(t, lease.Held, r.lease(live.id).State)
	assert.EqualValues(t, 2, r.start("new", le.Fact("t")).token())
}
