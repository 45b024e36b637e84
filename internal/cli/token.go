package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/rest"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("token", "Manage tokens", a.tokenCreate(), a.tokenRevoke(), a.tokenList())
	})
}

func (a *app) tokenCreate() *cobra.Command {
	var want rest.NewToken
	var lifetime time.Duration
	cmd := &cobra.Command{
		Use:     "create EMAIL",
		Short:   "Make a token for a user, and print it this once",
		Example: "  tablelock token create etl@example.com --name airflow --expires-in 2160h",
		Args:    cobra.ExactArgs(1),
	}
	cmd.RunE = withClient(func(ctx context.Context, c *rest.Client, args []string) error {
		want.Email = args[0]
		if cmd.Flags().Changed("expires-in") {
			want.ExpiresAt = time.Now().Add(lifetime)
		}
		resp, err := c.CreateTokenWithResponse(ctx, want)
		if err != nil {
			return err
		}
		return report(a, resp.JSON200, func(w io.Writer) { fmt.Fprintln(w, resp.JSON200.Token) })
	})
	cmd.Flags().StringVar(&want.Name, "name", "", "what the token is for")
	cmd.Flags().DurationVar(&lifetime, "expires-in", 0, "how long it lasts (default: until it is revoked)")
	return cmd
}

func (a *app) tokenRevoke() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID",
		Short: "Revoke a token, by the id that 'token list' shows",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.RevokeTokenWithResponse(ctx, args[0])
			if err != nil {
				return err
			}
			t := resp.JSON200
			return report(a, t, func(w io.Writer) {
				sayf(w, "Revoked the token %s of %s.", t.ID, t.Email)
				for _, warning := range t.Warnings {
					sayf(a.stderr, "Warning: %s", warning)
				}
			})
		}),
	}
}

func (a *app) tokenList() *cobra.Command {
	var search string
	cmd := &cobra.Command{
		Use:   "list [EMAIL]",
		Short: "List tokens, newest first, without their secrets",
		Args:  cobra.MaximumNArgs(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			var email *string
			if len(args) > 0 {
				email = &args[0]
			}
			tokens, err := collect(0, func(cursor *string, limit *int) ([]rest.Token, string, error) {
				resp, err := c.ListTokensWithResponse(ctx, &rest.ListTokensParams{Email: email, Search: optional(search), Cursor: cursor, Limit: limit})
				if err != nil {
					return nil, "", err
				}
				return resp.JSON200.Tokens, resp.JSON200.NextCursor, nil
			})
			if err != nil {
				return err
			}
			return report(a, rest.TokenList{Tokens: tokens}, func(w io.Writer) {
				printTable(w, "ID\tEMAIL\tNAME\tCREATED\tLAST USED\tEXPIRES\tREVOKED", tokens, func(t rest.Token) []string {
					return []string{t.ID, t.Email, t.Name, clock(t.CreatedAt), clock(t.LastUsedAt), clock(t.ExpiresAt), clock(t.RevokedAt)}
				})
			})
		}),
	}
	cmd.Flags().StringVar(&search, "search", "", "only tokens whose owner, name or id contain these words")
	return cmd
}
