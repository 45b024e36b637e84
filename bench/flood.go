package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
)

// asked is a request, with when it was sent and when it was stored.
type asked struct {
	id           string
	sent, stored time.Time
	token        uint64
}

// flood has separate clients ask for different sources of one table as fast as
// they can. Each withdraws a request 50 requests later, granted or not.
func (b *bench) flood(ctx context.Context) error {
	table := b.name()
	var (
		mu       sync.Mutex
		requests []asked
		clients  errgroup.Group
	)
	end := time.Now().Add(b.scale.flood)
	for client := range b.clients {
		clients.Go(func() error {
			own, err := b.floodAs(ctx, client, table, end)
			mu.Lock()
			defer mu.Unlock()
			requests = append(requests, own...)
			return err
		})
	}
	stall, err := b.longestStall(ctx, end)
	if err = errors.Join(err, clients.Wait()); err != nil {
		return err
	}
	if err := b.settled(ctx, 0); err != nil {
		return err
	}
	granted, err := b.withTokens(ctx, requests)
	if err != nil {
		return err
	}
	b.rate("flood: requests", len(requests), b.scale.flood)
	b.rate("flood: grants", len(granted), b.scale.flood)
	b.atMost("flood: longest stall, seconds", stall.Seconds(), 2)
	b.atMost("flood: grants out of order", float64(outOfOrder(granted)), 0)
	return nil
}

func (b *bench) floodAs(ctx context.Context, client int, table string, end time.Time) (own []asked, err error) {
	const outstanding = 50
	separator := "?"
	if strings.Contains(b.stack.DatabaseURL, "?") {
		separator = "&"
	}
	m, err := b.open(ctx, separator+"pool_max_conns=1")
	if err != nil {
		return nil, err
	}
	defer m.Close()
	for released := 0; released < len(own) || time.Now().Before(end); {
		sent := time.Now()
		if sent.Before(end) {
			l, err := m.Request(ctx, holder.Request{Request: lockengine.Dimension(table, fmt.Sprint(client, "-", len(own))), Remote: &holder.Remote{}})
			if err != nil {
				return own, err
			}
			own = append(own, asked{id: l.ID, sent: sent, stored: time.Now()})
		}
		if len(own)-released > outstanding || !sent.Before(end) && released < len(own) {
			if _, err := m.Release(ctx, own[released].id, lease.Cancelled, ""); err != nil {
				return own, err
			}
			released++
		}
	}
	return own, nil
}

// longestStall is the longest time for which operations were waiting and none was published.
func (b *bench) longestStall(ctx context.Context, end time.Time) (longest time.Duration, err error) {
	last, moved := -1, time.Now()
	for err == nil && time.Now().Before(end) {
		var applied int
		applied, err = b.count(ctx, "SELECT CASE WHEN EXISTS (SELECT FROM tablelock.outbox) THEN coalesce(sum(applied), 0) ELSE -1 END FROM tablelock.lines")
		if longest = max(longest, time.Since(moved)); applied != last || applied < 0 {
			last, moved = applied, time.Now()
		}
		err = cmp.Or(err, pause(ctx, 20*time.Millisecond))
	}
	return longest, err
}

func (b *bench) withTokens(ctx context.Context, requests []asked) (granted []asked, err error) {
	for some := range slices.Chunk(requests, 1000) {
		byID := make(map[string]asked)
		var ids []string
		for _, r := range some {
			byID[r.id], ids = r, append(ids, r.id)
		}
		leases, err := b.locks.DB.GetAll(ctx, ids)
		if err != nil {
			return nil, err
		}
		for _, l := range leases {
			r := byID[l.ID]
			if r.token = l.Tokens[l.Queues[0]]; r.token > 0 {
				granted = append(granted, r)
			}
		}
	}
	return granted, nil
}

// outOfOrder counts requests that were stored before another was even sent, and yet granted after it.
func outOfOrder(granted []asked) (n int) {
	slices.SortFunc(granted, func(a, b asked) int { return cmp.Compare(a.token, b.token) })
	var latestSent time.Time
	for _, r := range granted {
		if r.stored.Before(latestSent) {
			n++
		}
		if r.sent.After(latestSent) {
			latestSent = r.sent
		}
	}
	return n
}
