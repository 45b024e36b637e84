// Package metrics serves the state of the locks to Prometheus.
//
// Most leases never pass through a server, so everything is read from
// PostgreSQL at the scrape, and all servers report the same. No label names a
// table, job or person: the series are few, and the route needs no token.
package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/buildinfo"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// readFor is under the ten seconds that Prometheus waits by default.
	readFor = 8 * time.Second
	// readEvery keeps strangers from loading the services through this route.
	readEvery = time.Second
)

// NewRegistry returns one with the standard metrics of a Go process.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// Locks collects the state of the locks. A scrape in progress gives up when ctx ends.
func Locks(ctx context.Context, m admin.Admin, log *zap.Logger) prometheus.Collector {
	return &collector{ctx: ctx, locks: m, log: log, history: newHistory()}
}

type collector struct {
	ctx   context.Context
	locks admin.Admin
	log   *zap.Logger

	mu      sync.Mutex
	history *history
	last    gauges
	readAt  time.Time
}

// Describe names nothing, since the gauges are absent while PostgreSQL is.
func (c *collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.readAt) >= readEvery {
		c.last, c.readAt = c.read(), time.Now()
	}
	for _, g := range c.last {
		out <- g
	}
	c.history.collect(out)
}

// read leaves out what it cannot know. A zero would say that nothing is stuck.
func (c *collector) read() gauges {
	ctx, cancel := context.WithTimeout(c.ctx, readFor)
	defer cancel()
	g, err := c.readLocks(ctx)
	if err != nil {
		c.log.Warn("cannot read the locks for a scrape", zap.Error(err))
	}
	g.add("postgresql_up", "Whether the locks could be read from PostgreSQL.", truth(err == nil))
	g.addLabelled("build_info", "Always 1. The label is this server's version.", "version", map[string]int{buildinfo.Version(): 1})
	g.add("long_wait_threshold_seconds", "The setting timing.long_wait.", c.locks.Timing().LongWait.Seconds())
	return g
}

func (c *collector) readLocks(ctx context.Context) (gauges, error) {
	outbox, err := c.locks.DB.Query.OutboxBacklog(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.history.catchUp(ctx, c.locks.DB); err != nil {
		return nil, err
	}
	list, err := c.locks.List(ctx, admin.Filter{})
	if err != nil {
		return nil, err
	}
	var g gauges
	g.addHolders(list.Holders)
	g.addWaiters(list.Waiters)
	g.add("outbox_operations", "Operations that a lock workflow has yet to decide.", outbox.Operations)
	g.add("outbox_oldest_seconds", "Age of the oldest such operation.", outbox.OldestSeconds)
	g.add("clickhouse_up", "0 if a replica of ClickHouse did not list its running statements. It is asked only while a lease is live.", truth(list.StatementsError == ""))
	return g, nil
}

type gauges []prometheus.Metric

func (g *gauges) addHolders(holders []admin.Holder) {
	states := map[string]int{admin.StateHeld: 0, admin.StateReleasing: 0, admin.StateStale: 0}
	var longHeld float64
	var oldest time.Duration
	for _, h := range holders {
		states[h.Shown]++
		longHeld += truth(h.LongHeld)
		if h.ReleasingAt != nil {
			oldest = max(oldest, h.Now.Sub(*h.ReleasingAt))
		}
	}
	g.addLabelled("holders", "Leases that hold locks.", "state", states)
	g.add("long_held_holders", "Holders past timing.long_held and three times their step's median.", longHeld)
	g.add("oldest_releasing_seconds", "For how long the slowest Releasing holder has been so.", oldest.Seconds())
}

func (g *gauges) addWaiters(waiters []admin.Waiter) {
	reasons := make(map[string]int)
	for _, code := range []lockengine.ReasonCode{
		lockengine.HeldByStep, lockengine.HeldByChange, lockengine.HeldByOptimize, lockengine.Releasing,
		lockengine.BehindChange, lockengine.BehindStep, lockengine.UnownedMutation, lockengine.Starting,
	} {
		reasons[string(code)] = 0
	}
	var oldest time.Duration
	for _, w := range waiters {
		reasons[string(w.Reason.Code)]++
		oldest = max(oldest, w.Now.Sub(w.RequestedAt))
	}
	g.addLabelled("waiters", "Requests that wait for locks.", "reason", reasons)
	g.add("oldest_wait_seconds", "For how long the oldest waiter has waited.", oldest.Seconds())
}

const prefix = "tablelock_"

func (g *gauges) add(name, help string, value float64) {
	*g = append(*g, prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, nil), prometheus.GaugeValue, value))
}

func (g *gauges) addLabelled(name, help, label string, counts map[string]int) {
	desc := prometheus.NewDesc(prefix+name, help, []string{label}, nil)
	for value, n := range counts {
		*g = append(*g, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(n), value))
	}
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
