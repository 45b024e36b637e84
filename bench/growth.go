package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

// growth compares what the server spends on a request with few live leases and with many.
// It compares processor time, the server's and PostgreSQL's, which a busy machine distorts less than latency.
func (b *bench) growth(ctx context.Context) error {
	token, err := auth.New(b.locks.DB).Bootstrap(ctx, "bench@example.com")
	if err != nil {
		return err
	}
	api, err := rest.New(b.serverURL, token, access.API)
	if err != nil {
		return err
	}
	refresh, err := b.locksPage(ctx, token)
	if err != nil {
		return err
	}
	short, long, other := b.name(), b.name(), b.name()
	var read []string
	for range 10 {
		read = append(read, b.name())
	}
	c := crowd{bench: b}
	defer c.leave(ctx)
	add := func(readers int, waiters map[string]int) error {
		var err error
		for _, table := range read {
			err = errors.Join(err, c.add(ctx, lockengine.Read(table), readers/len(read), true))
		}
		for table, n := range waiters {
			err = errors.Join(err, c.add(ctx, lockengine.Fact(table), n, false))
		}
		return errors.Join(err, b.settled(ctx, len(c.leases)))
	}
	for _, table := range []string{short, long, other} {
		if err := c.add(ctx, lockengine.Fact(table), 1, true); err != nil {
			return err
		}
	}

	// Both crowds fill the page's first screen, so it shows the same rows.
	few, many := b.fewWaiters, b.manyWaiters
	if err := add(few/5, map[string]int{short: few, long: few / 2, other: few / 2}); err != nil {
		return err
	}
	small, err := b.costOf(ctx, fmt.Sprintf("refreshing the Locks view, %d live leases", len(c.leases)), refresh)
	if err != nil {
		return err
	}
	if err := add(many*2/5, map[string]int{long: many - few/2, other: many - few/2}); err != nil {
		return err
	}
	large, err := b.costOf(ctx, fmt.Sprintf("refreshing the Locks view, %d live leases", len(c.leases)), refresh)
	if err != nil {
		return err
	}
	b.atMost("cost of a refresh, many live leases / a tenth as many", large/small, 1.5)

	var joins []float64
	for _, queue := range []struct {
		table   string
		waiters int
	}{{short, few}, {long, many}} {
		cost, err := b.costOf(ctx, fmt.Sprintf("joining %d waiters over REST", queue.waiters), func() error {
			joined, err := api.AcquireWithResponse(ctx, &rest.AcquireParams{PollSeconds: new(0.0)}, rest.AcquireRequest{Locks: lockengine.Fact(queue.table).Locks})
			if err != nil {
				return err
			}
			c.leases = append(c.leases, joined.JSON200.ID)
			if joined.JSON200.Reason.Code != lockengine.HeldByStep {
				return fmt.Errorf("the waiter was told %q", joined.JSON200.Reason.Message)
			}
			return nil
		})
		if err = errors.Join(err, b.settled(ctx, len(c.leases))); err != nil {
			return err
		}
		joins = append(joins, cost)
	}
	b.atMost("cost of joining, long queue / short queue", joins[1]/joins[0], 1.5)
	return nil
}

// costOf repeats a call, and returns the milliseconds of processor time that each cost the server and PostgreSQL,
// beyond what they use in as long a time without calls. Without /proc it returns the median latency.
func (b *bench) costOf(ctx context.Context, name string, call func() error) (float64, error) {
	var busy, idle cpuUse
	var took samples
	start := time.Now()
	err := b.spend(&busy, b.calls, func() error {
		for range b.calls {
			began := time.Now()
			if err := call(); err != nil {
				return err
			}
			took = append(took, time.Since(began))
		}
		return nil
	})
	length := time.Since(start)
	err = errors.Join(err, b.spend(&idle, b.calls, func() error { return pause(ctx, length) }))
	p50, n := b.latency(name, took), float64(b.calls)
	server, database := (busy.Server-idle.Server)/n, (busy.PostgreSQL-idle.PostgreSQL)/n
	if server+database <= 0 {
		return p50, err
	}
	show("%s: %.1f ms in the server and %.1f ms in PostgreSQL, which idle at %.1f%% of a core", name, server, database, (idle.Server+idle.PostgreSQL)/length.Seconds()/10)
	return server + database, err
}

