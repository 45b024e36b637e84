package server

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	tryFor      = 5 * time.Second
	tryEvery    = time.Second
	remindEvery = 30 * time.Second
)

// need is a service that a starting server waits for.
type need struct {
	name  string
	probe func(context.Context) error
	// use starts the part of the server that rests on the service. It may be nil.
	use func(context.Context) error

	met    bool
	err    error
	warned time.Time
}

// startup brings up each part of a server once its service has answered, since
// services start in any order. Later outages are each part's own business.
type startup struct {
	log                            *zap.Logger
	postgres, temporal, clickHouse need
}

func (s *Server) newStartup(opts Options) *startup {
	return &startup{
		log: s.log,
		postgres: need{
			name: "PostgreSQL",
			probe: func(ctx context.Context) error {
				conn, err := postgres.Probe(ctx, opts.DatabaseURL)
				if err != nil {
					return err
				}
				return conn.Close(ctx)
			},
			use: func(ctx context.Context) error {
				// This is tried again after an outage, which can come between the two.
				if !opts.OnlyProxy && s.Service == nil {
					if err := s.open(ctx, opts); err != nil {
						return err
					}
				}
				if s.Proxy == nil {
					return nil
				}
				return s.openProxy(ctx, opts)
			},
		},
		temporal: need{
			name:  "Temporal",
			probe: func(ctx context.Context) error { return reach.Temporal(ctx, s.Temporal, opts.Temporal) },
			use: func(context.Context) error {
				if opts.OnlyProxy {
					return nil
				}
				return s.work()
			},
		},
		clickHouse: need{name: "ClickHouse", probe: func(ctx context.Context) error { return s.clickHouse.Probe(ctx) }},
	}
}

func (u *startup) serving() bool  { return u.postgres.met }
func (u *startup) complete() bool { return u.postgres.met && u.temporal.met && u.clickHouse.met }

// until tries until done, and returns an error that waiting will not cure.
func (u *startup) until(ctx context.Context, done func() bool) error {
	for {
		if err := u.try(ctx); err != nil || done() {
			return err
		}
		if !task.Sleep(ctx, tryEvery) {
			return ctx.Err()
		}
	}
}

func (u *startup) try(ctx context.Context) error {
	var unmet []*need
	var probes sync.WaitGroup
	for _, n := range []*need{&u.postgres, &u.temporal, &u.clickHouse} {
		if !n.met {
			unmet = append(unmet, n)
			probes.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, tryFor)
				defer cancel()
				n.err = n.probe(ctx)
			})
		}
	}
	probes.Wait()
	// A server with a wrong setting must fail before it shares its timing with the others.
	var refusals error
	for _, n := range unmet {
		if refusal, ok := errors.AsType[*reach.Refusal](n.err); ok {
			refusals = errors.Join(refusals, refusal)
		}
	}
	if err := cmp.Or(ctx.Err(), refusals); err != nil {
		return err
	}
	for _, n := range unmet {
		if n.err == nil && n.use != nil {
			if n == &u.temporal && !u.serving() {
				continue // The lock worker needs PostgreSQL too.
			}
			if n.err = n.use(ctx); n.err != nil && !errors.Is(n.err, lockengine.Unavailable) {
				return n.err
			}
		}
		u.note(n)
	}
	return nil
}

func (u *startup) note(n *need) {
	n.met = n.err == nil
	switch {
	case n.met && !n.warned.IsZero():
		u.log.Info(n.name + " answers")
	case !n.met && time.Since(n.warned) > remindEvery:
		n.warned = time.Now()
		u.log.Warn("waiting for "+n.name, zap.Error(n.err))
	}
}
