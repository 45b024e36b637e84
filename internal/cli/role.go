package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("role", "Manage roles", a.roleAdd(), a.roleSet(), a.roleRemove(), a.roleList())
	})
}

func (a *app) roleAdd() *cobra.Command {
	return &cobra.Command{
		Use:     "add NAME PERMISSION...",
		Short:   "Define a role",
		Long:    "Defines a role. The permissions are " + listed(access.Permissions()) + ".",
		Example: "  tablelock role add loader edit:warehouse edit:lake",
		Args:    cobra.MinimumNArgs(2),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.AddRoleWithResponse(ctx, rest.NewRole{Name: args[0], Permissions: permissionsOf(args[1:])})
			if err != nil {
				return err
			}
			return a.reportRole(resp.JSON200)
		}),
	}
}

func (a *app) roleSet() *cobra.Command {
	return &cobra.Command{
		Use:   "set NAME PERMISSION...",
		Short: "Replace a role's permissions",
		Args:  cobra.MatchAll(cobra.MinimumNArgs(2), firstNonEmpty),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.SetPermissionsWithResponse(ctx, args[0], rest.SetPermissionsJSONRequestBody{Permissions: permissionsOf(args[1:])})
			if err != nil {
				return err
			}
			return a.reportRole(resp.JSON200)
		}),
	}
}

func permissionsOf(names []string) []access.Permission {
	permissions := make([]access.Permission, len(names))
	for i, name := range names {
		permissions[i] = access.Permission(name)
	}
	return permissions
}

func (a *app) reportRole(r *rest.Role) error {
	return report(a, r, func(w io.Writer) { sayf(w, "The role %s allows %s.", r.Name, listed(r.Permissions)) })
}

func (a *app) roleRemove() *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a role that nobody has",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			if _, err := c.RemoveRoleWithResponse(ctx, args[0]); err != nil {
				return err
			}
			return a.reportDone("removed", "Removed the role %s.", args[0])
		}),
	}
}

func (a *app) roleList() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List roles",
		Args:  cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			roles, err := collect(0, func(cursor *string, limit *int) ([]rest.Role, string, error) {
				resp, err := c.ListRolesWithResponse(ctx, &rest.ListRolesParams{Cursor: cursor, Limit: limit})
				if err != nil {
					return nil, "", err
				}
				return resp.JSON200.Roles, resp.JSON200.NextCursor, nil
			})
			if err != nil {
				return err
			}
			return report(a, rest.RoleList{Roles: roles}, func(w io.Writer) {
				printTable(w, "NAME\tKIND\tPERMISSIONS", roles, func(r rest.Role) []string {
					kind := "custom"
					if r.Preset {
						kind = "preset"
					}
					return []string{r.Name, kind, listed(r.Permissions)}
				})
			})
		}),
	}
}
