package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/server"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/test/kit/testcluster"
)

// serverVar makes this program the server, and holds the path of its CPU profile, or "-".
const serverVar = "TABLELOCK_BENCH_SERVER"

// clusterVar holds that server's clickhouse.cluster.
const clusterVar = "TABLELOCK_BENCH_CLUSTER"

// bench is a client process, with the stack and the server process that it started.
type bench struct {
	report
	scale
	stack    *devstack.Stack
	replica  string
	temporal client.Client
	locks    *holder.Client
	// plain is a connection that takes no lock.
	plain     driver.Conn
	serverPID int
	serverURL string
	jobs      jobs
	names     atomic.Int64
	stops     []func()
}

// start returns a bench to close even when it fails. It starts a ClickHouse unless it is given a replica's address.
func start(ctx context.Context, size scale, profile, replica string) (*bench, error) {
	b := &bench{scale: size, replica: replica}
	// A folder of its own makes the stack durable, as a real one is.
	dir, err := os.MkdirTemp("", "tablelock-bench-")
	if err != nil {
		return b, err
	}
	b.stops = append(b.stops, func() { _ = os.RemoveAll(dir) })
	if b.stack, err = devstack.Start(ctx, devstack.Options{Dir: dir, NoClickHouse: replica != "", Progress: os.Stderr}); err != nil {
		return b, err
	}
	b.stops = append(b.stops, func() { _ = b.stack.Close() })
	if err := b.startServer(ctx, profile); err != nil {
		return b, err
	}
	if b.temporal, err = client.DialContext(ctx, client.Options{HostPort: b.stack.TemporalAddress, Logger: devstack.QuietLogger()}); err != nil {
		return b, err
	}
	b.stops = append(b.stops, b.temporal.Close)
	options, err := clickhouse.ParseDSN(b.clickHouseURL())
	if err != nil {
		return b, err
	}
	if b.plain, err = clickhouse.Open(options); err != nil {
		return b, err
	}
	if b.locks, err = b.open(ctx, ""); err != nil {
		return b, err
	}
	b.stops = append(b.stops, b.locks.Close)
	w := worker.New(b.temporal, jobQueue, worker.Options{Plugins: []worker.Plugin{&plugin.Plugin{Locks: b.locks}}, MaxConcurrentWorkflowTaskPollers: 8, MaxConcurrentActivityTaskPollers: 8})
	b.registerJobs(w)
	if err := w.Start(); err != nil {
		return b, err
	}
	b.stops = append(b.stops, w.Stop)
	if profile != "" {
		stop, err := startProfile(profile + ".client.pprof")
		b.stops = append(b.stops, stop)
		return b, err
	}
	return b, nil
}

func (b *bench) clickHouseURL() string {
	if b.replica != "" {
		return b.replica
	}
	return b.stack.ClickHouseNodes[0].URL
}

func (b *bench) open(ctx context.Context, parameters string) (*holder.Client, error) {
	return holder.Open(ctx, backend.Options{DatabaseURL: b.stack.DatabaseURL + parameters, ClickHouseURL: b.clickHouseURL(), Temporal: b.temporal})
}

func (b *bench) close() {
	for _, stop := range slices.Backward(b.stops) {
		stop()
	}
}

// name returns a table or lock name that has not been used.
func (b *bench) name() string { return "t" + strconv.FormatInt(b.names.Add(1), 10) }

func (b *bench) startServer(ctx context.Context, profile string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	path := "-"
	if profile != "" {
		path = profile + ".server.pprof"
	}
	cmd := exec.CommandContext(ctx, self) // It is this program.
	cmd.Env = append(os.Environ(), serverVar+"="+path,
		"DATABASE_URL="+b.stack.DatabaseURL, "CLICKHOUSE_URL="+b.clickHouseURL(), "TEMPORAL_ADDRESS="+b.stack.TemporalAddress)
	if b.replica != "" {
		cmd.Env = append(cmd.Env, clusterVar+"="+testcluster.Name)
	}
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	b.serverPID = cmd.Process.Pid
	b.stops = append(b.stops, func() { _ = errors.Join(stdin.Close(), cmd.Wait()) })
	if _, err := fmt.Fscanln(stdout, &b.serverURL); err != nil {
		return fmt.Errorf("the server did not start: %w", err)
	}
	return nil
}

// serve runs a real server, and the rivals' lock workflows beside it, until stdin closes.
func serve() error {
	cfg := config.Default()
	cfg.Listen, cfg.ClickHouse.Cluster = "127.0.0.1:0", os.Getenv(clusterVar)
	s, err := server.Start(context.Background(), server.Options{
		Config: cfg, DatabaseURL: os.Getenv("DATABASE_URL"), ClickHouseURL: os.Getenv("CLICKHOUSE_URL"), Temporal: client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS")},
	})
	if err != nil {
		return err
	}
	w := worker.New(s.Temporal, rivalQueue, worker.Options{MaxConcurrentWorkflowTaskPollers: 8})
	registerRivals(w, s.Service.Holder.DB.Pool())
	if err := w.Start(); err != nil {
		return errors.Join(err, s.Close())
	}
	stopProfile := func() {}
	if path := os.Getenv(serverVar); path != "-" {
		stopProfile, err = startProfile(path)
	}
	fmt.Println(s.URL)
	_, _ = io.Copy(io.Discard, os.Stdin)
	stopProfile()
	w.Stop()
	return errors.Join(err, s.Close())
}

func startProfile(path string) (stop func(), err error) {
	f, err := os.Create(path) // The user names the file.
	if err != nil {
		return func() {}, err
	}
	return func() {
		pprof.StopCPUProfile()
		_ = f.Close()
	}, pprof.StartCPUProfile(f)
}

func (b *bench) serverMegabytes(ctx context.Context) (float64, error) {
	out, err := exec.CommandContext(ctx, "ps", "-o", "rss=", "-p", strconv.Itoa(b.serverPID)).Output() // A number.
	if err != nil {
		return 0, err
	}
	kilobytes, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	return kilobytes / 1000, err
}
