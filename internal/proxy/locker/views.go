package locker

import (
	"slices"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// viewsTrustedFor is how long a view that was made past this process can go unnoticed by a statement that
// takes no new lease. A new lease always checks afresh.
const viewsTrustedFor = 2 * time.Second

// reach returns what a lock takes, with the tables that its views lead to.
func (c *call) reach(l lockengine.Lock, noViews bool) ([]lockengine.Resource, error) {
	if noViews {
		return l.Resources("")
	}
	return c.reached.get(l, c.began.Add(-viewsTrustedFor), func() ([]lockengine.Resource, error) {
		return c.holder.Resolve(c.ctx, lockengine.Request{Locks: []lockengine.Lock{l}})
	})
}

// guarded reports whether a request writes one of proxy.tables, directly or through a view.
func (c *call) guarded(r lockengine.Request) (bool, error) {
	if c.locks == nil {
		return true, nil
	}
	matches := func(table string) bool {
		t, err := lockengine.ParseCanonical(table)
		return err != nil || c.locks(t)
	}
	for _, l := range r.Locks {
		if l.Kind == lockengine.KindRead {
			continue
		}
		if matches(l.Table) {
			return true, nil
		}
		reached, err := c.reach(l, r.NoViews)
		if err != nil || slices.ContainsFunc(reached, func(r lockengine.Resource) bool { return matches(r.Table) }) {
			return true, err
		}
	}
	return false, nil
}
