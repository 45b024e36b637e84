package online_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/server"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// A statement of each phase, and for the swap each of its steps.
const (
	preparing  = "CREATE TABLE \\S+_capture"
	starting   = "ALTER TABLE \\S+_snapshot` ATTACH"
	staging    = "INSERT INTO \\S+_(staging|feed)"
	moving     = "ALTER TABLE \\S+_copy` ATTACH"
	catchingUp = "INSERT INTO .* FROM \\S+_capture"
	exchanging = "EXCHANGE TABLES \\S+`t`"
	makingView = "CREATE MATERIALIZED VIEW IF NOT EXISTS \\S+`mv`"
	attaching  = "ATTACH PARTITION ALL FROM \\S+_copy"
	renaming   = "RENAME TABLE"
	dropping   = "DROP TABLE IF EXISTS \\S+_capture`"
)

var (
	resort   = change.Online{Rebuild: &change.Rebuild{Table: "t", OrderBy: "(k, id)"}}
	backfill = change.Online{Backfill: "CREATE MATERIALIZED VIEW mv TO target AS SELECT * FROM t"}

	untilTheSwap     = []point{{preparing, true}, {starting, true}, {staging, true}, {moving, false}, {moving, true}, {catchingUp, true}, {moving, true}}
	pointsOfRebuild  = slices.Concat(untilTheSwap, []point{{exchanging, false}, {exchanging, true}, {renaming, true}, {dropping, true}})
	pointsOfBackfill = slices.Concat(untilTheSwap, []point{{makingView, true}, {attaching, true}, {dropping, true}})
)

func (r *rig) cutAtEach(points []point, asked change.Online) change.Change {
	w := r.write("t", batch)
	r.set(points...)
	id := r.begin(asked)
	for _, at := range points {
		_, cut := r.reach()
		if at.sql == staging {
			w.more()
		}
		cut()
	}
	c := r.ends(id, change.Applied)
	w.finish()
	r.same("SELECT * FROM ref", "SELECT * FROM t")
	return c
}

func TestARebuildGoesOnFromWhereverItsConnectionBreaks(t *testing.T) {
	test := func(t *testing.T, r *rig) {
		r.cutAtEach(pointsOfRebuild, resort)
		assert.Contains(t, r.definition("t"), "ORDER BY (k, id)")
	}
	t.Parallel()
	t.Run("on one node", func(t *testing.T) {
		r := start(t)
		r.plain()
		test(t, r)
	})
	t.Run("on replicas", func(t *testing.T) {
		teststack.Long(t)
		onEachKindOfReplicas(t, test)
	})
}

func TestABackfillGoesOnFromWhereverItsConnectionBreaks(t *testing.T) {
	test := func(t *testing.T, r *rig) {
		require.NoError(t, r.locked("INSERT INTO target VALUES (5000, 1, 1)"))
		r.cutAtEach(pointsOfBackfill, backfill)
		r.same("SELECT * FROM ref UNION ALL SELECT 5000, 1, 1", "SELECT * FROM target")
	}
	t.Parallel()
	t.Run("on one node", func(t *testing.T) {
		r := start(t)
		r.plain()
		r.exec("CREATE TABLE target AS t")
		test(t, r)
	})
	t.Run("on replicas", func(t *testing.T) {
		teststack.Long(t)
		r := inReplicatedDatabase(t)
		r.exec("CREATE TABLE target AS t")
		test(t, r)
	})
}

