package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/rest"
)

const onlineHelp = `It is queued at once, and goes on without this command. It refuses to start
without room on the disk, or if a writer would ignore its lock; --dry-run shows
the plan and these obstacles.`

func (f *sendFlags) addOnline(cmd *cobra.Command, force *bool) {
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "only show the plan, and fail if it has obstacles")
	cmd.Flags().BoolVar(force, "force", false, "start in spite of the plan's obstacles")
	f.database.add(cmd)
	f.addID(cmd)
	f.addWait(cmd)
	f.addDeadline(cmd)
}

func (a *app) changeRebuild() *cobra.Command {
	var flags sendFlags
	var req rest.RebuildRequest
	cmd := &cobra.Command{
		Use:   "rebuild TABLE",
		Short: "Give a table a new sorting key, partition key, engine or column types while inserts go on",
		Long: `Copies a MergeTree table into one with the new definition, checks the copy, and
swaps the two. What no flag changes stays as it is. The old table is kept.

` + onlineHelp,
		Example: `  tablelock change rebuild dwh.events --order-by '(customer, at)' --wait`,
		Args:    cobra.MatchAll(nonEmpty(1), noEmptyFlag("order-by", "partition-by", "engine", "like")),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) (err error) {
			req.Table, req.ID, req.Deadline = args[0], flags.newID(), flags.deadline.at
			if req.Database, err = flags.database.get(); err != nil {
				return err
			}
			if flags.dryRun {
				resp, err := c.DryRunRebuildWithResponse(ctx, req)
				if err != nil {
					return err
				}
				return a.reportPlan(resp.JSON200)
			}
			resp, err := resend(ctx, "rebuild", req.ID, func() (*rest.SubmitRebuildResponse, error) { return c.SubmitRebuildWithResponse(ctx, req) })
			if err != nil {
				return err
			}
			return a.concludeOnline(ctx, c, resp.JSON200, flags.wait)
		}),
	}
	cmd.Flags().StringVar(&req.OrderBy, "order-by", "", "the new sorting key, an `expression`")
	cmd.Flags().StringVar(&req.PartitionBy, "partition-by", "", "the new partition key, an `expression`")
	cmd.Flags().StringVar(&req.Engine, "engine", "", "the new `engine`, such as 'ReplacingMergeTree(version)'")
	cmd.Flags().StringVar(&req.Like, "like", "", "an empty `table` whose whole definition is taken")
	cmd.Flags().BoolVar(&req.HoldSwap, "hold-swap", false, "keep the copy current until 'tablelock change swap'")
	flags.addOnline(cmd, &req.Force)
	return cmd
}

// noEmptyFlag refuses an empty value, as from an unset variable, which would silently leave that part as it is.
func noEmptyFlag(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, _ []string) error {
		for _, name := range names {
			if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
				return fmt.Errorf("--%s is empty", name)
			}
		}
		return nil
	}
}

func (a *app) changeBackfill() *cobra.Command {
	var flags sendFlags
	var req rest.BackfillRequest
	cmd := &cobra.Command{
		Use:   "backfill --sql SQL",
		Short: "Create a materialized view and fill it from the rows already there, while inserts go on",
		Long: `Creates a materialized view, and gives its target each row of the source exactly
once, whether it was there before or is inserted meanwhile.

` + onlineHelp,
		Example: `  tablelock change backfill --wait --sql 'CREATE MATERIALIZED VIEW dwh.daily_mv TO dwh.daily
    AS SELECT toDate(at) AS day, count() AS n FROM dwh.events GROUP BY day'`,
		Args: cobra.MatchAll(cobra.NoArgs, noEmptyFlag("sql")),
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) (err error) {
			req.ID, req.Deadline = flags.newID(), flags.deadline.at
			if req.Database, err = flags.database.get(); err != nil {
				return err
			}
			if flags.dryRun {
				resp, err := c.DryRunBackfillWithResponse(ctx, req)
				if err != nil {
					return err
				}
				return a.reportPlan(resp.JSON200)
			}
			resp, err := resend(ctx, "backfill", req.ID, func() (*rest.SubmitBackfillResponse, error) { return c.SubmitBackfillWithResponse(ctx, req) })
			if err != nil {
				return err
			}
			return a.concludeOnline(ctx, c, resp.JSON200, flags.wait)
		}),
	}
	cmd.Flags().StringVar(&req.SQL, "sql", "", "the view's CREATE MATERIALIZED VIEW statement")
	flags.addOnline(cmd, &req.Force)
	cobra.CheckErr(cmd.MarkFlagRequired("sql"))
	return cmd
}

// concludeOnline also says how to follow a change that it leaves unfinished.
func (a *app) concludeOnline(ctx context.Context, c *rest.Client, now *rest.Change, wait bool) error {
	err := a.conclude(ctx, c, now, wait)
	if err == nil && !wait && !now.Status.Ended() {
		sayf(a.stderr, "tablelock: follow it with 'tablelock change show %s --wait'", now.ID)
	}
	return err
}

func (a *app) changePause() *cobra.Command {
	return &cobra.Command{
		Use:   "pause ID",
		Short: "Pause a rebuild or backfill after the piece that it is copying; it keeps its lock",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.PauseChangeWithResponse(ctx, args[0])
			if err != nil {
				return err
			}
			return a.reportChange(resp.JSON200)
		}),
	}
}

func (a *app) changeResume() *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   "resume ID",
		Short: "Resume a paused rebuild or backfill",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.ResumeChangeWithResponse(ctx, args[0])
			if err != nil {
				return err
			}
			return a.concludeOnline(ctx, c, resp.JSON200, flags.wait)
		}),
	}
	flags.addWait(cmd)
	return cmd
}

func (a *app) changeSwap() *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   "swap ID",
		Short: "Let a rebuild with --hold-swap put its copy in place",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.SwapChangeWithResponse(ctx, args[0])
			if err != nil {
				return err
			}
			return a.concludeOnline(ctx, c, resp.JSON200, flags.wait)
		}),
	}
	flags.addWait(cmd)
	return cmd
}
