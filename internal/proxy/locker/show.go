package locker

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/lockengine"
)

// maxShowBytes keeps the answer's SQL within ClickHouse's default max_query_size.
const maxShowBytes = 250_000

const showSQL = `SELECT r.1 AS "table", r.2 AS source, r.3 AS mode, r.4 AS kind, r.5 AS state, toDateTime(r.6) AS since, r.7 AS own, r.8 AS job, r.9 AS reason
	FROM (SELECT arrayJoin(CAST([%s], 'Array(Tuple(String, String, String, String, String, UInt32, UInt8, String, String))')) AS r)`

// shown is a lease as SHOW LOCKS lists it.
type shown struct {
	*lease.Lease
	state  string
	since  time.Time
	reason lockengine.ReasonCode
}

// showLocks returns a SELECT whose rows are the resources held or waited for, on the tables that the client may see.
func (c *call) showLocks() (string, error) {
	listing, err := admin.Admin{Client: c.holder}.List(c.ctx, admin.Filter{})
	if err != nil {
		return "", err
	}
	var leases []shown
	for _, h := range listing.Holders {
		leases = append(leases, shown{Lease: h.Lease, state: h.Shown, since: *h.GrantedAt})
	}
	for _, w := range listing.Waiters {
		// The reason's message would name other people's jobs.
		leases = append(leases, shown{Lease: w.Lease, state: "waiting", since: w.RequestedAt, reason: w.Reason.Code})
	}
	limited := c.checkGrants(privileges[seeing], "*.*")
	if limited != nil && !errors.Is(limited, errDenied) {
		return "", limited
	}
	var rows []string
	visible := make(map[string]bool)
	for _, l := range leases {
		for _, r := range l.Resources {
			switch _, asked := visible[r.Table]; {
			case asked, r.Table == "":
			case limited == nil:
				visible[r.Table] = true
			default:
				if visible[r.Table], err = c.may(seeing, r.Table, c.began); err != nil {
					return "", err
				}
			}
			// A read of a source also locks its history, which would show as the same row again.
			if visible[r.Table] && (r.Kind != lockengine.KindRead || !r.History) {
				rows = append(rows, l.row(r, person(c.profile.User)))
			}
		}
	}
	values := strings.Join(rows, ",")
	if len(values) > maxShowBytes {
		return "", lockengine.Errorf(lockengine.TooLarge, "%d locks are too many for SHOW LOCKS; list them with 'tablelock locks'", len(rows))
	}
	return fmt.Sprintf(showSQL, values), nil
}

func (l shown) row(r lockengine.Resource, viewer string) string {
	own, job := 0, ""
	if l.HeldByProxy() && l.Person == viewer {
		own, job = 1, cmp.Or(l.Job, l.Label)
	}
	q := clickhouse.Quote
	return fmt.Sprintf("(%s,%s,%s,%s,%s,%d,%d,%s,%s)",
		q(r.Table), q(r.Source), q(string(r.Mode)), q(string(r.Kind)), q(l.state), l.since.Unix(), own, q(job), q(string(l.reason)))
}
