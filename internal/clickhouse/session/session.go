package session

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
)

// ErrSessionBusy means that a request is in flight on the session, perhaps one
// that system.processes does not list yet.
var ErrSessionBusy = errors.New("a request is still in flight on the session")

// sessionTimeout is the longest idle time, in seconds, that ClickHouse allows by default.
const sessionTimeout = "3600"

// Open opens a session under an id that was never used before.
func Open(ctx context.Context, a *clickhouse.Account, as clickhouse.Login, leaseID string) (lease.Session, error) {
	id := lease.Tag(leaseID) + "-" + strings.ToLower(rand.Text())
	// Settings in the address apply to this query alone, not to the session.
	params := as.Light()
	params.Set("session_id", id)
	params.Set("session_timeout", sessionTimeout)
	identity, err := a.Reaches(ctx, params)
	return lease.Session{ID: id, Identity: identity}, err
}

// Touch fails unless the session is open and idle, and restarts its idle time.
func Touch(ctx context.Context, a *clickhouse.Account, s lease.Session) error {
	return touch(ctx, a, s, nil)
}

func touch(ctx context.Context, a *clickhouse.Account, s lease.Session, params url.Values) error {
	ctx, cancel := context.WithTimeout(ctx, clickhouse.QueryTimeout)
	defer cancel()
	all := sessionParams(s)
	maps.Copy(all, params)
	// It costs a third of SELECT 1, and even a read-only user may send it.
	_, err := a.Post(ctx, "SET param_tablelock = 1", all)
	return err
}

// Close returns nil only if the session can never be used again.
func Close(ctx context.Context, a *clickhouse.Account, s lease.Session) error {
	err := touch(ctx, a, s, url.Values{"close_session": {"1"}})
	switch {
	case clickhouse.HasCode(err, clickhouse.CodeSessionLocked):
		return ErrSessionBusy
	case !clickhouse.HasCode(err, clickhouse.CodeSessionNotFound):
		return err
	}
	// Another node, or another user, also says "not found", and that fences nothing.
	// Asked only once, a round-robin balancer would lead back to the session's node.
	for range 3 {
		identity, err := a.Reaches(ctx, nil)
		if err != nil {
			return err
		}
		if identity != s.Identity {
			return fmt.Errorf("%s now reaches the node %s", a, identity.Node)
		}
	}
	return nil
}

func sessionParams(s lease.Session) url.Values {
	return url.Values{"session_id": {s.ID}, "session_check": {"1"}}
}
