// Package cli is the tablelock command line, one file per command.
package cli

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
)

// app is what every command shares.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool
	// reported is set once stdout has its one JSON value.
	reported bool
	// started is set once the arguments have been accepted.
	started bool
	// warned is set once a change's warnings are on stderr.
	warned bool
}

var commands []func(*app) *cobra.Command

// register adds a top-level command. Call it from the init of the command's file.
func register(command func(*app) *cobra.Command) { commands = append(commands, command) }

// Main runs the command line and returns the exit status.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	return a.run(ctx, args)
}

func (a *app) run(ctx context.Context, args []string) int {
	root := &cobra.Command{
		Use:           "tablelock",
		Short:         "Table locks for ClickHouse: loads and schema changes take turns",
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := cmd.ValidateRequiredFlags()
			if err == nil {
				err = cmd.ValidateFlagGroups()
			}
			a.started = err == nil
			return err
		},
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print one JSON value on stdout, errors included")
	for _, command := range commands {
		root.AddCommand(command(a))
	}
	root.SetArgs(args)
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.InitDefaultCompletionCmd(args...)
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		// A shell that is told to read this command's output must not get its help.
		completion.RunE = needsSubcommand
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		// Parsing may have stopped before it reached --json.
		if end := slices.Index(args, "--"); end >= 0 {
			args = args[:end]
		}
		a.json = slices.Contains(args, "--json")
		err = usagef("%v; see '%s --help'", err, cmd.CommandPath())
	}
	return a.finish(err)
}

// report prints a command's result: value as JSON under --json, and otherwise
// whatever text writes.
func report[T any](a *app, value T, text func(w io.Writer)) error {
	if !a.json {
		text(a.stdout)
		return nil
	}
	a.reported = true
	enc := json.NewEncoder(a.stdout)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(value)
}

// group returns a command that only holds subcommands. Cobra alone would
// answer a misspelt subcommand with help and status 0.
func group(use, short string, subcommands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: needsSubcommand}
	cmd.AddCommand(subcommands...)
	return cmd
}

func needsSubcommand(cmd *cobra.Command, _ []string) error {
	return usagef("'%s' needs a subcommand; see '%[1]s --help'", cmd.CommandPath())
}
