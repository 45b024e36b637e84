package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/rest"
)

func init() {
	register((*app).abort)
	register((*app).releaseNow)
	register((*app).killMutation)
	register((*app).declareGone)
}

func withReason(cmd *cobra.Command, reason *string) *cobra.Command {
	cmd.Flags().StringVar(reason, "reason", "", "why, for the audit log (up to 500 characters)")
	return cmd
}

func (a *app) abort() *cobra.Command {
	var req rest.ActionRequest
	return withReason(&cobra.Command{
		Use:   "abort LEASE",
		Short: "Abort a holder and release its locks",
		Long: `Kills the holder's statements, and the mutations that the query log shows it
to have started. Ends its job with no retry.
Rows already written stay, and a killed mutation stays partly applied.

The locks pass on once ClickHouse is quiet. The command waits up to 20 seconds
for that (timing.abort_wait), and otherwise says what remains.`,
		Args: nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.AbortHolderWithResponse(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.reportReleased(args[0], resp.JSON200)
		}),
	}, &req.Reason)
}

func (a *app) releaseNow() *cobra.Command {
	var req rest.ActionRequest
	return withReason(&cobra.Command{
		Use:   "release LEASE",
		Short: "Release a stale holder without waiting for the takeover",
		Long: `Releases a holder whose process has stopped reporting and that has nothing
running in ClickHouse. For any other holder, use 'tablelock abort'.`,
		Args: nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.ReleaseNowWithResponse(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.reportReleased(args[0], resp.JSON200)
		}),
	}, &req.Reason)
}

func (a *app) reportReleased(lease string, r *rest.Released) error {
	return report(a, r, func(w io.Writer) {
		if r.Outcome == rest.ReleasedOutcomeReleased {
			fmt.Fprintln(w, "Released.")
			return
		}
		fmt.Fprintln(w, "Still releasing. The locks pass on by themselves once ClickHouse is quiet.")
		if r.Remaining != nil {
			printRemaining(w, lease, r.Remaining)
		}
	})
}

func (a *app) killMutation() *cobra.Command {
	var req rest.KillMutationRequest
	cmd := withReason(&cobra.Command{
		Use:   "kill-mutation LEASE MUTATION",
		Short: "Kill a mutation that a releasing holder waits for",
		Long: `Kills one of the mutations that 'tablelock locks' lists for a releasing holder.
It stays partly applied.

It needs locks:manage, except for the failing mutation of your own change. That
change's error names the lease and the mutation.`,
		Args: nonEmpty(2),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			req.MutationID = args[1]
			if _, err := c.KillMutationWithResponse(ctx, args[0], req); err != nil {
				return err
			}
			return a.reportDone("killed", "Killed %s. It stays partly applied, so check the table.", args[1])
		}),
	}, &req.Reason)
	cmd.Flags().StringVar(&req.Table, "table", "", "the mutation's table, if the holder waits for that id on several")
	return cmd
}

func (a *app) declareGone() *cobra.Command {
	var req rest.DeclareGoneRequest
	return withReason(&cobra.Command{
		Use:   "declare-gone REPLICA",
		Short: "Stop waiting for a replica that is down or cannot replicate",
		Long: `Lets locks pass on without hearing from one replica, until it works again.
Make sure that it is down: if it runs, one holder's work there may overlap the next's.`,
		Args: nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			req.Replica = args[0]
			if _, err := c.DeclareGoneWithResponse(ctx, req); err != nil {
				return err
			}
			return a.reportDone("declared_gone", "No release waits for %s until it answers again.", args[0])
		}),
	}, &req.Reason)
}
