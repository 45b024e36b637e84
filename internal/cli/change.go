package cli

import (
	"cmp"
	"context"
	"io"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("change", "Change a table without colliding with its loads",
			a.changeSubmit(), a.changeAccept(), a.changeDecline(), a.changeCancel(), a.changeShow(), a.changeList(),
			a.changeBatch(), a.changeMigrate(), a.changeUpload(), a.changeSetSource(),
			a.changeRebuild(), a.changeBackfill(), a.changePause(), a.changeResume(), a.changeSwap())
	})
}

// sendFlags are the flags of the commands that make or queue a change or job.
type sendFlags struct {
	id                  string
	queue, wait, dryRun bool
	deadline            deadlineFlag
	database            databaseFlag
}

func (f *sendFlags) addSQL(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "only show what it would lock and wait for")
	f.database.add(cmd)
}

func (f *sendFlags) addID(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.id, "id", "", "an id of your own; sending it again never runs the work twice")
}

func (f *sendFlags) addWait(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.wait, "wait", false, "stay until it ends, and fail if it does")
}

func (f *sendFlags) addDeadline(cmd *cobra.Command) {
	cmd.Flags().Var(&f.deadline, "deadline", "cancel it if it still waits then, as in 2h or 2030-01-31T06:00:00Z")
}

func (f *sendFlags) addQueueing(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.queue, "queue", false, "if the table is busy, run when it is free")
	f.addID(cmd)
	f.addWait(cmd)
	f.addDeadline(cmd)
}

func (f *sendFlags) newID() string { return cmp.Or(f.id, uuid.NewString()) }

func (a *app) changeSubmit() *cobra.Command {
	var flags sendFlags
	var sql string
	cmd := &cobra.Command{
		Use:   "submit --sql SQL",
		Short: "Apply one statement under its table's lock",
		Long: `Applies one ClickHouse statement, at most once. If its table stays busy for ten
seconds (timing.change_wait) the command exits 75, with an offer to run the change
when the table is free. --queue accepts that offer.`,
		Example: `  tablelock change submit --queue --wait --sql 'ALTER TABLE dwh.customers ADD COLUMN tier UInt8'`,
		Args:    cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			database, err := flags.database.get()
			if err != nil {
				return err
			}
			if flags.dryRun || maySwap.MatchString(sql) {
				switch resp, err := c.DryRunWithResponse(ctx, rest.DryRunRequest{SQL: sql, Database: database}); {
				case flags.dryRun && err != nil:
					return err
				case flags.dryRun:
					return a.reportPreview(resp.JSON200)
				case err == nil:
					a.warn(resp.JSON200.Warnings)
				}
			}
			req := rest.ChangeRequest{ID: flags.newID(), SQL: sql, Database: database, Queue: flags.queue, Deadline: flags.deadline.at}
			resp, err := resend(ctx, "change", req.ID, func() (*rest.SubmitChangeResponse, error) { return c.SubmitChangeWithResponse(ctx, req) })
			if err != nil {
				return err
			}
			return a.conclude(ctx, c, resp.JSON200, flags.wait)
		}),
	}
	cmd.Flags().StringVar(&sql, "sql", "", "the statement")
	flags.addSQL(cmd)
	flags.addQueueing(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("sql"))
	return cmd
}

// conclude reports a change that the caller wants applied, so any other ending
// fails the command. It leaves a change unfinished only if that is queued as a
// job: a script's next line may count on one that ran straight away.
func (a *app) conclude(ctx context.Context, c *rest.Client, now *rest.Change, wait bool) (err error) {
	a.warn(now.Warnings)
	if wait || now.Job == "" {
		if now, err = a.followChange(ctx, c, now); err != nil {
			return err
		}
	}
	if err := a.reportChange(now); err != nil {
		return err
	}
	switch now.Status {
	case change.Waiting, change.Queued, change.Running, change.Applied:
		return nil
	case change.Busy, change.Offered:
		return lockengine.Errorf(lockengine.Busy, "%s was busy, and the change was not applied", now.Table)
	default:
		return endedOtherwise(now)
	}
}

