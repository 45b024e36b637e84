package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/rest"
)

func init() { register((*app).audit) }

func (a *app) audit() *cobra.Command {
	var person, action, outcome, search string
	var most int
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who aborted, released or changed rights, newest first",
		Args:  cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			records, err := collect(most, func(cursor *string, limit *int) ([]rest.AuditRecord, string, error) {
				resp, err := c.ListAuditWithResponse(ctx, &rest.ListAuditParams{
					Person: optional(person), Action: optional(action), Outcome: optional(outcome), Search: optional(search), Cursor: cursor, Limit: limit,
				})
				if err != nil {
					return nil, "", err
				}
				return resp.JSON200.Records, resp.JSON200.NextCursor, nil
			})
			if err != nil {
				return err
			}
			return report(a, rest.AuditList{Records: records}, func(w io.Writer) {
				printTable(w, "TIME\tPERSON\tCHANNEL\tACTION\tTARGET\tOUTCOME\tREASON\tDETAIL", records, func(r rest.AuditRecord) []string {
					return []string{clock(r.At), r.Person, r.Channel, r.Action, r.Target, r.Outcome, r.Reason, r.Detail}
				})
			})
		}),
	}
	cmd.Flags().StringVar(&person, "person", "", "only what this person did")
	cmd.Flags().StringVar(&action, "action", "", "only this action, such as abort")
	cmd.Flags().StringVar(&outcome, "outcome", "", "only this outcome, such as released or forbidden")
	cmd.Flags().StringVar(&search, "search", "", "only records whose target, reason or detail contain these words")
	cmd.Flags().IntVar(&most, "limit", 0, "show only this many records (default: all)")
	return cmd
}
