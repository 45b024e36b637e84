package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/task"
)

// fence returns a holder's way to ClickHouse, for a made-up lease, until ctx ends.
func (d *doctor) fence(ctx context.Context, record func(context.Context, lease.Session) error) *session.Fence {
	g := lease.New(time.Now(), 2*d.Timeout)
	context.AfterFunc(ctx, func() { g.Stop(ctx.Err()) })
	return session.NewFence(session.FenceOptions{Account: d.account, Login: d.login, Lease: uuid.NewString(), Guard: g, Record: record})
}

var errNoSession = errors.New("ClickHouse does not know the session")

// send runs a statement on a connection of its own, which a load balancer is free to route anywhere.
func send(ctx context.Context, through *session.Fence, params url.Values, sql string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://clickhouse/?"+params.Encode(), strings.NewReader(sql))
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := through.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	const sessionNotFound = "372"
	switch {
	case resp.Header.Get("X-ClickHouse-Exception-Code") == sessionNotFound:
		return errNoSession
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("%s: %.300s", resp.Status, strings.TrimSpace(string(body)))
	}
	return err
}

func (d *doctor) checkTag(ctx context.Context) Check {
	const fix = "let query_id and log_comment pass through any proxy, allow the user to change settings, and behind a load balancer set clickhouse.cluster"
	f := d.fence(ctx, nil)
	// Short statements, one after another, leave nothing running when the check ends.
	looking, stop := context.WithCancelCause(ctx)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer stop(nil)
	sender.Go(func() {
		for looking.Err() == nil {
			if err := send(ctx, f, nil, "SELECT sleep(0.5)"); err != nil && ctx.Err() == nil {
				stop(err)
			}
		}
	})
	for task.Sleep(looking, pollEvery) {
		found, err := d.locks.Warehouse.Check(looking, nil)
		if err != nil && ctx.Err() == nil {
			stop(err)
		}
		if slices.ContainsFunc(found.Statements, func(s inspect.Statement) bool { return s.Lease == f.Lease }) {
			return pass("a holder's statement shows in system.processes with its lease")
		}
	}
	if ctx.Err() == nil {
		return fail("cannot run and watch a tagged statement: %v", context.Cause(looking)).fix(fix)
	}
	return fail("a tagged statement was not seen within %s, so a lock could pass on while its holder's statements run", d.Timeout).fix(fix)
}

func (d *doctor) checkFence(ctx context.Context) Check {
	const window = "a statement that is already on its way when the lease is lost can still land"
	switch {
	case d.settings.Fence == config.FenceClient:
		return warn("clickhouse.fence is client: %s", window).fix("set it to session, unless a load balancer stands in front of ClickHouse")
	case !slices.Contains(d.settings.Logins, d.login.Identity):
		return warn("the server cannot log in as %s on this node, so these holders are client-fenced: %s", d.login.User, window).
			fix("add this CLICKHOUSE_URL to the server's clickhouse.writers")
	}
	if err := d.tryFence(ctx); err != nil {
		return fail("%v", err).fix("connect to one ClickHouse node, with no proxy that drops its session parameters, or set clickhouse.fence to client")
	}
	return pass("ClickHouse refuses a statement once its session has been closed")
}

// tryFence does what a frozen holder would do on waking: it uses its session again.
func (d *doctor) tryFence(ctx context.Context) error {
	var session lease.Session
	holder := d.fence(ctx, func(_ context.Context, opened lease.Session) error {
		session = opened
		return nil
	})
	err := send(ctx, holder, nil, "SELECT 1")
	if session.ID == "" {
		return fmt.Errorf("cannot open a session: %w", err)
	}
	late := func() error {
		return send(ctx, d.fence(ctx, nil), url.Values{"session_id": {session.ID}, "session_check": {"1"}}, "SELECT 1")
	}
	for tries := 0; tries < 8 && err == nil; tries++ {
		err = late()
	}
	if err != nil {
		err = fmt.Errorf("a statement in an open session failed: %w", err)
	}
	if _, identifyErr := d.locks.Warehouse.Identify(ctx); identifyErr != nil {
		return errors.Join(err, identifyErr)
	}
	if closeErr := d.locks.Warehouse.CloseSession(ctx, session); closeErr != nil && err == nil {
		err = fmt.Errorf("cannot close a session: %w", closeErr)
	}
	if err != nil {
		return err
	}
	switch err := late(); {
	case err == nil:
		return errors.New("ClickHouse ran a statement in a session that had been closed, so a frozen holder could wake and write")
	case !errors.Is(err, errNoSession):
		return fmt.Errorf("a statement in a closed session failed for another reason: %w", err)
	}
	return nil
}
