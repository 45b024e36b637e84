package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
)

const (
	// overlap is how far back each reading looks past the one before. A lease's
	// times are taken before its transaction commits, so they arrive out of order.
	overlap = time.Minute
	// longestGap bounds the work of a scrape that comes long after the last.
	longestGap = time.Hour
)

// history counts each lease's grant and ending once, from this process's start.
// Counting all rows afresh would be slow, and would fall as they are pruned.
type history struct {
	grants                prometheus.Counter
	endings               *prometheus.CounterVec
	waits, holds, release prometheus.Histogram

	started, readAt time.Time
	// counted has the leases of the last reading, and whether they had ended.
	counted map[string]bool
}

func newHistory() *history {
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + name, Help: help, Buckets: []float64{.025, .1, .25, 1, 2.5, 10, 30, 60, 180, 600, 1800, 3600, 3 * 3600, 12 * 3600},
		})
	}
	h := &history{
		grants: prometheus.NewCounter(prometheus.CounterOpts{Name: prefix + "grants_total", Help: "Requests that came to hold their locks."}),
		endings: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "endings_total", Help: "Requests that ended, held or not.",
		}, []string{"outcome"}),
		waits:   histogram("wait_seconds", "From a request to its grant."),
		holds:   histogram("hold_seconds", "From a grant to the end of the holder's work."),
		release: histogram("release_seconds", "From the end of a holder's work until its locks passed on."),
		started: time.Now(), readAt: time.Now(),
	}
	for _, o := range []lease.Outcome{
		lease.Done, lease.Failed, lease.Cancelled, lease.Lost, lease.Refused, lease.Expired, lease.Aborted, lease.TakenOver, lease.ReleasedNow,
	} {
		h.endings.WithLabelValues(string(o))
	}
	return h
}

// catchUp sends only durations to PostgreSQL, so the two clocks need not agree.
func (h *history) catchUp(ctx context.Context, db *postgres.DB) error {
	began := time.Now()
	records, err := db.Query.RecentLeaseTimes(ctx, min(began.Sub(h.readAt)+overlap, longestGap))
	if err != nil {
		return err
	}
	counted := make(map[string]bool, len(records))
	for _, r := range records {
		isOurs := func(t *time.Time) bool { return t != nil && r.Now.Sub(*t) <= began.Sub(h.started) }
		ended, known := h.counted[r.ID]
		if !known && !r.IsAttempt && isOurs(r.GrantedAt) {
			h.grants.Inc()
			h.waits.Observe(r.GrantedAt.Sub(r.RequestedAt).Seconds())
		}
		if !ended && isOurs(r.EndedAt) {
			h.countEnding(r)
		}
		counted[r.ID] = r.EndedAt != nil
	}
	h.counted, h.readAt = counted, began
	return nil
}

func (h *history) countEnding(r query.RecentLeaseTimesRow) {
	h.endings.WithLabelValues(string(r.Outcome)).Inc()
	if !r.IsAttempt && r.GrantedAt != nil && r.ReleasingAt != nil {
		h.holds.Observe(r.ReleasingAt.Sub(*r.GrantedAt).Seconds())
		h.release.Observe(r.EndedAt.Sub(*r.ReleasingAt).Seconds())
	}
}

func (h *history) collect(out chan<- prometheus.Metric) {
	for _, c := range []prometheus.Collector{h.grants, h.endings, h.waits, h.holds, h.release} {
		c.Collect(out)
	}
}
