package holder

import (
	"context"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

func cannotFollow(err error) error {
	return lockengine.Errorf(lockengine.Unavailable, "cannot check for the views and tables behind it, which are locked as well: %v", err)
}

// movesRows reports whether work of this kind can read or write rows through a table.
func movesRows(k lockengine.Kind) bool {
	return k != lockengine.KindMetadata && k != lockengine.KindOptimize && k != lockengine.KindTest && k != lockengine.KindRebuild
}

func followedTables(r lockengine.Request, resources []lockengine.Resource) []lockengine.Table {
	var tables []lockengine.Table
	for _, resource := range resources {
		if t, err := lockengine.ParseCanonical(resource.Table); err == nil && !r.NoViews {
			tables = append(tables, t)
		}
	}
	return tables
}

// reaches reports whether work of a kind also touches the table at the end of a link.
func reaches(k lockengine.Kind, link inspect.LinkKind) bool {
	switch link {
	case inspect.LinkAlias:
		return true
	case inspect.LinkSelect:
		return k == lockengine.KindRead
	case inspect.LinkFeed:
		return movesRows(k) && k != lockengine.KindRead
	}
	return movesRows(k)
}

// follow adds, for each resource of a request, the same on every table that it reaches.
func follow(request lockengine.Request, database string, resources []lockengine.Resource, links inspect.Links) ([]lockengine.Resource, error) {
	all := slices.Clone(resources)
	// A stronger lock on a table hides the others there, which can lead elsewhere: a read of a view that is also replaced.
	for _, lock := range request.Locks {
		alone, err := lockengine.Request{Locks: []lockengine.Lock{lock}, BesideAppends: request.BesideAppends, BesideReads: request.BesideReads}.Resources(database)
		if err != nil {
			return nil, err
		}
		all = append(all, alone...)
	}
	seen := make(map[lockengine.Resource]bool)
	for i := 0; i < len(all); i++ {
		r := all[i]
		r.Via = ""
		table, err := lockengine.ParseCanonical(r.Table)
		if err != nil || seen[r] {
			continue
		}
		seen[r] = true
		for _, link := range links[table] {
			if reaches(r.Kind, link.Kind) {
				r.Table, r.Via = link.To.String(), link.Why
				all = append(all, r)
			}
		}
	}
	return lockengine.Normalize(all)
}

// Resolve checks a request and returns what it would lock now, views included.
func (c *Client) Resolve(ctx context.Context, r lockengine.Request) ([]lockengine.Resource, error) {
	return c.resolve(ctx, r, c.ClickHouse().Database(), false)
}

func (c *Client) resolve(ctx context.Context, r lockengine.Request, database string, mayAssume bool) ([]lockengine.Resource, error) {
	named, err := r.Resources(database)
	if err != nil {
		return nil, err
	}
	tables := followedTables(r, named)
	if len(tables) == 0 || mayAssume && c.KnownUnlinked(tables) {
		return named, nil
	}
	links, err := c.Links.Start(tables)(ctx)
	if err != nil {
		return nil, cannotFollow(err)
	}
	return follow(r, database, named, links)
}

// Preview returns what a request would wait for if it were made now, one reason
// per busy table. It takes nothing.
func (c *Client) Preview(ctx context.Context, r lockengine.Request) ([]lockengine.Reason, error) {
	resources, err := c.Resolve(ctx, r)
	if err != nil {
		return nil, err
	}
	claims := lockengine.Claims(resources)
	keys := make([]lockengine.QueueKey, len(claims))
	for i, claim := range claims {
		keys[i] = claim.Line
	}
	queues, err := c.DB.Queues(ctx, keys)
	if err != nil {
		return nil, err
	}
	var reasons []lockengine.Reason
	for i, queue := range queues {
		if reason := queue.Preview(&lockengine.Entry{Parts: claims[i].Parts}); reason != nil {
			reasons = append(reasons, *reason)
		}
	}
	l := &lease.Lease{Resources: resources}
	if changed := l.Tables(lease.IsChange); len(reasons) == 0 && len(changed) > 0 {
		found, err := c.Mutations.Start(changed)(ctx)
		if reason := c.unownedMutation(ctx, l, found, err); reason != nil {
			reasons = append(reasons, *reason)
		}
	}
	return reasons, nil
}