func endedOtherwise(c *rest.Change) error {
	return lockengine.Errorf(lockengine.Failed, "the change “%s” on %s ended %s", c.Label, c.Table, withCause(c.Status, c.Error))
}

func withCause[S ~string](status S, cause *lockengine.Error) string {
	if cause == nil {
		return string(status)
	}
	return string(status) + ": " + cause.Message
}

func (a *app) changeAccept() *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   "accept ID",
		Short: "Accept the offer to run a change when its table is free",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.AcceptChangeWithResponse(ctx, args[0], rest.AcceptRequest{Deadline: flags.deadline.at})
			if err != nil {
				return err
			}
			return a.conclude(ctx, c, resp.JSON200, flags.wait)
		}),
	}
	flags.addWait(cmd)
	flags.addDeadline(cmd)
	return cmd
}

func (a *app) changeDecline() *cobra.Command {
	return &cobra.Command{
		Use:   "decline ID",
		Short: "Decline an offer; a change that was already accepted stays queued",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.DeclineChangeWithResponse(ctx, args[0])
			if err != nil {
				return err
			}
			return a.reportChange(resp.JSON200)
		}),
	}
}

func (a *app) changeCancel() *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "cancel ID",
		Short: "Cancel a change that still waits, or a rebuild or backfill up to its swap",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.CancelChangeWithResponse(ctx, args[0])
			if err != nil {
				return err
			}
			now := resp.JSON200
			if wait {
				if now, err = a.followChange(ctx, c, now); err != nil {
					return err
				}
			}
			if err := a.reportChange(now); err != nil || !now.Status.Ended() || now.Status == change.Cancelled {
				return err
			}
			return endedOtherwise(now)
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "stay until a rebuild or backfill has cleaned up")
	return cmd
}

func (a *app) changeShow() *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show a change",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.GetChangeWithResponse(ctx, args[0], &rest.GetChangeParams{})
			if err != nil {
				return err
			}
			if flags.wait {
				return a.conclude(ctx, c, resp.JSON200, true)
			}
			return a.reportChange(resp.JSON200)
		}),
	}
	flags.addWait(cmd)
	return cmd
}

// listFlags are the filters that changes and jobs share.
type listFlags struct {
	table, status string
	mine          bool
	most          int
}

func (f *listFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.table, "table", "", "only this table")
	cmd.Flags().StringVar(&f.status, "status", "", "only this status")
	cmd.Flags().BoolVar(&f.mine, "mine", false, "only your own")
	cmd.Flags().IntVar(&f.most, "limit", 0, "show only this many (default: all)")
}

func (a *app) changeList() *cobra.Command {
	var f listFlags
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List changes, newest first",
		Args:  cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			table, err := inCallersDatabase(f.table)
			if err != nil {
				return err
			}
			changes, err := collect(f.most, func(cursor *string, limit *int) ([]rest.Change, string, error) {
				resp, err := c.ListChangesWithResponse(ctx, &rest.ListChangesParams{
					Table: optional(table), Status: optional(change.Status(f.status)), Mine: &f.mine, Cursor: cursor, Limit: limit,
				})
				if err != nil {
					return nil, "", err
				}
				return resp.JSON200.Changes, resp.JSON200.NextCursor, nil
			})
			if err != nil {
				return err
			}
			return report(a, rest.ChangeList{Changes: changes}, func(w io.Writer) {
				printTable(w, "ID\tSUBMITTED\tPERSON\tTABLE\tSTATUS\tCHANGE", changes, func(c rest.Change) []string {
					return []string{c.ID, clock(c.SubmittedAt), c.Person, c.Table, listedStatus(c), c.Label}
				})
			})
		}),
	}
	f.add(cmd)
	return cmd
}

func (a *app) changeSetSource() *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   "set-source LOAD SOURCE",
		Short: "Give a configured load another source",
		Args:  nonEmpty(2),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			req := rest.SourceRequest{ID: flags.newID(), Source: args[1]}
			resp, err := resend(ctx, "change", req.ID, func() (*rest.SetSourceResponse, error) { return c.SetSourceWithResponse(ctx, args[0], req) })
			if err != nil {
				return err
			}
			return a.conclude(ctx, c, resp.JSON200, true)
		}),
	}
	flags.addID(cmd)
	return cmd
}
