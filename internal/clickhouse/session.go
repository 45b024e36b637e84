package clickhouse

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"
)

// Session is an HTTP session through which a holder writes. Once it is closed,
// ClickHouse refuses every statement that names it.
type Session struct {
	ID string `json:"id"`
	Identity
}

// ErrSessionBusy means that a request is in flight on the session, perhaps one
// that system.processes does not list yet.
var ErrSessionBusy = errors.New("a request is still in flight on the session")

// sessionTimeout is the longest idle time, in seconds, that ClickHouse allows by default.
const sessionTimeout = "3600"

// openSession opens a session under an id that was never used before.
func (a *Account) openSession(ctx context.Context, as Login, lease string) (Session, error) {
	id := Tag(lease) + "-" + strings.ToLower(rand.Text())
	// Settings in the address apply to this query alone, not to the session.
	params := as.lightly()
	params.Set("session_id", id)
	params.Set("session_timeout", sessionTimeout)
	identity, err := a.identify(ctx, params)
	return Session{ID: id, Identity: identity}, err
}

func (s Session) params() url.Values {
	return url.Values{"session_id": {s.ID}, "session_check": {"1"}}
}

// touch fails unless the session is open and idle, and restarts its idle time.
func (a *Account) touch(ctx context.Context, s Session, params url.Values) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	all := s.params()
	maps.Copy(all, params)
	// It costs a third of SELECT 1, and even a read-only user may send it.
	_, err := a.post(ctx, "SET param_tablelock = 1", all)
	return err
}

// closeSession returns nil only if the session can never be used again.
func (a *Account) closeSession(ctx context.Context, s Session) error {
	err := a.touch(ctx, s, url.Values{"close_session": {"1"}})
	switch {
	case hasCode(err, codeSessionLocked):
		return ErrSessionBusy
	case !hasCode(err, codeSessionNotFound):
		return err
	}
	// Another node, or another user, also says "not found", and that fences nothing.
	// Asked only once, a round-robin balancer would lead back to the session's node.
	for range 3 {
		identity, err := a.identify(ctx, nil)
		if err != nil {
			return err
		}
		if identity != s.Identity {
			return fmt.Errorf("%s now reaches the node %s", a, identity.Node)
		}
	}
	return nil
}
