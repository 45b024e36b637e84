package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/dev/demo"
)

func init() { register((*app).demo) }

func (a *app) demo() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run colliding jobs on a throwaway stack, without locks and with them",
		Long: `Starts Temporal, PostgreSQL and ClickHouse on loopback, installing them on first
use, and runs five collisions both ways. It counts lost and doubled rows in
ClickHouse, and removes its data when it ends.

The status is 0 only if every unlocked run did damage and no locked run did.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, err := demo.Run(cmd.Context(), a.stderr, []string{"demo", "worker"})
			if err != nil && cmd.Context().Err() != nil {
				return errors.New("the demo was interrupted")
			} else if err != nil {
				return err
			}
			if err := report(a, result, result.Print); err != nil || result.OK {
				return err
			}
			return exitStatus(1)
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use:    "worker",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(cmd *cobra.Command, _ []string) error { return demo.Worker(cmd.Context(), a.stdin) },
	})
	return cmd
}
