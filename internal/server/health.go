package server

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/reach"
)

// health is the answer of /readyz. It needs no token, so it names no host and no cause.
type health struct {
	// Ready needs Temporal and ClickHouse to have answered once, so that a rollout
	// stops at a wrong address. Their later outages do not count: holders must
	// still renew, and operators still look.
	Ready      bool `json:"ready"`
	PostgreSQL bool `json:"postgresql"`
	Temporal   bool `json:"temporal"`
	// ClickHouse keeps its last answer while no lease is live. Asking would keep a
	// service that sleeps when idle awake, and billed.
	ClickHouse bool `json:"clickhouse"`
}

const (
	// probeFor is under the one second that a Kubernetes probe waits by default.
	probeFor = 800 * time.Millisecond
	// probeEvery keeps strangers from loading the services through this route.
	probeEvery = 500 * time.Millisecond
)

type readiness struct {
	server *Server
	front  *front

	mu     sync.Mutex
	last   health
	probed time.Time
}

func (r *readiness) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	h := r.probe()
	h.Ready = r.started() && h.PostgreSQL && r.server.serving.Err() == nil
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	if !h.Ready {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(h) // fails only when the client has left
}

func (r *readiness) started() bool {
	select {
	case <-r.server.started:
		return true
	default:
		return false
	}
}

// inUse reports whether a lease is known to be live. It leaves time to ask ClickHouse.
func (r *readiness) inUse(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeFor/2)
	defer cancel()
	activity, _ := r.server.db.Query.Activity(ctx) // PostgreSQL has a probe of its own.
	return activity.Live
}

func (r *readiness) probe() health {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.probed) < probeEvery {
		return r.last
	}
	s := r.server
	ctx, cancel := context.WithTimeout(s.serving, probeFor)
	defer cancel()
	var probes sync.WaitGroup
	// db is set before the routes are.
	probes.Go(func() {
		r.last.PostgreSQL = r.front.routes.Load() != nil && s.db.Ping(ctx) == nil
	})
	probes.Go(func() {
		// Starting took an answer from ClickHouse.
		if r.started() && (r.probed.IsZero() || r.last.ClickHouse) && !r.inUse(ctx) {
			r.last.ClickHouse = true
		} else {
			r.last.ClickHouse = s.clickHouse.Probe(ctx) == nil
		}
	})
	probes.Go(func() { r.last.Temporal = reach.TemporalAnswers(ctx, s.Temporal) == nil })
	probes.Wait()
	r.probed = time.Now()
	return r.last
}
