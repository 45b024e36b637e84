package proxy

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/lockengine"
)

// meter counts the statements of this process, which PostgreSQL never hears of.
type meter struct {
	relay.Locker
	statements *prometheus.CounterVec
	waits      prometheus.Histogram
}

func newMeter(w *waits) (*meter, []prometheus.Collector) {
	m := &meter{
		Locker: w,
		statements: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "tablelock_proxy_statements_total", Help: "Statements that reached this proxy.",
		}, []string{"protocol", "outcome"}),
		waits: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "tablelock_proxy_wait_seconds", Help: "From a statement's arrival until it was sent under a lock.",
			Buckets: []float64{.001, .01, .1, 1, 3, 10, 30, 60, 240},
		}),
	}
	// A series that first appears at 1 shows no increase, and the alert would miss that refusal.
	for _, protocol := range []string{"http", "native"} {
		m.statements.WithLabelValues(protocol, string(lockengine.Busy))
		m.statements.WithLabelValues(protocol, string(lockengine.Unavailable))
	}
	waiting := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "tablelock_proxy_waiting_statements", Help: "Statements that have waited for over a second, which proxy.max_waiting limits.",
	}, func() float64 { return float64(w.waiting.Load()) })
	return m, []prometheus.Collector{m.statements, m.waits, waiting}
}

func (m *meter) Begin(ctx context.Context, client relay.Client, s relay.Statement) (relay.Permit, error) {
	began := time.Now()
	permit, err := m.Locker.Begin(ctx, client, s)
	protocol, outcome := "http", "passed"
	if client.Native {
		protocol = "native"
	}
	switch {
	case err != nil && ctx.Err() != nil:
		outcome = string(lockengine.Cancelled)
	case err != nil:
		outcome = string(cmp.Or(lockengine.CodeOf(err), lockengine.Failed))
	case permit.Lease != nil:
		outcome = "locked"
		m.waits.Observe(time.Since(began).Seconds())
	}
	m.statements.WithLabelValues(protocol, outcome).Inc()
	return permit, err
}
