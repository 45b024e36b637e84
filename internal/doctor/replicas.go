package doctor

import (
	"context"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse"
)

// checkReplicas fails where a lock would pass on before some replica has its holder's work, or could never pass on.
func (d *doctor) checkReplicas(ctx context.Context) Check {
	warehouse := d.locks.Warehouse
	if d.settings.Cluster == "" {
		return d.checkUnreplicated(ctx)
	}
	health, err := warehouse.Health(ctx)
	switch {
	case err != nil:
		return fail("cannot check the replicas: %v", err).fix("%s", d.monitorFix())
	case len(health.Absent) > 0:
		return fail("%v, so its tables' locks cannot pass on", health.Absent.Err()).
			fix("mend it, add its node to the cluster %s, or run 'tablelock declare-gone' with its name", d.settings.Cluster)
	case !slices.Contains(health.Well, d.login.Node):
		return fail("CLICKHOUSE_URL reaches the node %s, which is not in the cluster %s, so its statements are not seen", d.login.Node, d.settings.Cluster).
			fix("set clickhouse.cluster to a cluster that has every node")
	}
	shared, err := clickhouse.Query[named](ctx, d.account, "SELECT name FROM system.tables WHERE engine LIKE 'Shared%MergeTree' LIMIT 1")
	if err == nil && len(shared) > 0 {
		var missing []string
		if missing, err = lacks(ctx, d.account, "SYSTEM SYNC REPLICA ON *.*", "CLUSTER ON *.*"); len(missing) > 0 {
			return fail("%s lacks %s, so a lock on a SharedMergeTree table cannot pass on", d.login.User, some(missing)).fix("%s", d.grant(missing))
		}
	}
	if err != nil {
		return fail("cannot check for SharedMergeTree tables: %v", err).fix("%s", d.monitorFix())
	}
	return pass("every replica of the cluster %s answers, and can replicate", d.settings.Cluster)
}

type named struct {
	Name string `json:"name"`
}

func (d *doctor) checkUnreplicated(ctx context.Context) Check {
	replicated, err := clickhouse.Query[named](ctx, d.account, `
		SELECT database || '.' || table AS name FROM system.replicas WHERE total_replicas != 1
		UNION ALL SELECT database || '.' || table FROM system.tables WHERE engine LIKE 'Shared%MergeTree'
		UNION ALL SELECT cluster FROM system.clusters WHERE database_replica_name != '' GROUP BY cluster HAVING count() > 1`)
	if err != nil {
		return fail("cannot list the replicated tables: %v", err).fix("%s", d.monitorFix())
	}
	if len(replicated) == 0 {
		return pass("no table or database has another replica")
	}
	var names []string
	for _, r := range replicated {
		names = append(names, r.Name)
	}
	return fail("clickhouse.cluster is not set, so a lock passes on before the other replicas of %s have its holder's work", some(names)).
		fix("set clickhouse.cluster to a cluster that has every node; system.clusters lists them")
}

// lacks returns those of the privileges that an account does not have.
func lacks(ctx context.Context, account *clickhouse.Account, privileges ...string) (missing []string, _ error) {
	for _, privilege := range privileges {
		granted, err := account.Granted(ctx, privilege)
		if err != nil {
			return nil, err
		}
		if !granted {
			missing = append(missing, privilege)
		}
	}
	return missing, nil
}
