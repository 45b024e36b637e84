// Package recovery does what no holder can do for itself: it resends signals, takes
// over dead holders, finishes slow releases and breaks deadlocks. It runs in servers,
// and any number of them may run it at once.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/lease/release"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/internal/temporal/contract"
)

// Supervisor is a server's client for locks. Its process must also run the lock worker.
type Supervisor struct {
	*holder.Client
	config   config.Config
	returns  returns
	retiring backend.Usage
	// unknownNode is pulled when a holder is on a node that the settings do not know.
	unknownNode task.Trigger
}

// Open connects as holder.Open does, but shares the configuration's timing and fence with the other processes.
func Open(ctx context.Context, opts backend.Options, cfg config.Config) (*Supervisor, error) {
	b, err := backend.Open(ctx, opts, cfg.ClickHouse.Writers...)
	if err != nil {
		return nil, err
	}
	s := &Supervisor{config: cfg, unknownNode: task.NewTrigger()}
	if err := shareSettings(ctx, b, cfg); err != nil {
		b.Close()
		return nil, err
	}
	s.Client = holder.New(b, release.ForServer(b))
	// An idle ClickHouse is left alone, so only a holder can tell that it has moved to another host.
	b.DB.Subscribe(postgres.DiscoverChannel, func(node string) {
		if node != "" {
			b.Rediscover()
			s.unknownNode.Pull()
		}
	})
	return s, nil
}

// Start runs the chores until the returned function is called.
func (s *Supervisor) Start() (stop func()) {
	heartbeat := s.config.Timing.Heartbeat
	tick, h := min(heartbeat, 500*time.Millisecond), &health{gap: s.config.Timing.StaleAfter}
	chores := task.NewGroup(s.Tasks)
	chores.Repeat(s.Log,
		task.Chore{Name: "resend signals", Every: tick, Run: s.resend},
		task.Chore{Name: "find unfinished releases", Every: release.CheckEvery, Run: s.Releaser.AdoptAbandoned},
		task.Chore{Name: "take over stale holders", Every: tick, Run: func(ctx context.Context) error { return s.endOverdue(ctx, h) }},
		task.Chore{Name: "reach Temporal and ClickHouse", Every: min(heartbeat, 2*time.Second), Run: func(ctx context.Context) error { return s.probe(ctx, h) }},
		task.Chore{Name: "check workflows that hold locks", Every: heartbeat, Run: s.endClosedRuns},
		task.Chore{Name: "tell workflows of ended leases", Every: tick, Early: s.Releaser.Unnotified, Run: s.tell},
		task.Chore{Name: "check for deadlocks", Every: tick, Run: s.untangle},
		task.Chore{Name: "close gates for older workers", Every: tick, Run: s.DB.CloseGates},
		task.Chore{Name: "retire idle queues", Every: goneAfter, Run: s.Retire},
		task.Chore{Name: "restart merges", Every: time.Second, Run: s.Releaser.RestartMerges},
		task.Chore{Name: "share settings", Every: max(heartbeat, 2*time.Second), Early: s.unknownNode, Run: func(ctx context.Context) error { return shareSettings(ctx, s.Backend, s.config) }},
		task.Chore{Name: "notice replicas that have returned", Every: heartbeat, Run: s.noticeReturns},
		task.Chore{Name: "prune history", Every: 10 * time.Minute, Run: s.prune},
	)
	return chores.Close
}

// shareSettings keeps what was known of ClickHouse while it cannot be reached.
func shareSettings(ctx context.Context, b *backend.Backend, cfg config.Config) error {
	ctx, cancel := context.WithTimeout(ctx, 3*backend.CallTimeout)
	defer cancel()
	s, err := b.StoredSettings(ctx)
	if err != nil {
		return err
	}
	s.Timing, s.Fence, s.Cluster, s.Version = cfg.Timing, cfg.ClickHouse.Fence, cfg.ClickHouse.Cluster, b.Process.Version
	s.AwaitsReplicas = s.Cluster != ""
	b.Warehouse.SetCluster(s.Cluster)
	if err := b.Discover(ctx); err != nil {
		if b.Rediscover(); ctx.Err() == nil {
			b.Log.Warn("cannot reach all of ClickHouse", zap.Error(err))
		}
	}
	if login, err := b.Warehouse.Login(ctx); err == nil {
		s.Node, s.Logins = login.Node, b.Warehouse.Identities()
		slices.SortFunc(s.Logins, func(a, b lease.Identity) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.User, b.User)) })
	}
	b.SetSettings(s)
	for node, name := range b.Warehouse.Replicas() {
		err = cmp.Or(err, b.DB.Query.NameReplica(ctx, node, name))
	}
	return cmp.Or(err, b.DB.Query.ShareSettings(ctx, s))
}

func (s *Supervisor) resend(ctx context.Context) error {
	unsent, err := s.DB.Query.UnsentQueues(ctx)
	for _, key := range unsent {
		s.DB.OnOutgoing(postgres.Outgoing{Queue: key})
	}
	late, lateErr := s.DB.Query.LateQueues(ctx)
	var signals errgroup.Group
	signals.SetLimit(8)
	for _, key := range late {
		signals.Go(func() error {
			s.Signal(key, contract.Batch{})
			return nil
		})
	}
	return errors.Join(cmp.Or(err, lateErr), signals.Wait())
}

func (s *Supervisor) prune(ctx context.Context) error {
	for {
		if more, err := s.DB.Query.PruneLeases(ctx, s.config.Retention.History, s.config.Retention.Audit); !more {
			return cmp.Or(err, s.DB.Query.PruneJobs(ctx, time.Now().Add(-s.config.Retention.History)))
		}
	}
}
