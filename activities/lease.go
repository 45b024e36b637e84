package activities

import (
	"net/http"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
)

// Lease is the right to use some tables. It is safe for concurrent use, and
// useless once its work has returned.
type Lease struct {
	h         *holder.Holding
	transport http.RoundTripper
}

// ClickHouse returns a connection whose statements are tagged and fenced. It runs
// several at once, so a step can stream a SELECT while it inserts. Do not close it.
//
// Statements sent any other way are invisible to tablelock: the lock can pass on
// while they run.
func (l *Lease) ClickHouse() driver.Conn { return l.h.Conn }

// HTTPClient returns a client for ClickHouse's HTTP interface, tagged and fenced
// as [Lease.ClickHouse] is. Whatever host a request names, it goes to the
// worker's ClickHouse, with the worker's credentials.
func (l *Lease) HTTPClient() *http.Client { return &http.Client{Transport: l.transport} }

// ID is the lease's id. In an activity inside workflows.Hold it is that one try's.
func (l *Lease) ID() string { return l.h.ID }

// Tag marks a statement as this lease's, at the start of its query_id or as its
// log_comment. A statement tagged by hand is waited for and killed, but not fenced.
func (l *Lease) Tag() string { return lease.Tag(l.h.ID) }

// Attempt is 1, plus the number of earlier tries of this activity that held a
// lock. Rows that those wrote are still there.
func (l *Lease) Attempt() int { return l.h.Attempt }

// Fence is "session" if ClickHouse itself will refuse this lease's late
// statements, and "client" if only this process will.
func (l *Lease) Fence() string { return l.h.Fence }

// Resources lists what the lease holds, with the tables that views added.
func (l *Lease) Resources() []lockengine.Resource {
	return append([]lockengine.Resource(nil), l.h.Resources...)
}

// FencingToken returns the lease's token for a table. Tokens rise with every grant
// on a table. The error is [lockengine.Invalid] if the lease does not hold it.
func (l *Lease) FencingToken(table string) (uint64, error) {
	t, err := lockengine.ParseTable(table, l.h.Database)
	if err != nil {
		return 0, err
	}
	token := l.h.Tokens[lockengine.Resource{Table: t.String()}.Queue()]
	if token == 0 {
		return 0, lockengine.Errorf(lockengine.Invalid, "the lease has no token for %s, because it does not hold that table", t)
	}
	return token, nil
}

// Token is FencingToken with 0 in place of an error.
//
// Deprecated: Use [Lease.FencingToken], which reports a misspelt table.
func (l *Lease) Token(table string) uint64 {
	token, _ := l.FencingToken(table)
	return token
}
