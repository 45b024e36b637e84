package mcp

import (
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/tablelock/tablelock/internal/rest"
)

type startInput struct {
	Load string `json:"load"         jsonschema:"the name of a load, from list_loads"`
	ID   string `json:"id,omitempty" jsonschema:"an id of your making; starting it again gives the same job, so a retry is safe"`
}

func addJobTools(s *sdk.Server, c *rest.Client) {
	addTool(s, "list_loads", readOnly, "List the configured loads that can be started by hand.",
		func(ctx context.Context, _ struct{}) (*rest.LoadList, error) {
			resp, err := c.ListLoadsWithResponse(ctx, &rest.ListLoadsParams{})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "start_job", destructive,
		"Start a configured load. On a busy table it is pending, and starts by itself. Needs the edit permission for its table.",
		func(ctx context.Context, in startInput) (*rest.Job, error) {
			resp, err := c.StartJobWithResponse(ctx, rest.JobRequest{ID: in.ID, Load: in.Load})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "cancel_job", destructive, "Cancel a job, before or after it starts. Rows already written stay.",
		func(ctx context.Context, in idInput) (*rest.Job, error) {
			resp, err := c.CancelJobWithResponse(ctx, in.ID)
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "show_job", readOnly, "Show a job with its steps, whom they wait or waited for, and their errors.",
		func(ctx context.Context, in showInput) (*rest.Job, error) {
			resp, err := c.GetJobWithResponse(ctx, in.ID, &rest.GetJobParams{WaitSeconds: optional(in.WaitSeconds)})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "list_jobs", readOnly, "List jobs, newest first, with how long each waited and ran.",
		func(ctx context.Context, in listInput) (*rest.JobList, error) {
			resp, err := c.ListJobsWithResponse(ctx, &rest.ListJobsParams{
				Table: optional(in.Table), Status: optional(rest.JobStatus(in.Status)), Limit: optional(in.Limit), Cursor: optional(in.Cursor),
			})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
}
