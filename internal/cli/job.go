package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("job", "Start loads by hand, and read the job log",
			a.jobStart(), a.jobRestart(), a.jobCancel(), a.jobShow(), a.jobList(), a.jobLoads())
	})
}

// jobStarter makes a command that starts a job under a new id.
func (a *app) jobStarter(use, short string, start func(ctx context.Context, c *rest.Client, arg, id string) (*rest.Job, error)) *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			id := flags.newID()
			j, err := resend(ctx, "job", id, func() (*rest.Job, error) { return start(ctx, c, args[0], id) })
			if err != nil {
				return err
			}
			return a.reportJob(ctx, c, j, flags.wait)
		}),
	}
	flags.addID(cmd)
	flags.addWait(cmd)
	return cmd
}

func (a *app) jobStart() *cobra.Command {
	return a.jobStarter("start LOAD", "Start a configured load; on a busy table it waits in the queue",
		func(ctx context.Context, c *rest.Client, load, id string) (*rest.Job, error) {
			resp, err := c.StartJobWithResponse(ctx, rest.JobRequest{ID: id, Load: load})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
}

func (a *app) jobRestart() *cobra.Command {
	return a.jobStarter("restart ID", "Run a job's load again, as a new job",
		func(ctx context.Context, c *rest.Client, old, id string) (*rest.Job, error) {
			resp, err := c.RestartJobWithResponse(ctx, old, &rest.RestartJobParams{NewID: &id})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
}

func (a *app) jobCancel() *cobra.Command {
	return &cobra.Command{
		Use:   "cancel ID",
		Short: "Cancel a job, before or after it starts",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			resp, err := c.CancelJobWithResponse(ctx, args[0])
			if err != nil {
				return err
			}
			return a.reportJob(ctx, c, resp.JSON200, false)
		}),
	}
}

func (a *app) jobShow() *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show a job and its steps",
		Args:  nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			j, err := getJob(ctx, c, args[0], nil)
			if err != nil {
				return err
			}
			return a.reportJob(ctx, c, j, flags.wait)
		}),
	}
	flags.addWait(cmd)
	return cmd
}

func getJob(ctx context.Context, c *rest.Client, id string, waitSeconds *float64) (*rest.Job, error) {
	resp, err := c.GetJobWithResponse(ctx, id, &rest.GetJobParams{WaitSeconds: waitSeconds})
	if err != nil {
		return nil, err
	}
	return resp.JSON200, nil
}

// reportJob prints a job. With wait it first lets the job end, and fails unless it completed.
func (a *app) reportJob(ctx context.Context, c *rest.Client, j *rest.Job, wait bool) (err error) {
	if id := j.ID; wait {
		line, name := &statusLine{w: a.stderr}, "the job "+id
		j, err = follow(ctx, line, name, j, func(j *rest.Job) bool {
			if !j.Status.Ended() {
				line.say(name + " is " + because(j.Status, j.Reason))
			}
			return !j.Status.Ended()
		}, func() (*rest.Job, error) { return getJob(ctx, c, id, new(followPoll.Seconds())) })
		if err != nil {
			return err
		}
	}
	if err := report(a, j, func(w io.Writer) { printJob(w, j) }); err != nil || !wait || j.Status == job.Completed {
		return err
	}
	code := lockengine.Failed
	if j.Status == job.Aborted {
		code = lockengine.Aborted
	}
	return lockengine.Errorf(code, "the job %s ended %s", j.Name, withCause(j.Status, j.Error))
}

func printJob(w io.Writer, j *rest.Job) {
	field(w, "Job", j.Name)
	field(w, "Status", withLongWait(j.Status, j.LongWait))
	field(w, "ID", j.ID)
	field(w, "Scope", j.Scope)
	field(w, "Tables", listed(j.Tables))
	field(w, "Started by", j.Person)
	field(w, "Created", clock(j.CreatedAt))
	field(w, "Waited", span(j.WaitSeconds))
	field(w, "Ran", span(j.DurationSeconds))
	skippedFields(w, j.Skipped)
	causeFields(w, j.Reason, j.Error)
	if j.Temporal != nil {
		field(w, "Temporal", j.Temporal.URL)
	}
	printBlockers(w, j.Blockers)
	if len(j.Steps) == 0 {
		return
	}
	fmt.Fprintln(w)
	printTable(w, "STEP\tSTATUS\tWAITED\tRAN\tLEASE\tNOTE", j.Steps, func(s job.Step) []string {
		var note string
		switch {
		case s.Error != nil:
			note = s.Error.Message
		case s.Reason != nil:
			note = s.Reason.Message
		}
		return []string{s.Name, string(s.Status), span(s.WaitSeconds), span(s.DurationSeconds), s.Lease, note}
	})
}

func span(seconds float64) string {
	return rest.Duration(seconds).Round(100 * time.Millisecond).String()
}

func (a *app) jobList() *cobra.Command {
	var f listFlags
	var load string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List jobs, newest first",
		Args:  cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			jobs, err := collect(f.most, func(cursor *string, limit *int) ([]rest.Job, string, error) {
				resp, err := c.ListJobsWithResponse(ctx, &rest.ListJobsParams{
					Table: optional(f.table), Load: optional(load), Status: optional(job.Status(f.status)), Mine: &f.mine, Cursor: cursor, Limit: limit,
				})
				if err != nil {
					return nil, "", err
				}
				return resp.JSON200.Jobs, resp.JSON200.NextCursor, nil
			})
			if err != nil {
				return err
			}
			return report(a, rest.JobList{Jobs: jobs}, func(w io.Writer) {
				printTable(w, "ID\tCREATED\tJOB\tSCOPE\tSTARTED BY\tSTATUS\tWAITED\tRAN", jobs, func(j rest.Job) []string {
					return []string{j.ID, clock(j.CreatedAt), j.Name, j.Scope, j.Person, withLongWait(j.Status, j.LongWait), span(j.WaitSeconds), span(j.DurationSeconds)}
				})
			})
		}),
	}
	f.add(cmd)
	cmd.Flags().StringVar(&load, "load", "", "only this load")
	return cmd
}

func (a *app) jobLoads() *cobra.Command {
	var table string
	cmd := &cobra.Command{
		Use:   "loads",
		Short: "List the loads that can be started",
		Args:  cobra.NoArgs,
		RunE: withClient(func(ctx context.Context, c *rest.Client, _ []string) error {
			resp, err := c.ListLoadsWithResponse(ctx, &rest.ListLoadsParams{Table: optional(table)})
			if err != nil {
				return err
			}
			return report(a, resp.JSON200, func(w io.Writer) {
				printTable(w, "LOAD\tKIND\tTABLE\tSOURCE\tRUNS", resp.JSON200.Loads, func(l rest.Load) []string {
					return []string{l.Name, string(l.Kind), l.Table, l.Source, l.Runs}
				})
			})
		}),
	}
	cmd.Flags().StringVar(&table, "table", "", "only this table")
	return cmd
}
