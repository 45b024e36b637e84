package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/model/history"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

func init() { register((*app).history) }

type historyFlags struct {
	table, job, at string
	since          lookback
	most           int
	costs          bool
}

func (a *app) history() *cobra.Command {
	var f historyFlags
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Show who held a table, who waited, and for whom",
		Long: `Lists the requests that held or waited in a period, newest first: steps, changes
and the proxy's sessions. The period is the last 24 hours, or all that is kept with --job.`,
		Example: `  tablelock history --table dwh.sales --at 02:15
  tablelock history --job nightly
  tablelock history --costs --since 7d`,
		Args: cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			from, to, err := f.period(time.Now())
			switch {
			case err != nil:
				return err
			case f.costs:
				return a.showCosts(ctx, c, f, from, to)
			}
			return a.showHistory(ctx, c, f, from, to)
		}),
	}
	cmd.Flags().StringVar(&f.table, "table", "", "only this table")
	cmd.Flags().StringVar(&f.job, "job", "", "only this job, by its name, id or Temporal workflow type")
	cmd.Flags().Var(&f.since, "since", "how far back to look, such as 90m or 7d; with --at, back from then")
	cmd.Flags().StringVar(&f.at, "at", "", "only who held or waited at this `time`, such as 02:15 or '2026-01-31 02:15:30'")
	cmd.Flags().IntVar(&f.most, "limit", 100, "show only this many; 0 shows all")
	cmd.Flags().BoolVar(&f.costs, "costs", false, "rank the tables and steps that made others wait")
	cmd.MarkFlagsMutuallyExclusive("costs", "job")
	return cmd
}

// period returns nil for an open end.
func (f historyFlags) period(now time.Time) (from, to *time.Time, _ error) {
	switch {
	case f.at != "":
		first, last, err := parseMoment(f.at, now)
		return new(first.Add(-f.since.Duration)), &last, err
	case f.job != "" && f.since.Duration == 0:
		return nil, nil, nil
	}
	return new(now.Add(-cmp.Or(f.since.Duration, 24*time.Hour))), nil, nil
}

func (a *app) showHistory(ctx context.Context, c *rest.Client, f historyFlags, from, to *time.Time) error {
	var next string
	records, err := collect(f.most, func(cursor *string, limit *int) ([]history.Record, string, error) {
		resp, err := c.ListHistoryWithResponse(ctx, &rest.ListHistoryParams{Table: optional(f.table), Job: optional(f.job), From: from, To: to, Cursor: cursor, Limit: limit})
		if err != nil {
			return nil, "", err
		}
		next = resp.JSON200.NextCursor
		return resp.JSON200.Requests, next, nil
	})
	if err != nil {
		return err
	}
	return report(a, rest.HistoryList{Requests: records, NextCursor: next}, func(w io.Writer) {
		if len(records) == 0 {
			fmt.Fprintln(w, "No request matches. Try a longer --since; requests are kept for the server's retention.history.")
			return
		}
		printTable(w, "ASKED\tRESOURCE\tMODE\tREQUEST\tSTARTED BY\tWAITED\tHELD\tOUTCOME\tWAITED FOR", records, func(r history.Record) []string { return historyRow(r, f.table) })
		if next != "" {
			sayf(w, "These are the newest %d. Use --limit for more.", len(records))
		}
	})
}

func historyRow(r history.Record, table string) []string {
	resource, mode := resourceCells(r.Resources, table)
	name := workName(r.Job, r.Step, r.Label)
	if r.Role == "proxy" {
		name += " (proxy)"
	}
	var held, waitedFor string
	if !r.GrantedAt.IsZero() {
		held = span(r.HeldSeconds)
	}
	outcome := strings.ReplaceAll(cmp.Or(r.Outcome, r.State), "_", " ")
	if r.EndedBy != "" {
		outcome += " by " + r.EndedBy
	}
	if len(r.Blockers) > 0 {
		b := r.Blockers[0]
		if waitedFor = fmt.Sprintf("%s on %s, %s", blockerName(b), b.Describe(), span(b.Seconds)); len(r.Blockers) > 1 {
			waitedFor += fmt.Sprintf(" +%d", len(r.Blockers)-1)
		}
	}
	return []string{clock(r.AskedAt), resource, mode, name, r.Person, span(r.WaitSeconds), held, outcome, waitedFor}
}

// resourceCells names one of a request's resources, and counts the rest. It prefers the table that was asked about.
// Otherwise one that the caller named and writes says more than one that it reads or that a view added.
func resourceCells(resources []lockengine.Resource, table string) (resource, mode string) {
	if len(resources) == 0 {
		return "", ""
	}
	i := slices.IndexFunc(resources, func(r lockengine.Resource) bool {
		// A name without a database takes the server's default, which the client does not know.
		own, _ := lockengine.ParseCanonical(r.Table)
		asked, err := lockengine.ParseTable(table, own.Database)
		return err == nil && asked == own
	})
	if i < 0 {
		i = max(0, slices.IndexFunc(resources, func(r lockengine.Resource) bool { return r.Mode == lockengine.Exclusive && r.Via == "" }))
	}
	if resource = resources[i].String(); len(resources) > 1 {
		resource += fmt.Sprintf(" +%d", len(resources)-1)
	}
	return resource, string(resources[i].Mode)
}

func blockerName(b history.Blocker) string {
	name := func(r *history.Requester) string { return cmp.Or(workName(r.Job, r.Step, r.Label), "an unnamed job") }
	switch {
	case b.Holder != nil && b.Behind != nil:
		return fmt.Sprintf("%s (behind %s)", name(b.Holder), name(b.Behind))
	case b.Holder != nil:
		return name(b.Holder)
	case b.Behind != nil:
		return name(b.Behind) + " (ahead in the queue)"
	}
	return "no holder (a mutation or an outage)"
}

func printBlockers(w io.Writer, blockers []history.Blocker) {
	if len(blockers) == 0 {
		return
	}
	fmt.Fprintln(w)
	printTable(w, "WAITED FOR\tON\tTIME\tJOB ID", blockers, func(b history.Blocker) []string {
		return []string{blockerName(b), b.Describe(), span(b.Seconds), cmp.Or(b.Holder, b.Behind, new(history.Requester)).JobID}
	})
}

func (a *app) showCosts(ctx context.Context, c *rest.Client, f historyFlags, from, to *time.Time) error {
	if f.most < 0 {
		return usagef("--limit cannot be negative")
	}
	resp, err := c.ListWaitCostsWithResponse(ctx, &rest.ListWaitCostsParams{Table: optional(f.table), From: from, To: to, Limit: new(min(cmp.Or(f.most, pageSize), pageSize))})
	if err != nil {
		return err
	}
	costs := resp.JSON200
	return report(a, costs, func(w io.Writer) {
		if len(costs.Tables) == 0 {
			fmt.Fprintln(w, "No request waited for a second or more in that period.")
			return
		}
		printTable(w, "TABLE\tWAITS\tWAITING", costs.Tables, func(t history.TableCost) []string {
			return []string{t.Describe(), strconv.Itoa(t.Waits), span(t.Seconds)}
		})
		fmt.Fprintln(w)
		printTable(w, "STEP\tWAITS\tWAITING\tWORST ON\tWORST JOB", costs.Steps, func(s history.StepCost) []string {
			return []string{s.Name, strconv.Itoa(s.Waits), span(s.Seconds), s.Describe(), s.JobID}
		})
		if costs.LeftOutSeconds > 0 {
			sayf(w, "The period has too many requests to count them all. None that was left out lasted over %s.", rest.Duration(costs.LeftOutSeconds).Round(time.Millisecond))
		}
	})
}
