package api

import (
	"context"
	"crypto/sha256"
	"maps"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-chi/chi/v5"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

// The flood limits, for each server. They mostly count calls in progress rather
// than calls a second: a client that waits for each answer cannot flood, however
// fast the machine is.
const (
	maxOrdinary = 64     // calls in progress, per token
	maxWaiting  = 20_000 // calls in progress that wait for a table or for events, per token
	maxPerLease = 64     // calls in progress of one operation on one lease, per token

	tokenRate, tokenBurst     = 2000, 4000 // calls a second, per token, those on a lease aside
	failureRate, failureBurst = 10, 100    // bad tokens a second, per address

	forgetAfter = 10 * time.Minute
)

type tokenHash [sha256.Size]byte

// lane is a set of calls that share a limit. Each lease has its own for each
// operation, so that nothing but its own renewals can crowd out a renewal.
type lane struct {
	token            tokenHash
	limit            string
	operation, lease string
}

type bucket struct {
	*rate.Limiter
	used time.Time
}

// flood refuses calls before they cost a query. What it remembers decides only
// who is limited, never who is let in.
type flood struct {
	mu       sync.Mutex
	inFlight map[lane]int
	// known has the tokens that were valid when last checked.
	known map[tokenHash]*bucket
	// failures has the addresses that sent bad tokens.
	failures map[netip.Addr]*bucket
	swept    time.Time
}

func newFlood() *flood {
	return &flood{inFlight: map[lane]int{}, known: map[tokenHash]*bucket{}, failures: map[netip.Addr]*bucket{}}
}

// pass is one call that was let in.
type pass struct {
	flood   *flood
	lane    lane
	address netip.Addr
}

func (f *flood) allow(r *http.Request, operation *openapi3.Operation, token string) (pass, error) {
	// The calls of a listener that is not TCP share the zero address.
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	p := pass{flood: f, address: peer.Addr(), lane: lane{token: sha256.Sum256([]byte(token))}}
	p.lane.limit = limitOf(operation)
	most, what := maxOrdinary, "calls"
	switch p.lane.limit {
	case "waiting":
		most, what = maxWaiting, "waiting calls"
	case "lease":
		most, what = maxPerLease, "such calls on this lease"
		p.lane.operation, p.lane.lease = operation.OperationID, chi.URLParam(r, "id")
	}

	now := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sweep(now)
	if f.inFlight[p.lane] >= most {
		return pass{}, lockengine.Errorf(lockengine.RateLimited, "this token already has %d %s in progress; wait for their answers", most, what)
	}
	// A holder must be able to renew at a server that has never seen its token,
	// from behind the same proxy as someone who floods it. The directory throttles those.
	if p.lane.limit != "lease" {
		if err := f.spend(p, now); err != nil {
			return pass{}, err
		}
	}
	f.inFlight[p.lane]++
	return p, nil
}

func (f *flood) spend(p pass, now time.Time) error {
	if b := f.known[p.lane.token]; b != nil {
		if !b.AllowN(now, 1) {
			return lockengine.Errorf(lockengine.RateLimited, "this token is making over %d calls a second; slow down", tokenRate)
		}
	} else if b := f.failures[p.address]; b != nil && b.TokensAt(now) < 1 {
		return lockengine.Errorf(lockengine.RateLimited, "this address is sending over %d bad tokens a second; check the token", failureRate)
	}
	return nil
}

func (f *flood) sweep(now time.Time) {
	if now.Sub(f.swept) < time.Minute {
		return
	}
	f.swept = now
	maps.DeleteFunc(f.known, func(_ tokenHash, b *bucket) bool { return now.Sub(b.used) > forgetAfter })
	maps.DeleteFunc(f.failures, func(_ netip.Addr, b *bucket) bool { return b.TokensAt(now) >= failureBurst })
}

// accepted notes that the call's token is valid.
func (p pass) accepted() {
	f := p.flood
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.known[p.lane.token] == nil {
		f.known[p.lane.token] = &bucket{Limiter: rate.NewLimiter(tokenRate, tokenBurst)}
	}
	f.known[p.lane.token].used = time.Now()
}

// rejected notes that the call's token is bad.
func (p pass) rejected() {
	f := p.flood
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.known, p.lane.token)
	if f.failures[p.address] == nil {
		f.failures[p.address] = &bucket{Limiter: rate.NewLimiter(failureRate, failureBurst)}
	}
	f.failures[p.address].Allow()
}

func (p pass) leave() {
	f := p.flood
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inFlight[p.lane]--; f.inFlight[p.lane] == 0 {
		delete(f.inFlight, p.lane)
	}
}

// limitReads lets only so many plain reads run at once, whoever sends them. Slow
// ones would otherwise take every database connection, and renewals would wait
// behind them. A slot is freed before the answer is written, so a slow client keeps none.
func (g *authenticator) limitReads(slots int64) rest.StrictMiddlewareFunc {
	running := semaphore.NewWeighted(slots)
	return func(next rest.StrictHandlerFunc, _ string) rest.StrictHandlerFunc {
		return func(ctx context.Context, w http.ResponseWriter, r *http.Request, request any) (any, error) {
			if r.Method == http.MethodGet && limitOf(g.routes[routeName(r)].Operation) == "" {
				if err := running.Acquire(ctx, 1); err != nil {
					return nil, err
				}
				defer running.Release(1)
			}
			return next(ctx, w, r, request)
		}
	}
}

func limitOf(operation *openapi3.Operation) string {
	limit, _ := operation.Extensions["x-limit"].(string)
	return limit
}
