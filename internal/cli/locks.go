package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

func init() { register((*app).locks) }

func (a *app) locks() *cobra.Command {
	var table, search string
	var watch bool
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "locks",
		Short: "List who holds each table, who waits, and why",
		Args:  cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			fetch := func() (rest.LockList, error) { return allLocks(ctx, c, table, search) }
			if watch {
				return a.watchLocks(ctx, interval, table, fetch)
			}
			list, err := fetch()
			if err != nil {
				return err
			}
			return report(a, list, func(w io.Writer) { printLocks(w, list, table) })
		}),
	}
	cmd.Flags().StringVar(&table, "table", "", "only this table")
	cmd.Flags().StringVar(&search, "search", "", "only rows that contain this text")
	cmd.Flags().BoolVar(&watch, "watch", false, "keep refreshing until interrupted; with --json, one value for each refresh")
	cmd.Flags().DurationVar(&interval, "interval", 2*time.Second, "the time between refreshes")
	return cmd
}

func allLocks(ctx context.Context, c *rest.Client, table, search string) (rest.LockList, error) {
	all := rest.LockList{Holders: []rest.Holder{}}
	waiters, err := collect(0, func(cursor *string, limit *int) ([]rest.Waiter, string, error) {
		resp, err := c.ListLocksWithResponse(ctx, &rest.ListLocksParams{Table: optional(table), Search: optional(search), Cursor: cursor, Limit: limit})
		if err != nil {
			return nil, "", err
		}
		all.Holders = append(all.Holders, resp.JSON200.Holders...)
		all.StatementsError = cmp.Or(all.StatementsError, resp.JSON200.StatementsError)
		return resp.JSON200.Waiters, resp.JSON200.NextCursor, nil
	})
	all.Waiters = waiters
	return all, err
}

const (
	minInterval = 100 * time.Millisecond
	clearScreen = "\x1b[H\x1b[2J"
)

// watchLocks rides out an outage, and never leaves an old list looking current.
func (a *app) watchLocks(ctx context.Context, interval time.Duration, table string, fetch func() (rest.LockList, error)) error {
	if interval < minInterval {
		return usagef("--interval must be at least %s", minInterval)
	}
	file, isFile := a.stdout.(*os.File)
	redraw := isFile && !a.json && term.IsTerminal(int(file.Fd()))
	for {
		list, err := fetch()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // An interrupt is how watching ends.
		}
		if err != nil && !errors.Is(err, lockengine.Unavailable) {
			return err
		}
		if redraw {
			fmt.Fprint(a.stdout, clearScreen)
		}
		if err != nil {
			sayf(a.stderr, "%s  %v; trying again", clock(time.Now()), err)
		} else if err := report(a, list, func(w io.Writer) {
			// One write, so that the screen does not flicker.
			var screen bytes.Buffer
			fmt.Fprintf(&screen, "%s\n\n", clock(time.Now()))
			printLocks(&screen, list, table)
			fmt.Fprintln(w, screen.String())
		}); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}

func printLocks(w io.Writer, list rest.LockList, table string) {
	if len(list.Holders)+len(list.Waiters) == 0 {
		fmt.Fprintln(w, "Nobody holds a lock, and nobody waits.")
		return
	}
	if len(list.Holders) > 0 {
		printTable(w, "RESOURCE\tMODE\tHOLDER\tSTARTED BY\tSTATE\tHELD\tHEARTBEAT\tSTATEMENTS\tLEASE", list.Holders, func(h rest.Holder) []string { return holderRow(h, table) })
		if list.StatementsError != "" {
			sayf(w, "Statements are unknown: %s", list.StatementsError)
		}
	}
	for _, h := range list.Holders {
		if h.Remaining != nil {
			fmt.Fprintln(w)
			if h.State == rest.HolderStateReleasing {
				printRemaining(w, h.ID, h.Remaining)
			} else {
				sayf(w, "%s is held: %s", h.ID, h.Remaining.Message)
			}
		}
	}
	if len(list.Waiters) == 0 {
		return
	}
	if len(list.Holders) > 0 {
		fmt.Fprintln(w)
	}
	printTable(w, "WAITS FOR\tPOSITION\tWAITER\tWAITED\tREASON", list.Waiters, func(x rest.Waiter) []string {
		waited := age(x.Since)
		if x.LongWait {
			waited += " (long wait)"
		}
		return []string{cmp.Or(x.Table, "scratch tables"), strconv.Itoa(x.Position), workName(x.Job, x.Step, x.Label), waited, x.Reason.Message}
	})
}

func holderRow(h rest.Holder, table string) []string {
	resource, mode := resourceCells(h.Resources, table)
	state := string(h.State)
	if h.LongHeld {
		state += ", long-held"
	}
	statements := "unknown"
	if s := h.Statements; s != nil {
		if statements = strconv.Itoa(s.Count); s.Count > 0 {
			statements += fmt.Sprintf(" (%s)", rest.Duration(s.LongestSeconds).Round(time.Second))
		}
	}
	return []string{resource, mode, workName(h.Job, h.Step, h.Label), h.Person, state, age(h.Since), cmp.Or(age(h.HeartbeatAt), "none"), statements, h.ID}
}

func workName(job, step, label string) string {
	return strings.Join(slices.Compact(slices.DeleteFunc([]string{job, cmp.Or(label, step)}, func(s string) bool { return s == "" })), " / ")
}

func printRemaining(w io.Writer, lease string, r *rest.Remaining) {
	sayf(w, "%s is releasing: %s", lease, r.Message)
	for _, m := range r.Mutations {
		sayf(w, "  mutation %s on %s has %d parts to do: %s", m.ID, m.Table, m.PartsToDo, m.Command)
		if m.Error != "" {
			sayf(w, "    it is failing: %s", m.Error)
		}
	}
	if len(r.Mutations) > 0 {
		sayf(w, "  To stop one: tablelock kill-mutation %s MUTATION", lease)
	}
	if len(r.Unreachable) > 0 {
		sayf(w, "  Unreachable: %s. If one is gone for good: tablelock declare-gone REPLICA", listed(r.Unreachable))
	}
}
