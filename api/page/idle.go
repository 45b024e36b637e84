package page

import (
	"net/http"
	"time"
)

const idleHeader = "Tablelock-Idle-Since"

// unlessIdle is for views that query ClickHouse. It skips their timed refresh while
// no lock has been asked for since the last one, so that a tab left open does not
// keep a service that sleeps when idle awake, and billed.
func unlessIdle(view handler) handler {
	return func(c *call) error {
		activity, err := c.service.Holder.DB.Query.Activity(c.ctx)
		if err != nil {
			return err
		}
		if activity.Live {
			return view(c)
		}
		c.idleSince = activity.LastEnd.UTC().Format(time.RFC3339Nano)
		if c.r.Header.Get(idleHeader) == c.idleSince {
			c.w.WriteHeader(http.StatusNoContent)
			return nil
		}
		c.w.Header().Set(idleHeader, c.idleSince)
		return view(c)
	}
}
