package native

import "time"

// fenceSettings make ClickHouse close the connection if it is silent for 4 to 5 s after the query.
var fenceSettings = map[string]string{"idle_connection_timeout": "4", "poll_interval": "1"}

// fenceIdle is how long the fence stays up between statements.
const fenceIdle = time.Second

// fence keeps a proxy that froze after checking a lease from writing when it wakes. A write is sent
// only on a connection whose last query had fenceSettings, and nothing is sent between the check and
// the write. So the write starts within lease.NativeFenceDelay of the check, or finds the connection closed.
//
// A steady writer keeps the fence up at no cost. A connection that goes idle has it lowered by a query
// without those settings, so that it needs no pings, and outlives a pause of the proxy.
type fence struct {
	// up means that ClickHouse is certain to have the short timeout.
	up bool
	// lowerAt is zero if it is certain not to.
	lowerAt time.Time
}

// note records the end of a query. One that failed may have done so before ClickHouse took its settings.
func (f *fence) note(fenced, succeeded bool) {
	switch {
	case fenced && (succeeded || f.up):
		f.up, f.lowerAt = true, time.Now().Add(fenceIdle)
	case fenced || !succeeded && !f.lowerAt.IsZero():
		f.up, f.lowerAt = false, time.Now().Add(fenceIdle)
	default:
		f.up, f.lowerAt = false, time.Time{}
	}
}

func (f *fence) due() bool { return !f.lowerAt.IsZero() && !time.Now().Before(f.lowerAt) }

// raiseFence reports whether the fence is up. It cannot be for a user who may not change its settings.
func (s *session) raiseFence() (bool, error) {
	if err := s.learnChangeable(); err != nil {
		return false, err
	}
	for name := range fenceSettings {
		if !s.changeable[name] {
			return false, nil
		}
	}
	// After a pause ClickHouse may have hung up, and it is better to learn that before sending.
	if s.fence.up && !s.fence.due() {
		return true, nil
	}
	return true, s.noOp(true)
}

// lowerFence fails only if the session has ended.
func (s *session) lowerFence() error {
	if s.fence.lowerAt.IsZero() {
		return nil
	}
	// A query that ClickHouse refuses for a quota, say, has still had its settings taken.
	if err := s.noOp(false); s.ctx.Err() != nil {
		return err
	}
	s.fence.up, s.fence.lowerAt = false, time.Time{}
	return nil
}
