// Package demo runs jobs that collide in a real ClickHouse, without locks and
// with them, and counts the damage.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.temporal.io/sdk/client"
	sdkworker "go.temporal.io/sdk/worker"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/scan"
	"github.com/tablelock/tablelock/internal/server"
	"github.com/tablelock/tablelock/worker"
)

const (
	jobQueue = "jobs"
	// patience is far more than the collisions need, even on a loaded machine.
	patience = 3 * time.Minute
	// shortTiming has the killed worker's lock taken over in seconds.
	shortTiming = "timing: {heartbeat: 1s, stale_after: 10s, takeover_after: 10s}"
)

// theatre is what all trials share.
type theatre struct {
	temporal client.Client
	// locks only watches.
	locks      *holder.Client
	workerArgs []string
}

// Run starts a throwaway stack and runs every collision both ways. With
// workerArgs, the current binary must call Worker.
func Run(ctx context.Context, progress io.Writer, workerArgs []string) (_ Report, err error) {
	fmt.Fprintln(progress, "Starting Temporal, PostgreSQL and ClickHouse")
	stack, err := devstack.Start(ctx, devstack.Options{Progress: progress})
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, stack.Close()) }()
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("gave up after %v", patience))
	defer cancel()
	base := trialSpec{DatabaseURL: stack.DatabaseURL, ClickHouseURL: stack.ClickHouseNodes[0].URL, TemporalAddress: stack.TemporalAddress}

	// This plugin does what `tablelock serve` would: it grants, and takes over.
	settings := base.pluginConfig()
	settings.Standalone, settings.ConfigFile = true, filepath.Join(stack.Dir(), "tablelock.yaml")
	if err := os.WriteFile(settings.ConfigFile, []byte(shortTiming), 0o600); err != nil {
		return Report{}, err
	}
	granting, err := worker.NewPlugin(ctx, settings)
	if err != nil {
		return Report{}, err
	}
	defer granting.Close()

	proxy, err := startProxy(ctx, &base)
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, proxy.Close()) }()

	th := &theatre{workerArgs: workerArgs}
	if th.temporal, err = dial(ctx, base.TemporalAddress); err != nil {
		return Report{}, err
	}
	defer th.temporal.Close()
	if th.locks, err = holder.Open(ctx, backend.Options{DatabaseURL: base.DatabaseURL, ClickHouseURL: base.ClickHouseURL, Temporal: th.temporal}); err != nil {
		return Report{}, err
	}
	defer th.locks.Close()
	jobs := sdkworker.New(th.temporal, jobQueue, sdkworker.Options{})
	jobs.RegisterWorkflow(runJob)
	if err := jobs.Start(); err != nil {
		return Report{}, err
	}
	defer jobs.Stop()

	fmt.Fprintln(progress, "Running five collisions, without locks and with them")
	return th.performAll(ctx, base)
}

// startProxy sets the spec's ProxyURL.
func startProxy(ctx context.Context, spec *trialSpec) (*server.Server, error) {
	address, err := url.Parse(spec.ClickHouseURL)
	if err != nil {
		return nil, err
	}
	cfg := config.Default()
	cfg.Proxy.Native = "127.0.0.1:0"
	s, err := server.Start(ctx, server.Options{
		OnlyProxy: true, Config: cfg, DatabaseURL: spec.DatabaseURL, ClickHouseURL: spec.ClickHouseURL, Temporal: client.Options{HostPort: spec.TemporalAddress},
	})
	if err != nil {
		return nil, err
	}
	address.Scheme, address.Host = "clickhouse", s.Proxy.Native
	spec.ProxyURL = address.String()
	return s, nil
}

func (th *theatre) performAll(ctx context.Context, base trialSpec) (Report, error) {
	results := make([]Collision, len(collisions()))
	g, ctx := errgroup.WithContext(ctx)
	for i, c := range collisions() {
		results[i] = Collision{Name: c.name, Title: c.title}
		for way, outcome := range map[string]*Outcome{"without": &results[i].Unlocked, "with": &results[i].Locked} {
			spec := base
			spec.Collision, spec.Locked = i, way == "with"
			spec.Name = strings.ReplaceAll(c.name, "-", "_") + "_" + way + "_locks"
			spec.ClickHouseURL += "/" + spec.Name
			spec.ProxyURL += "/" + spec.Name
			g.Go(func() (err error) {
				if *outcome, err = th.perform(ctx, spec); err != nil {
					return fmt.Errorf("%s, %s locks: %w", c.name, way, err)
				}
				return nil
			})
		}
	}
	if err := g.Wait(); err != nil {
		return Report{}, err
	}
	found, err := th.scan(context.WithoutCancel(ctx))
	return Report{OK: len(faults(results)) == 0, Collisions: results, Scan: found}, err
}

// scan does what `tablelock scan` would, on the demo's own ClickHouse.
func (th *theatre) scan(ctx context.Context) ([]*scan.Collision, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := th.locks.ClickHouse().Exec(ctx, "SYSTEM FLUSH LOGS"); err != nil {
		return nil, err
	}
	report, err := scan.Run(ctx, th.locks.ClickHouse(), scan.Options{Since: time.Hour})
	if err != nil {
		return nil, err
	}
	return report.Collisions, nil
}

func dial(ctx context.Context, address string) (client.Client, error) {
	return client.DialContext(ctx, client.Options{HostPort: address, Logger: devstack.QuietLogger()})
}
