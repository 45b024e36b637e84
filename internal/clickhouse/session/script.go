package session

import (
	"context"
	"io"
	"maps"
	"net/url"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// Script sends a holder's statements in one session, and so to one node, even
// through a load balancer. They see each other's settings, temporary tables and rows.
type Script struct {
	Fence *Fence
	// Name tells its session from those of the holder's other scripts.
	Name   string
	opened bool
}

// Send is the function Send for the next statement.
func (s *Script) Send(ctx context.Context, settings url.Values, sql string) (written int64, err error) {
	return s.Query(ctx, settings, sql, io.Discard)
}

// Query is Send for a statement whose answer matters.
func (s *Script) Query(ctx context.Context, settings url.Values, sql string, answer io.Writer) (written int64, err error) {
	params := url.Values{"session_id": {lease.Tag(s.Fence.Lease) + "-script" + s.Name}, "session_timeout": {sessionTimeout}}
	if maps.Copy(params, settings); s.opened {
		params.Set("session_check", "1")
	}
	s.opened = true
	for range clickhouse.BalancerTries {
		// A node that does not know the session runs nothing, so this is no second send.
		if written, err = send(ctx, s.Fence, params, strings.NewReader(sql), answer); !clickhouse.HasCode(err, clickhouse.CodeSessionNotFound) {
			return written, err
		}
		s.Fence.Account.Close() // A balancer of connections would keep this one on the same node.
	}
	return 0, errSessionLost
}

var errSessionLost = lockengine.Errorf(lockengine.Unavailable, "the ClickHouse session was lost, with its settings and temporary tables; its node may have restarted")
