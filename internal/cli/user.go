package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/rest"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("user", "Manage users", a.userAdd(), a.userSetRoles(), a.userRemove(), a.userList(), a.userMe(), a.userBootstrap())
	})
}

func (a *app) userAdd() *cobra.Command {
	var roles []string
	cmd := &cobra.Command{
		Use:     "add EMAIL [--role ROLE]...",
		Short:   "Add a user",
		Example: "  tablelock user add ops@example.com --role locks-manager",
		Args:    cobra.ExactArgs(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.AddUserWithResponse(ctx, rest.NewUser{Email: args[0], Roles: roles})
			if err != nil {
				return err
			}
			return a.reportUser(resp.JSON200)
		}),
	}
	cmd.Flags().StringSliceVar(&roles, "role", nil, "a role to give; repeat for several")
	return cmd
}

func (a *app) userSetRoles() *cobra.Command {
	return &cobra.Command{
		Use:   "set-roles EMAIL [ROLE]...",
		Short: "Replace a user's roles; with none, the user may do nothing",
		Args:  firstNonEmpty,
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.SetRolesWithResponse(ctx, args[0], rest.SetRolesJSONRequestBody{Roles: args[1:]})
			if err != nil {
				return err
			}
			return a.reportUser(resp.JSON200)
		}),
	}
}

func (a *app) reportUser(u *rest.User) error {
	return report(a, u, func(w io.Writer) { printRights(w, u.Email, u.Roles, u.Permissions) })
}

func printRights(w io.Writer, email string, roles []string, permissions []access.Permission) {
	if len(roles) == 0 {
		sayf(w, "%s has no role.", email)
		return
	}
	sayf(w, "%s has the roles %s, which allow %s.", email, listed(roles), listed(permissions))
}

func listed[T ~string](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = string(item)
	}
	return strings.Join(texts, ", ")
}

// done is the report of a command whose answer has nothing more to say.
type done struct {
	Outcome string `json:"outcome"`
}

func (a *app) reportDone(outcome, format string, args ...any) error {
	return report(a, done{outcome}, func(w io.Writer) { sayf(w, format, args...) })
}

func (a *app) userRemove() *cobra.Command {
	return &cobra.Command{
		Use:   "remove EMAIL",
		Short: "Remove a user and their tokens",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			if _, err := c.RemoveUserWithResponse(ctx, args[0]); err != nil {
				return err
			}
			return a.reportDone("removed", "Removed %s and their tokens.", args[0])
		}),
	}
}

func (a *app) userList() *cobra.Command {
	var role string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List users",
		Args:  cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			users, err := collect(0, func(cursor *string, limit *int) ([]rest.User, string, error) {
				resp, err := c.ListUsersWithResponse(ctx, &rest.ListUsersParams{Role: optional(role), Cursor: cursor, Limit: limit})
				if err != nil {
					return nil, "", err
				}
				return resp.JSON200.Users, resp.JSON200.NextCursor, nil
			})
			if err != nil {
				return err
			}
			return report(a, rest.UserList{Users: users}, func(w io.Writer) {
				printTable(w, "EMAIL\tROLES\tPERMISSIONS", users, func(u rest.User) []string {
					return []string{u.Email, listed(u.Roles), listed(u.Permissions)}
				})
			})
		}),
	}
	cmd.Flags().StringVar(&role, "role", "", "only users who have this role")
	return cmd
}

func (a *app) userMe() *cobra.Command {
	return &cobra.Command{
		Use:   "me",
		Short: "Show who owns TABLELOCK_TOKEN, and what they may do",
		Args:  cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			resp, err := c.GetMeWithResponse(ctx)
			if err != nil {
				return err
			}
			me := resp.JSON200
			return report(a, me, func(w io.Writer) { printRights(w, me.Email, me.Roles, me.Permissions) })
		}),
	}
}

// bootstrapped is the report of 'user bootstrap'.
type bootstrapped struct {
	Token string `json:"token"`
}

func (a *app) userBootstrap() *cobra.Command {
	return &cobra.Command{
		Use:   "bootstrap EMAIL",
		Short: "Make the first admin, straight in the database, and print their token",
		Long: `Makes EMAIL a user with every permission, and prints a new token of theirs.

It needs DATABASE_URL and no server. Use it for the first admin, and for an
admin who has lost every token. The audit log records it.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			db, err := postgres.Open(cmd.Context(), os.Getenv("DATABASE_URL"))
			if err != nil {
				return err
			}
			defer db.Close()
			token, err := auth.New(db).Bootstrap(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return report(a, bootstrapped{token}, func(w io.Writer) { fmt.Fprintln(w, token) })
		},
	}
}