func TestACancelInAnyPhaseLeavesTheTableWhole(t *testing.T) {
	r := start(t)
	r.plain()
	r.exec("CREATE TABLE target AS t")
	w, before := r.write("t", batch), r.definition("t")
	for _, c := range []struct {
		asked change.Online
		at    string
	}{{resort, preparing}, {resort, starting}, {resort, moving}, {resort, catchingUp}, {backfill, moving}} {
		r.set(point{sql: staging}, point{sql: c.at})
		if c.at != catchingUp {
			r.set(point{sql: c.at})
		}
		id := r.begin(c.asked)
		pass, _ := r.reach()
		if c.at == catchingUp {
			w.more()
			pass()
			pass, _ = r.reach()
		}
		r.steer(r.Cancel, id)
		pass()
		assert.Regexp(t, "cancelled the change. .*(is as it was|none of its rows)", r.ends(id, change.Cancelled).Error.Message, c.at)
	}
	held := r.rebuild(change.Rebuild{Table: "t", OrderBy: "k", HoldSwap: true})
	r.phase(held, change.Ready)
	r.steer(r.Cancel, held)
	r.ends(held, change.Cancelled)
	assert.Equal(t, before, r.definition("t"))
	assert.Zero(t, r.Count(t, "SELECT (SELECT count() FROM target) + count() FROM system.tables WHERE database = currentDatabase() AND name NOT IN ('t', 'ref', 'target')"))

	r.set(point{sql: exchanging})
	id := r.begin(resort)
	pass, _ := r.reach()
	_, err := r.Cancel(t.Context(), r.Admin, id)
	require.ErrorIs(t, err, lockengine.AlreadyRunning)
	pass()
	r.ends(id, change.Applied)
	w.finish()
	r.same("SELECT * FROM ref", "SELECT * FROM t")
}

func TestAnAbortEndsARebuildAndTellsWhetherItWasSwapped(t *testing.T) {
	r := start(t)
	r.plain()
	w := r.write("t", batch)
	for _, c := range []struct {
		at     point
		status change.Status
	}{{point{sql: moving}, change.Cancelled}, {point{exchanging, false}, change.Cancelled}, {point{exchanging, true}, change.Applied}} {
		r.set(c.at)
		id := r.begin(resort)
		_, cut := r.reach()
		for _, h := range r.Locks().Holders {
			if h.JobID == id && len(h.Ancestors) == 0 {
				_, err := r.Server.Service.Admin.Abort(t.Context(), r.Admin.Actor(), h.ID, "a test")
				require.NoError(t, err)
			}
		}
		cut()
		r.ends(id, c.status)
		assert.Equal(t, c.status == change.Applied, r.Count(t, "SELECT sorting_key = 'k, id' FROM system.tables WHERE database = currentDatabase() AND name = 't'") == 1)
	}
	w.finish()
	r.same("SELECT * FROM ref", "SELECT * FROM t")
}

// doomedVariable makes the test binary a server, which a test then kills.
const doomedVariable = "TABLELOCK_TEST_DOOMED_SERVER"

func TestMain(m *testing.M) {
	if os.Getenv(doomedVariable) == "" {
		teststack.Main(m)
		return
	}
	if _, err := server.Start(context.Background(), options(os.Getenv("DATABASE_URL"), os.Getenv("CLICKHOUSE_URL"), os.Getenv("TEMPORAL_ADDRESS"), os.Getenv("TEMPORAL_NAMESPACE"))); err != nil {
		panic(err)
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // It ends with the test, should that fail first.
}

func options(database, clickHouse, temporal, namespace string) server.Options {
	cfg := servertest.Config()
	quickTakeover(&cfg)
	cfg.Listen, cfg.Changes.PieceRows = "127.0.0.1:0", 400
	return server.Options{Config: cfg, DatabaseURL: database, ClickHouseURL: clickHouse, Temporal: client.Options{HostPort: temporal, Namespace: namespace}}
}

func quickTakeover(c *config.Config) {
	c.Timing.StaleAfter, c.Timing.TakeoverAfter = 6*time.Second, 7*time.Second
}

// besideAProxy gives the rig a proxy that outlives its server, and does not pass the trap.
func (r *rig) besideAProxy() {
	o := options(r.DatabaseURL, r.ClickHouseURL, r.TemporalAddress, r.TemporalNamespace)
	o.OnlyProxy, o.Config.Proxy.HTTP = true, "127.0.0.1:0"
	proxy, err := server.Start(r.t.Context(), o)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { require.NoError(r.t, proxy.Close()) })
	r.proxy = proxy.Proxy.HTTP
}

