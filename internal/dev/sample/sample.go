// Package sample keeps a small warehouse busy, so that a newcomer sees every
// state of the page within a minute. Its loads, locks and statements are real.
// Only the trouble is arranged: a slow run, a process that stops reporting, and
// a mutation that is held back.
package sample

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/service"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// Configure adds the sample's loads to cfg, with their files under dir. It
// shortens the timings that cfg leaves at their defaults.
func Configure(cfg *config.Config, dir string) error {
	dir = filepath.Join(dir, "sample")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, l := range []struct {
		config.LoadJob
		sql string
	}{
		{config.LoadJob{Name: "sample-customers-crm", Kind: "dimension", Table: customers, Source: "CRM"}, fillCustomers("CRM", 8)},
		{config.LoadJob{Name: "sample-customers-erp", Kind: "dimension", Table: customers, Source: "ERP"}, fillCustomers("ERP", 8)},
		{config.LoadJob{Name: "sample-sales", Kind: "fact", Table: sales}, fillSales(6)},
		{config.LoadJob{Name: "sample-stock", Kind: "fact", Table: stock}, fillStock(4)},
		{config.LoadJob{Name: "sample-orders-sync", Kind: "lake-sync", Table: orders}, fillOrders(5)},
	} {
		l.SQLFile = filepath.Join(dir, l.Name+".sql")
		if err := os.WriteFile(l.SQLFile, []byte(l.sql+";\n"), 0o644); err != nil {
			return err
		}
		cfg.Loads = append(cfg.Loads, l.LoadJob)
	}
	cfg.Areas.Lake = append(cfg.Areas.Lake, "sample_lake.*")
	if len(cfg.Workflows) > 0 { // With none, every table has an owner already.
		cfg.Workflows = append(cfg.Workflows, config.Workflow{Name: "sample", Tables: []string{"sample_dwh.*", "sample_lake.*"}})
	}

	t, usual := &cfg.Timing, config.Default().Timing
	// These three depend on each other, so they change together or not at all.
	if t.Heartbeat == usual.Heartbeat && t.StaleAfter == usual.StaleAfter && t.TakeoverAfter == usual.TakeoverAfter {
		t.Heartbeat, t.StaleAfter, t.TakeoverAfter = 3*time.Second, 25*time.Second, 80*time.Second
	}
	if t.LongHeld == usual.LongHeld {
		t.LongHeld = 20 * time.Second
	}
	if t.LongWait == usual.LongWait {
		t.LongWait = 20 * time.Second
	}
	return nil
}

type sample struct {
	ops      *service.Service
	temporal client.Client
	log      *zap.Logger
	analyst  access.Principal
	// resume says that merges have been stopped.
	resume chan struct{}
}

// Run makes the sample's tables and keeps its jobs running until ctx ends.
func Run(ctx context.Context, o *service.Service, temporal client.Client, log *zap.Logger) error {
	s := &sample{ops: o, temporal: temporal, log: log, resume: make(chan struct{}, 1)}
	if err := s.prepare(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	w := s.worker()
	if err := w.Start(); err != nil {
		return fmt.Errorf("start the sample's worker: %w", err)
	}
	defer w.Stop()

	var running sync.WaitGroup
	for _, j := range jobs {
		running.Go(func() {
			s.repeat(ctx, j.after, j.pause, func(ctx context.Context) error { return s.runJob(ctx, j) })
		})
	}
	running.Go(func() { s.repeat(ctx, 0, 15*time.Second, s.dieHolding) })
	running.Go(func() { s.repeat(ctx, 14*time.Second, 20*time.Second, s.changeSales) })
	running.Go(func() { s.repeat(ctx, 0, 0, s.resumeMerges) })
	running.Wait()
	return nil
}

const analyst = "analyst@example.com"

// prepare may find everything there from an earlier run.
func (s *sample) prepare(ctx context.Context) (err error) {
	for _, sql := range schema {
		if err := s.ops.Holder.ClickHouse().Exec(ctx, sql); err != nil {
			return fmt.Errorf("make the sample's tables: %w", err)
		}
	}
	// A change runs with its submitter's rights. This user has no token.
	admin := access.Principal{Email: "system", Channel: "system", Permissions: []access.Permission{access.Admin}}
	_, roleErr := s.ops.Directory.AddRole(ctx, admin, "sample-analyst", []access.Permission{access.EditWarehouse})
	_, userErr := s.ops.Directory.AddUser(ctx, admin, analyst, []string{"sample-analyst"})
	for _, err := range []error{roleErr, userErr} {
		if err != nil && !errors.Is(err, lockengine.Conflict) {
			return fmt.Errorf("add the sample's user: %w", err)
		}
	}
	s.analyst, err = s.ops.Directory.Lookup(ctx, analyst, access.API)
	return err
}

// repeat goes on after a failure: people are meant to abort these jobs.
func (s *sample) repeat(ctx context.Context, after, pause time.Duration, run func(context.Context) error) {
	for wait := after; task.Sleep(ctx, wait); wait = pause {
		if err := run(ctx); err != nil && ctx.Err() == nil {
			s.log.Info("a sample job ended early", zap.Error(err))
		}
	}
}
