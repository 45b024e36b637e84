package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/buildinfo"
	"github.com/tablelock/tablelock/internal/cli/run"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/remote"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

func init() { register(runCommand) }

const runHelp = `Run waits for the locks, runs the command once, and releases them when ClickHouse is quiet.

Point the command at $TABLELOCK_CLICKHOUSE_URL. It leads to your own CLICKHOUSE_URL, and
statements sent through it are tagged, and refused once the lease is gone.

Exit status: the command's, or 75 busy, 76 deadlock, 77 not permitted, 79 lease lost or
aborted, 126 cannot execute, 127 command not found.`

const runExamples = `  tablelock run --kind dimension --table dwh.customers --source CRM -- \
    sh -c 'curl -fsS "$TABLELOCK_CLICKHOUSE_URL" --data-binary @load.sql'
  tablelock run --lock fact:dwh.sales --lock read:lake.orders -w 10m -- python load.py
  tablelock run --dbt-manifest target/manifest.json --select +orders -- dbt run --select +orders`

type runFlags struct {
	runLockFlags
	request                      rest.AcquireRequest
	noWait, noGateway, anyUser   bool
	dryRun, strict               bool
	wait, killAfter, releaseWait optionalDuration
}

func runCommand(a *app) *cobra.Command {
	f := runFlags{releaseWait: optionalDuration{new(remote.ShortWait)}}
	cmd := &cobra.Command{
		Use:                   "run [flags] -- COMMAND [ARG...]",
		Short:                 "Run a command under a lock",
		Long:                  runHelp,
		Example:               runExamples,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.checkArgs(args, cmd.ArgsLenAtDash()); err != nil {
				return err
			}
			return f.run(cmd.Context(), a, args)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	f.define(cmd)
	flags.BoolVar(&f.request.NoViews, "no-views", false, "do not lock the targets of materialized views and Distributed tables")
	flags.BoolVarP(&f.noWait, "no-wait", "n", false, "exit 75 if the locks are not free now")
	flags.VarP(&f.wait, "wait", "w", "exit 75 after waiting this long, such as 90s or 10m (default no limit)")
	flags.StringVar(&f.request.Job, "job", "", "the job's `name`, as others see it (default the command's)")
	flags.StringVar(&f.request.Step, "step", "", "the step's `name` (default the command's)")
	flags.BoolVar(&f.request.Scheduled, "scheduled", false, "no person started this, so show none")
	flags.BoolVar(&f.request.Unique, "unique", false, "exit 75 if a job of this name already holds or waits")
	flags.Var(&f.killAfter, "kill-after", "time between TERM and KILL (default 10s, or less if the lease is about to turn stale)")
	flags.Var(&f.releaseWait, "release-wait", "after the command, stay at most this long for ClickHouse to be quiet; the locks are kept until it is")
	flags.BoolVar(&f.strict, "strict", false, "refuse a write that the locks do not cover, instead of warning of it")
	flags.BoolVar(&f.noGateway, "no-gateway", false, "ignore CLICKHOUSE_URL, and start no gateway")
	flags.BoolVar(&f.anyUser, "gateway-any-user", false, "admit other users of this machine who know the gateway's password")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the locks that would be asked for, and run nothing")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "wait")
	cmd.MarkFlagsMutuallyExclusive("no-gateway", "strict")
	return cmd
}

func (f *runFlags) checkArgs(args []string, dash int) error {
	for _, arg := range args {
		if arg == "--" && dash < 0 {
			return usagef("%q is not a flag, and stands before '--'; repeat a flag for each value, or quote them together", args[0])
		}
	}
	switch {
	case len(args) == 0 && !f.dryRun:
		return usagef("no command to run; put it after '--'")
	case f.request.Unique && f.request.Job == "":
		return usagef("--unique needs --job, the name that must be unique")
	}
	return nil
}

func (f *runFlags) run(ctx context.Context, a *app, args []string) (err error) {
	opts := run.Options{
		Request: f.request, GatewayAnyUser: f.anyUser, Strict: f.strict, KillAfter: f.killAfter.value, ReleaseWait: *f.releaseWait.value,
		Say: func(format string, args ...any) { sayf(a.stderr, "tablelock: "+format, args...) },
	}
	if !f.noGateway {
		if opts.ClickHouse, err = run.UpstreamFromEnv(); err != nil {
			return err
		}
	}
	if f.strict && opts.ClickHouse == nil && !f.dryRun {
		return usagef("--strict checks the statements that pass through the gateway, and needs CLICKHOUSE_URL")
	}
	database := ""
	if opts.ClickHouse != nil {
		database = opts.ClickHouse.Database()
	}
	if opts.Request.Locks, err = f.collect(database, opts.Say); err != nil {
		return err
	}
	if f.dryRun {
		return reportRunLocks(a, opts.Request.Locks)
	}
	status, err := f.start(ctx, opts, args)
	if start, ok := errors.AsType[*run.StartError](err); ok {
		a.finish(err)
		return exitStatus(start.Status())
	}
	if err != nil {
		return err
	}
	return exitStatus(status)
}

func (f *runFlags) start(ctx context.Context, opts run.Options, args []string) (status int, err error) {
	if opts.Command, err = run.Find(args); err != nil {
		return 0, err
	}
	if len(opts.Request.Locks) == 0 {
		opts.Say("%s uses no table, so it runs without a lease", cmp.Or(f.flow.path, f.dbt.manifest))
		return 0, opts.Command.Exec()
	}
	if opts.Client, err = connect(); err != nil {
		return 0, err
	}
	if opts.ClickHouse == nil && !f.noGateway {
		opts.Say("CLICKHOUSE_URL is not set, so there is no gateway: the lease is client-fenced, and only stopping the command stops its writes")
	}
	f.describe(&opts.Request, strings.ToValidUTF8(filepath.Base(args[0]), "\uFFFD"))
	return run.Run(ctx, opts)
}

// describe fills in who is asking. The command's arguments stay out of it, since they may hold secrets.
func (f *runFlags) describe(req *rest.AcquireRequest, program string) {
	// A nested request without a name belongs to the outer job.
	if req.Parent = os.Getenv(run.LeaseVar); req.Parent == "" {
		req.Job = cmp.Or(req.Job, program)
	}
	req.Step, req.Transformation = cmp.Or(req.Step, program), f.transformation
	host, _ := os.Hostname()
	req.Process = rest.Process{Name: fmt.Sprintf("%s:%d", host, os.Getpid()), Role: lease.RoleRun, Version: buildinfo.Version()}
	if f.noWait {
		req.WaitSeconds = new(0.0)
	} else if f.wait.value != nil {
		req.WaitSeconds = new(f.wait.value.Seconds())
	}
}

func reportRunLocks(a *app, locks []lockengine.Lock) error {
	type plan struct {
		Locks []lockengine.Lock `json:"locks"`
	}
	return report(a, plan{locks}, func(w io.Writer) {
		printTable(w, "KIND\tTABLE\tSOURCE", locks, func(l lockengine.Lock) []string {
			return []string{string(l.Kind), l.Table, l.Source}
		})
	})
}

// optionalDuration is a flag that tells zero from not given. As for flock, a bare number is seconds.
type optionalDuration struct{ value *time.Duration }

func (d *optionalDuration) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	value, err := time.ParseDuration(text)
	if err != nil || value < 0 {
		return errors.New("write a duration such as 90s, 10m or 1h30m")
	}
	d.value = &value
	return nil
}

func (d *optionalDuration) String() string {
	if d.value == nil {
		return ""
	}
	return d.value.String()
}

func (*optionalDuration) Type() string { return "duration" }
