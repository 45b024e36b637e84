package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

// connect returns a client of the server in TABLELOCK_URL, with the token in
// TABLELOCK_TOKEN. It sends nothing yet.
func connect() (*rest.Client, error) { return connectAs(access.CLI) }

func connectAs(channel access.Channel) (*rest.Client, error) {
	address, token := strings.TrimSpace(os.Getenv("TABLELOCK_URL")), strings.TrimSpace(os.Getenv("TABLELOCK_TOKEN"))
	if address == "" {
		return nil, usagef("TABLELOCK_URL is not set; set it to the server's address, or source the env file of 'tablelock dev'")
	}
	if token == "" {
		return nil, lockengine.Errorf(lockengine.Unauthenticated,
			"TABLELOCK_TOKEN is not set; an admin can make a token with 'tablelock token create EMAIL'")
	}
	client, err := rest.New(address, token, channel)
	if err != nil {
		return nil, fmt.Errorf("check TABLELOCK_URL and TABLELOCK_TOKEN: %w", err)
	}
	return client, nil
}

// withClient makes the RunE of a command that calls the server.
func withClient(run func(ctx context.Context, c *rest.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}

// pageSize is the largest page that the server gives.
const pageSize = 1000

// collect follows a list's pages until it has most items, or all if most is zero.
func collect[T any](most int, page func(cursor *string, limit *int) (items []T, next string, err error)) ([]T, error) {
	if most < 0 {
		return nil, usagef("--limit cannot be negative")
	}
	all := []T{}
	for cursor := ""; ; {
		limit := pageSize
		if most > 0 {
			limit = min(limit, most-len(all))
		}
		items, next, err := page(optional(cursor), &limit)
		all = append(all, items...)
		if cursor = next; err != nil || next == "" || most > 0 && len(all) >= most {
			return all, err
		}
	}
}

// optional is a parameter that is left out when it is empty.
func optional[T ~string](text T) *T {
	if text == "" {
		return nil
	}
	return &text
}

// nonEmpty is cobra.ExactArgs for arguments that go into a path, where an empty
// one, as from an unset variable, would name another route.
func nonEmpty(n int) cobra.PositionalArgs { return cobra.MatchAll(cobra.ExactArgs(n), firstNonEmpty) }

func firstNonEmpty(_ *cobra.Command, args []string) error {
	if len(args) == 0 || args[0] == "" {
		return errors.New("the first argument is missing or empty")
	}
	return nil
}