// locksPage signs in, and returns a function that loads the Locks view.
func (b *bench) locksPage(ctx context.Context, token string) (func() error, error) {
	jar, err := cookiejar.New(nil)
	if err != nil {
		return nil, err
	}
	browser := http.Client{Jar: jar}
	load := func(method, path string, form url.Values) error {
		req, err := http.NewRequestWithContext(ctx, method, b.serverURL+path, strings.NewReader(form.Encode()))
		if err != nil {
			return err
		}
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		resp, err := browser.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if _, err = io.Copy(io.Discard, resp.Body); err == nil && (resp.StatusCode != http.StatusOK || resp.Request.URL.Path != "/locks") {
			err = fmt.Errorf("%s answered %s", resp.Request.URL.Path, resp.Status)
		}
		return err
	}
	return func() error { return load(http.MethodGet, "/locks", nil) }, load(http.MethodPost, "/sign-in", url.Values{"token": {token}, "next": {"/locks"}})
}

// crowd is many leases that no process renews or polls, so that only the measured calls cost anything.
type crowd struct {
	*bench
	leases []string
}

func (c *crowd) add(ctx context.Context, request lockengine.Request, n int, hold bool) error {
	request.NoViews = true
	added := make([]string, n)
	var all errgroup.Group
	all.SetLimit(16)
	for i := range added {
		all.Go(func() error {
			l, err := c.locks.Request(ctx, holder.Request{Request: request, Who: lockengine.Who{Job: c.name()}, Remote: &holder.Remote{}})
			if err != nil {
				return err
			}
			added[i] = l.ID
			if _, err = c.locks.DB.Pool().Exec(ctx, "UPDATE tablelock.leases SET stale_after = '1h', takeover_after = '1h' WHERE id = $1", l.ID); err == nil && hold {
				_, err = c.locks.Await(ctx, l.ID, nil)
			}
			return err
		})
	}
	err := all.Wait()
	c.leases = append(c.leases, added...)
	return err
}

// leave ends the newest first, so that no waiter is granted on the way.
func (c *crowd) leave(ctx context.Context) {
	var all errgroup.Group
	all.SetLimit(16)
	for _, id := range slices.Backward(c.leases) {
		all.Go(func() error {
			_, err := c.locks.Release(ctx, id, lease.Cancelled, "")
			return err
		})
	}
	if err := errors.Join(all.Wait(), c.settled(ctx, 0)); err != nil {
		show("ending the crowd's leases: %v", err)
	}
}

// wideRequest compares one request for many tables, such as a large dbt selection makes, with
// requests for a tenth as many. The cost is every program's, from the request until the locks have passed on.
func (b *bench) wideRequest(ctx context.Context) error {
	var all lockengine.Request
	for range b.wide {
		all.Locks = append(all.Locks, lockengine.Fact(b.name()).Locks...)
	}
	var perTable []float64
	// The first starts the tables' workflows. The other two lock each table once.
	for _, c := range []struct {
		tables int
		are    string
	}{{b.wide, "new"}, {b.wide / 10, "known"}, {b.wide, "known"}} {
		use := cpuUse{Name: fmt.Sprintf("acquiring %d %s tables at once", c.tables, c.are)}
		var took samples
		for locks := range slices.Chunk(all.Locks, c.tables) {
			began := time.Now()
			if err := b.spend(&use, len(locks), func() error {
				return errors.Join(b.locks.Hold(ctx, holder.Request{Request: lockengine.Request{Locks: locks}}, nil, func(context.Context, *holder.Holding) error {
					took = append(took, time.Since(began))
					return nil
				}), b.settled(ctx, 0))
			}); err != nil {
				return err
			}
		}
		b.cpu(use)
		p50 := b.latency(use.Name, took)
		perTable = append(perTable, cmp.Or((use.Client+use.Server+use.Temporal+use.PostgreSQL+use.ClickHouse)/float64(b.wide), p50/float64(c.tables)))
	}
	b.atMost("cost per table, a request for many / for a tenth as many", perTable[2]/perTable[1], 1.5)
	return nil
}
