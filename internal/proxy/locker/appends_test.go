package locker_test

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// stream inserts one row after another until the returned function is called.
func stream(t *testing.T, c client, table string, acknowledged *atomic.Int64) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !stopped.Load() {
			if _, err := c.send(context.Background(), fmt.Sprintf("INSERT INTO %s VALUES (%d)", table, nextKey.Add(1))); !assert.NoError(t, err) {
				return
			}
			time.Sleep(20 * time.Millisecond) // A steady rate leaves the processor to the other tests.
			acknowledged.Add(1)
		}
	})
	stop = func() { stopped.Store(true); running.Wait() }
	t.Cleanup(stop)
	return stop
}

var (
	nextKey     atomic.Int64
	labelOfBoth = regexp.MustCompile(`^\d+\.\d inserts a second by \w+, writer$`)
)

func awaitMore(t *testing.T, acknowledged *atomic.Int64, n int64) {
	t.Helper()
	target := acknowledged.Load() + n
	teststack.Eventually(t, "more inserts", func() bool { return acknowledged.Load() >= target || t.Failed() })
}

func TestWritersThatKnowNothingOfLocksLoseNoRowToARebuild(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("sales")
	other := r.startProxy(r.DatabaseURL)
	var acknowledged atomic.Int64
	var stops []func()
	for _, c := range []client{overHTTP(t, r.http), inHTTPSession(t, other.http), overNative(t, other.native)} {
		stops = append(stops, stream(t, c, "sales", &acknowledged))
	}
	for _, rebuilder := range []client{inHTTPSession(t, r.http), overNative(t, r.native)} {
		awaitMore(t, &acknowledged, 10)
		rebuilder.run("LOCK TABLE sales", "CREATE TABLE new AS sales", "INSERT INTO new SELECT * FROM sales",
			"EXCHANGE TABLES new AND sales", "DROP TABLE new", "UNLOCK TABLES")
	}
	awaitMore(t, &acknowledged, 10)
	for _, stop := range stops {
		stop()
	}
	assert.EqualValues(t, acknowledged.Load(), r.rows("sales"))
	assert.EqualValues(t, acknowledged.Load(), r.Count(t, "SELECT uniqExact(k) FROM sales"))
}

func TestAStreamSharesOneLeaseUntilItStops(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("events")
	var acknowledged atomic.Int64
	stopHTTP := stream(t, overHTTP(t, r.http), "events", &acknowledged)
	stopNative := stream(t, overNative(t, r.as(teststack.Writer, r.native)), "events", &acknowledged)
	teststack.Eventually(t, "the label to have users and rate", func() bool {
		holders := r.holders("events")
		return len(holders) == 1 && labelOfBoth.MatchString(holders[0].Label)
	})
	awaitMore(t, &acknowledged, 20)
	shared := r.holders("events")[0]
	assert.Equal(t, lease.RoleProxy, shared.Process.Role)
	assert.Empty(t, shared.JobID, "it would be in the job log")
	assert.Len(t, shared.Sessions, 1, "one HTTP writer needs one session")

	stopHTTP()
	stopNative()
	r.awaitFree(t, "events")
	assert.Equal(t, 1, r.leases("events"))
}

func TestAViewThatWasMadeWithoutALockIsNoticed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("raw")
	r.table("totals")
	var acknowledged atomic.Int64
	stream(t, overHTTP(t, r.http), "raw", &acknowledged)
	awaitMore(t, &acknowledged, 1)
	require.Empty(t, r.holders("totals"))
	r.Exec(t, "CREATE MATERIALIZED VIEW feed TO totals AS SELECT k FROM raw")
	teststack.Eventually(t, "the view's target to be locked", func() bool { return len(r.holders("totals")) == 1 })
}

func TestInsertsGoOnBesideAMutationAndAQueuedChange(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.eachProtocol(func(t *testing.T, connect func(...string) client, table string) {
		writer, reader := connect(), connect()
		writer.run("INSERT INTO " + table + " VALUES (1)")
		r.Exec(t, "SYSTEM STOP MERGES "+table)
		connect().run("ALTER TABLE " + table + " DELETE WHERE k = 1")
		writer.run("INSERT INTO " + table + " VALUES (2)")
		require.ErrorContains(t, reader.try("LOCK TABLE "+table+" READ NOWAIT"), "busy", "the mutation keeps its statement's lock")
		r.Exec(t, "SYSTEM START MERGES "+table)
		assert.Equal(t, "2", reader.run("LOCK TABLE "+table+" READ", "SELECT k FROM "+table))

		altered := connect().start("ALTER TABLE " + table + " ADD COLUMN v Int8")
		r.awaitWaiters(t, table, 1)
		writer.run("INSERT INTO " + table + " (k) VALUES (3)")
		reader.run("UNLOCK TABLES")
		require.NoError(t, <-altered)
		writer.run("INSERT INTO " + table + " (k, v) VALUES (4, 4)")

		r.Exec(t, "SYSTEM STOP MERGES "+table)
		altered = connect().start("ALTER TABLE " + table + " MODIFY COLUMN v Int16")
		teststack.Eventually(t, "the column to be rewritten", func() bool {
			return r.Count(t, "SELECT count() FROM system.mutations WHERE database = ? AND table = ? AND NOT is_done", r.Database, table) == 1
		})
		writer.run("INSERT INTO " + table + " (k, v) VALUES (5, 500)")
		require.Empty(t, altered)
		r.Exec(t, "SYSTEM START MERGES "+table)
		require.NoError(t, <-altered)
	})
}

func TestAnInsertWhoseClientLeftIsNeverSent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.eachProtocol(func(t *testing.T, connect func(...string) client, table string) {
		holder, leaver := connect(), connect()
		holder.run("LOCK TABLE " + table)
		ctx, leave := context.WithCancel(t.Context())
		left := make(chan error)
		go func() {
			_, err := leaver.send(ctx, "INSERT INTO "+table+" VALUES (1)")
			left <- err
		}()
		r.awaitWaiters(t, table, 1)
		leave()
		require.Error(t, <-left)
		r.awaitWaiters(t, table, 0)
		holder.run("UNLOCK TABLES", "INSERT INTO "+table+" VALUES (2)")
		assert.Equal(t, "2", holder.run("SELECT k FROM "+table))
	})
}

func TestAStatementThatOutlivesItsClientKeepsItsLock(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.table("slow")
	ctx, leave := context.WithCancel(t.Context())
	c := overHTTP(t, r.http)
	go func() { _, _ = c.send(ctx, "INSERT INTO slow SELECT sleepEachRow(0.5) FROM numbers(4)") }()
	teststack.Eventually(t, "the insert to run", func() bool {
		return r.Count(t, "SELECT count() FROM system.processes WHERE current_database = ? AND query LIKE 'INSERT%'", r.Database) == 1
	})
	leave()
	assert.Equal(t, "4", inHTTPSession(t, r.http).run("LOCK TABLE slow", "SELECT count() FROM slow"))
}
