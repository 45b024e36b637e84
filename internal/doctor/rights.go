package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/lockengine"
)

// managed returns the tables in the history of locks, each with when it was first asked for.
func (d *doctor) managed(ctx context.Context) (map[lockengine.Table]time.Time, error) {
	rows, err := d.locks.DB.Query.FirstRequests(ctx)
	tables := make(map[lockengine.Table]time.Time)
	for _, first := range rows {
		name := lockengine.QueueKey(first.Queue).Table()
		if t, err := lockengine.ParseCanonical(name); err == nil && name != probeTable {
			tables[t] = first.At
		}
	}
	return tables, err
}

// gap is the grants that one account lacks.
type gap struct {
	account *clickhouse.Account
	// vital ones decide whether a lock can pass on. The others are used only by aborts.
	vital, forAborts []string
}

func (d *doctor) checkRights(ctx context.Context) Check {
	managed, err := d.managed(ctx)
	if err != nil {
		return fail("cannot list the managed tables: %v", err).fix("run the command again, with a longer --timeout")
	}
	tables := slices.SortedFunc(maps.Keys(managed), func(a, b lockengine.Table) int { return strings.Compare(a.String(), b.String()) })
	// Before anything has been locked, any table of the default database stands for the rest.
	probed := tables
	if len(tables) == 0 {
		probed = []lockengine.Table{{Database: d.account.Database(), Name: "any table"}}
	}
	warehouse := d.locks.Warehouse
	checked, err := warehouse.Check(ctx, probed[:1])
	var replicas []*clickhouse.Account
	if err == nil {
		replicas, err = warehouse.ReplicaAccounts(ctx)
	}
	if err != nil {
		return fail("the quiet check fails, so no lock can pass on: %v", err).fix("%s", d.monitorFix())
	}
	if len(checked.Silent) > 0 {
		return fail("%v, so no lock can pass on", checked.Silent.Err()).
			fix("bring it back or remove it from the cluster; until then 'tablelock locks' says how to declare it gone")
	}
	own, err := gapOf(ctx, d.account, probed)
	if err != nil {
		return fail("cannot ask ClickHouse for this user's grants: %v", err).fix("run the command again")
	}
	gaps, unreachable := []gap{own}, []string(nil)
	for _, account := range replicas {
		if g, err := gapOf(ctx, account, probed); err != nil {
			unreachable = append(unreachable, account.String())
		} else {
			gaps = append(gaps, g)
		}
	}
	return d.judgeRights(ctx, gaps, unreachable, tables)
}

func (d *doctor) monitorFix() string {
	if d.settings.Cluster == "" {
		return d.grant([]string{"SELECT ON system.*"})
	}
	return "check clickhouse.cluster, and " + d.grant([]string{"SELECT ON system.*", "CREATE TEMPORARY TABLE, REMOTE ON *.*"})
}

func (d *doctor) grant(privileges []string) string {
	return fmt.Sprintf("run GRANT %s TO %s", strings.Join(privileges, ", "), quoteName(d.login.User))
}

func quoteName(name string) string {
	return strings.TrimSuffix(lockengine.Table{Database: name}.SQL(), ".``")
}

func (d *doctor) judgeRights(ctx context.Context, gaps []gap, unreachable []string, tables []lockengine.Table) Check {
	for _, g := range gaps {
		if len(g.vital) > 0 {
			return fail("%s lacks %s. It needs SHOW TABLES to see mutations, the system tables to check that work has ended, and KILL QUERY to stop a dead holder",
				g.account, some(g.vital)).fix("%s there", d.grant(g.vital))
		}
	}
	if len(unreachable) > 0 {
		return d.judgeUnreachable(ctx, unreachable)
	}
	if unseen, err := d.unseenThroughCluster(ctx, tables); err != nil {
		return fail("cannot list the replicas' tables: %v", err).fix("%s", d.monitorFix())
	} else if len(unseen) > 0 {
		return warn("through the cluster, some replicas do not show a table that others do: %s. If it exists there, its mutations are hidden too", some(unseen)).
			fix("grant SHOW TABLES on it to the user that the cluster's remote_servers entry connects as")
	}
	for _, g := range gaps {
		if len(g.forAborts) > 0 {
			return warn("%s lacks %s, so an abort must wait for mutations and merges that it could otherwise stop", g.account, some(g.forAborts)).
				fix("%s there", d.grant(g.forAborts))
		}
	}
	return pass("%s can watch and stop holders' work (managed tables: %d, nodes: %d)", d.login.User, len(tables), max(len(gaps)-1, 1))
}

