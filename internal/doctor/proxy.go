package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
)

// checkProxy locks through a proxy as a client would, and looks for that lock in this deployment.
// Without an address there is no check.
func (d *doctor) checkProxy(variable, address string) func(context.Context) Check {
	if address == "" {
		return nil
	}
	return func(ctx context.Context) Check {
		options, err := clickhouse.ParseDSN(address)
		if err != nil {
			// The error may quote a password.
			return fail("%s is not a ClickHouse address", variable).fix("write it as http://user:password@host:port, or clickhouse://… for the native protocol")
		}
		if options.Protocol == clickhouse.HTTP {
			options.Settings["session_id"] = rand.Text()
		}
		options.MaxOpenConns, options.MaxIdleConns = 1, 1
		conn, err := clickhouse.Open(options)
		if err != nil {
			return fail("cannot use %s: %v", variable, err).fix("correct that variable")
		}
		defer conn.Close()
		var user string
		var fixed uint64
		if err := conn.QueryRow(ctx, `SELECT currentUser(), count() FROM system.settings
			WHERE name IN ('idle_connection_timeout', 'poll_interval') AND readonly`).Scan(&user, &fixed); err != nil {
			return fail("no answer through %s: %v", options.Addr[0], err).fix("start 'tablelock proxy', or correct %s", variable)
		}
		if err := conn.Exec(ctx, fmt.Sprintf("SELECT tablelock('LOCK TABLE %s READ')", probeTable)); err != nil {
			return fail("cannot lock through %s: %v", options.Addr[0], err).fix("point %s at the proxy, not at ClickHouse, and read the proxy's log", variable)
		}
		list, err := admin.Admin{Client: d.locks}.List(ctx, admin.Filter{Table: probeTable})
		if unlockErr := conn.Exec(ctx, "SELECT tablelock('UNLOCK TABLES')"); err != nil || unlockErr != nil {
			return fail("cannot follow the proxy's lock: %v", errors.Join(err, unlockErr)).fix("run the command again")
		}
		switch {
		case !slices.ContainsFunc(list.Holders, func(h admin.Holder) bool { return h.HeldByProxy() && h.Shown == admin.StateHeld }):
			return fail("%s granted a lock that this deployment knows nothing of", options.Addr[0]).fix("give the proxy this DATABASE_URL and Temporal namespace")
		case options.Protocol == clickhouse.Native && fixed > 0:
			return warn("locks work, but %s may not set what makes ClickHouse refuse a dead proxy's late statements", user).
				fix("let that user change idle_connection_timeout and poll_interval")
		case options.Protocol == clickhouse.HTTP && !slices.ContainsFunc(d.settings.Logins, func(i lease.Identity) bool { return i.User == user }):
			return warn("locks work, but the server cannot log in as %s, so ClickHouse would accept a dead proxy's late statements", user).
				fix("add that user's address to clickhouse.writers")
		}
		return pass("%s took and released a read lock on %s through %s", user, probeTable, options.Addr[0])
	}
}