// hasEachAcknowledgedRowOnce is finish and same for a writer that may have seen errors. Such a batch may be there or not.
func (w *writer) hasEachAcknowledgedRowOnce(table string) {
	w.more()
	w.stop()
	unsure := []string{"-1"}
	for i := range w.sent {
		if w.unsure[i] != nil {
			unsure = append(unsure, strconv.Itoa(i))
		}
	}
	w.r.exec(fmt.Sprintf("INSERT INTO ref SELECT 10000 + number, number %% 10 %% 7, intDiv(number, 10) FROM numbers(%d)", 10*w.sent))
	sure := " WHERE id < 10000 OR v NOT IN (" + strings.Join(unsure, ", ") + ")"
	w.r.same("SELECT * FROM ref"+sure, "SELECT * FROM "+table+sure)
	assert.Zero(w.r.t, w.r.Count(w.r.t, "SELECT count() - uniqExact(id) FROM "+table))
}

func onBothSorts(t *testing.T, test func(t *testing.T, asked change.Online, points []point, result string)) {
	t.Run("rebuild", func(t *testing.T) { t.Parallel(); test(t, resort, pointsOfRebuild, "t") })
	t.Run("backfill", func(t *testing.T) { t.Parallel(); test(t, backfill, pointsOfBackfill, "target") })
}

func TestServerKilledInEveryPhase(t *testing.T) {
	teststack.Long(t)
	t.Parallel()
	onBothSorts(t, func(t *testing.T, asked change.Online, points []point, result string) {
		r := startOn(t, teststack.New(t), 400, quickTakeover)
		r.besideAProxy()
		r.plain()
		r.exec("CREATE TABLE target AS t")
		w := r.write("t", batch)
		r.set(append([]point{{sql: "CREATE TABLE \\S+_staging"}}, points...)...)
		id := r.begin(asked)
		_, cut := r.reach()
		require.NoError(t, r.Close())
		cut()
		self, err := os.Executable()
		require.NoError(t, err)
		for _, at := range points {
			doomed := exec.CommandContext(t.Context(), self)
			doomed.Env, doomed.Stderr = append(append(os.Environ(), r.env.Vars()...), doomedVariable+"=1"), os.Stderr
			_, err := doomed.StdinPipe()
			require.NoError(t, err)
			require.NoError(t, doomed.Start())
			if _, cut = r.reach(); at.sql == staging {
				w.more()
			}
			require.NoError(t, doomed.Process.Kill())
			require.Error(t, doomed.Wait())
			cut()
		}
		last := startOn(t, r.Env, 400, quickTakeover)
		last.ends(id, change.Applied)
		w.hasEachAcknowledgedRowOnce(result)
	})
}

func TestServiceKilledInEveryPhase(t *testing.T) {
	teststack.Long(t)
	t.Parallel()
	for _, name := range []string{"Temporal", "ClickHouse"} {
		t.Run(name, func(t *testing.T) {
			onBothSorts(t, func(t *testing.T, asked change.Online, points []point, result string) {
				env := teststack.Private(t, devstack.Options{NoPostgres: true, NoTemporal: name != "Temporal", NoClickHouse: name != "ClickHouse"})
				victim := env.Stack.Temporal
				if name == "ClickHouse" {
					victim = env.Stack.ClickHouse[0]
				}
				r := startOn(t, env, 400)
				r.plain()
				r.exec("CREATE TABLE target AS t")
				w := r.write("t", batch)
				r.set(points...)
				id := r.begin(asked)
				for _, at := range points {
					_, cut := r.reach()
					if at.sql == staging {
						w.more()
					}
					require.NoError(t, victim.Kill())
					cut()
					require.NoError(t, victim.Start(t.Context()))
				}
				r.ends(id, change.Applied)
				w.hasEachAcknowledgedRowOnce(result)
			})
		})
	}
}