// judgeUnreachable checks the grants for ON CLUSTER, which is the only way to kill work on those replicas.
func (d *doctor) judgeUnreachable(ctx context.Context, unreachable []string) Check {
	const logIn = "give the user the same password and grants on every replica, and open their HTTP ports to the server"
	missing, err := lacks(ctx, d.account, "CLUSTER ON *.*", "ALTER UPDATE ON *.*", "ALTER DELETE ON *.*",
		"ALTER MATERIALIZE INDEX ON *.*", "ALTER MATERIALIZE COLUMN ON *.*", "ALTER MATERIALIZE TTL ON *.*")
	if err != nil {
		return fail("cannot ask ClickHouse for this user's grants: %v", err).fix("run the command again")
	}
	if len(missing) > 0 {
		return warn("cannot log in at %s. Unless CLICKHOUSE_URL is a balancer that leads there, work is killed there with ON CLUSTER, for which %s lacks %s",
			some(unreachable), d.login.User, strings.Join(missing, ", ")).fix("%s; or %s", logIn, d.grant(missing))
	}
	return warn("cannot log in at %s, so its grants are unknown and its holders are client-fenced", some(unreachable)).fix(logIn)
}

// gapOf names a whole database where any of its tables lacks a grant, since that is the grant to make.
func gapOf(ctx context.Context, account *clickhouse.Account, tables []lockengine.Table) (gap, error) {
	known := make(map[string]bool)
	var failure error
	has := func(privilege string) bool {
		if _, asked := known[privilege]; !asked && failure == nil {
			known[privilege], failure = account.Granted(ctx, privilege)
		}
		return known[privilege]
	}
	lacking := func(rights ...string) (missing []string) {
		for _, right := range rights {
			for _, t := range tables {
				inDatabase := right + " ON " + quoteName(t.Database) + ".*"
				if !slices.Contains(missing, inDatabase) && !has(right+" ON *.*") && !has(inDatabase) && !has(right+" ON "+t.SQL()) {
					missing = append(missing, inDatabase)
				}
			}
		}
		return missing
	}
	g := gap{account: account, vital: lacking("SHOW TABLES"), forAborts: lacking("ALTER UPDATE", "ALTER DELETE", "SYSTEM MERGES")}
	if !has("KILL QUERY ON *.*") {
		g.vital = append(g.vital, "KILL QUERY ON *.*")
	}
	// Most of these are read only once a table is replicated, or has a queue.
	for _, name := range []string{
		"asynchronous_inserts", "database_replicas", "distributed_ddl_queue", "distribution_queue", "events", "merges", "metrics",
		"mutations", "processes", "replicas", "replication_queue", "zookeeper",
	} {
		if !has("SELECT ON system.*") && !has("SELECT ON system."+name) {
			g.vital = append(g.vital, "SELECT ON system."+name)
		}
	}
	return g, failure
}

// unseenThroughCluster reads as the quiet check does. On other replicas that may
// be as another user, whose grants cannot be asked for from here.
func (d *doctor) unseenThroughCluster(ctx context.Context, tables []lockengine.Table) ([]string, error) {
	if d.settings.Cluster == "" || len(tables) == 0 {
		return nil, nil
	}
	type listed struct {
		Tables [][2]string `json:"tables"`
	}
	pairs := make([]string, len(tables))
	for i, t := range tables {
		pairs[i] = "(" + clickhouse.Quote(t.Database) + ", " + clickhouse.Quote(t.Name) + ")"
	}
	replicas, err := inspect.QueryReplicas[listed](ctx, d.locks.Warehouse,
		"SELECT groupArray([database, name]) AS tables FROM system.tables WHERE (database, name) IN ("+strings.Join(pairs, ", ")+")")
	showing := make(map[[2]string][]string)
	for replica, rows := range replicas {
		for _, t := range rows[0].Tables {
			showing[t] = append(showing[t], replica)
		}
	}
	var unseen []string
	for t, shown := range showing {
		for replica := range replicas {
			if !slices.Contains(shown, replica) {
				unseen = append(unseen, lockengine.Table{Database: t[0], Name: t[1]}.String()+" on "+replica)
			}
		}
	}
	slices.Sort(unseen)
	return unseen, err
}
