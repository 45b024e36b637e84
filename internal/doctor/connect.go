package doctor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/lockengine"
)

const startAServer = "start 'tablelock serve' with this DATABASE_URL, or set DATABASE_URL to the one that it uses"

// unreached is the failure of a connection, with the fix for an outage unless the error has its own.
func unreached(err error, fix string) Check {
	if refusal, ok := errors.AsType[*reach.Refusal](err); ok {
		err, fix = refusal.Cause, refusal.Fix
	}
	return fail("%v", err).fix("%s", fix)
}

// checkPostgres connects by itself, because opening the store would create the schema in a wrong database.
func (d *doctor) checkPostgres(ctx context.Context) Check {
	const fix = "set DATABASE_URL to postgres://user:password@host:5432/database, and check that PostgreSQL is running there"
	conn, err := postgres.Probe(ctx, d.DatabaseURL)
	if err != nil {
		return unreached(err, fix)
	}
	defer conn.Close(ctx)
	config := conn.Config()
	var hasSchema, readOnly bool
	if err := conn.QueryRow(ctx, `SELECT to_regnamespace('tablelock') IS NOT NULL, current_setting('transaction_read_only')::bool`).Scan(&hasSchema, &readOnly); err != nil {
		return fail("%v", err).fix(fix)
	}
	switch {
	case readOnly:
		return fail("the database %s is read-only", config.Database).fix("set DATABASE_URL to the primary, with a role that may write")
	case !hasSchema:
		return fail("the database %s has no schema tablelock, so no server has used it", config.Database).fix(startAServer)
	}
	return pass("connected to the database %s at %s, version %s", config.Database, config.Host, conn.PgConn().ParameterStatus("server_version"))
}

func (d *doctor) namespace() string { return cmp.Or(d.Temporal.Namespace, client.DefaultNamespace) }

func (d *doctor) checkTemporal(ctx context.Context) Check {
	const fix = "check TEMPORAL_ADDRESS, the TLS and API key variables, and that Temporal is running there"
	options, address := d.Temporal, cmp.Or(d.Temporal.HostPort, client.DefaultHostPort)
	options.Logger = log.NewStructuredLogger(slog.New(slog.DiscardHandler))
	var err error
	if d.temporal, err = client.NewLazyClient(options); err == nil {
		err = reach.Temporal(ctx, d.temporal, options)
	}
	if err != nil {
		return unreached(err, fix)
	}
	return pass("connected to the namespace %s at %s", d.namespace(), address)
}

func (d *doctor) checkClickHouse(ctx context.Context) Check {
	account, err := clickhouse.ParseAccount(d.ClickHouseURL)
	if err == nil {
		d.account = account
		err = account.Probe(ctx)
	}
	if err == nil {
		d.login, err = account.Identify(ctx)
	}
	if err != nil {
		return unreached(err, "set CLICKHOUSE_URL to http://user:password@host:8123/database, and check that ClickHouse is running there")
	}
	return pass("connected to %s", account)
}

// checkServer joins the deployment as a worker does.
func (d *doctor) checkServer(ctx context.Context) Check {
	const fix = "let the role in DATABASE_URL read and write every table of the schema tablelock"
	var err error
	if d.locks, err = holder.Open(ctx, backend.Options{DatabaseURL: d.DatabaseURL, ClickHouseURL: d.ClickHouseURL, Temporal: d.temporal, Role: "doctor"}); err != nil {
		return fail("%v", err).fix(fix)
	}
	settings, err := d.locks.DB.Query.Settings(ctx)
	switch {
	case errors.Is(err, lockengine.NotFound):
		return fail("no server has shared its settings in this database").fix(startAServer)
	case err != nil:
		return fail("%v", err).fix(fix)
	case settings.Node == "":
		return fail("the server has never reached ClickHouse").fix("check the server's CLICKHOUSE_URL; its log has the error")
	case settings.Cluster == "" && settings.Node != d.login.Node:
		return fail("the server watches the ClickHouse node %s, but CLICKHOUSE_URL reaches %s", settings.Node, d.login.Node).
			fix("give both the same ClickHouse host, or set clickhouse.cluster")
	}
	d.settings = settings
	watched := "one node"
	if settings.Cluster != "" {
		watched = "the cluster " + settings.Cluster
	}
	return pass("it watches %s, and takes over a silent holder after %s", watched, settings.Timing.TakeoverAfter)
}
