package mcp

import (
	"cmp"
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/tablelock/tablelock/internal/rest"
)

type rebuildInput struct {
	databaseInput
	Table       string `json:"table"                  jsonschema:"a MergeTree table"`
	OrderBy     string `json:"order_by,omitempty"     jsonschema:"the new sorting key, such as (customer, at)"`
	PartitionBy string `json:"partition_by,omitempty" jsonschema:"the new partition key, such as toYYYYMM(at)"`
	Engine      string `json:"engine,omitempty"       jsonschema:"the new engine, such as ReplacingMergeTree(version)"`
	Like        string `json:"like,omitempty"         jsonschema:"an empty table whose whole definition is taken, for new column types"`
	HoldSwap    bool   `json:"hold_swap,omitempty"    jsonschema:"keep the copy current, and swap only on swap_change"`
}

type backfillInput struct {
	databaseInput
	SQL string `json:"sql" jsonschema:"the view's CREATE MATERIALIZED VIEW statement"`
}

type startOnlineInput struct {
	deadlineInput
	ID    string `json:"id,omitempty"    jsonschema:"an id of your making; submitting it again gives the same change, so a retry is safe"`
	Force bool   `json:"force,omitempty" jsonschema:"start in spite of the plan's obstacles, which can lose rows or fill the disk; ask the person first"`
}

type submitRebuildInput struct {
	rebuildInput
	startOnlineInput
}

type submitBackfillInput struct {
	backfillInput
	startOnlineInput
}

func addOnlineTools(s *sdk.Server, c *rest.Client, defaultDatabase string) {
	rebuild := func(in rebuildInput, start startOnlineInput) rest.RebuildRequest {
		return rest.RebuildRequest{
			Table: in.Table, OrderBy: in.OrderBy, PartitionBy: in.PartitionBy, Engine: in.Engine, Like: in.Like, HoldSwap: in.HoldSwap,
			Database: cmp.Or(in.Database, defaultDatabase), ID: start.ID, Force: start.Force, Deadline: start.Deadline,
		}
	}
	backfill := func(in backfillInput, start startOnlineInput) rest.BackfillRequest {
		return rest.BackfillRequest{SQL: in.SQL, Database: cmp.Or(in.Database, defaultDatabase), ID: start.ID, Force: start.Force, Deadline: start.Deadline}
	}
	addTool(s, "preview_rebuild", readOnly,
		"Show the plan of submit_rebuild: the new definition, the steps, the disk needed and free, what depends on the table, warnings and obstacles. Nothing is changed.",
		func(ctx context.Context, in rebuildInput) (*rest.Preview, error) {
			resp, err := c.DryRunRebuildWithResponse(ctx, rebuild(in, startOnlineInput{}))
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "preview_backfill", readOnly,
		"Show the plan of submit_backfill, as preview_rebuild does for a rebuild. Nothing is changed.",
		func(ctx context.Context, in backfillInput) (*rest.Preview, error) {
			resp, err := c.DryRunBackfillWithResponse(ctx, backfill(in, startOnlineInput{}))
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "submit_rebuild", destructive,
		"Give a table a new sorting key, partition key, engine or column types while inserts go on. Call preview_rebuild first. It returns at once; follow it with show_change. A plan with obstacles gives the error conflict.",
		func(ctx context.Context, in submitRebuildInput) (*rest.Change, error) {
			resp, err := c.SubmitRebuildWithResponse(ctx, rebuild(in.rebuildInput, in.startOnlineInput))
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "submit_backfill", destructive,
		"Create a materialized view and fill its target from the rows already there, while inserts go on. Call preview_backfill first. It returns as submit_rebuild does.",
		func(ctx context.Context, in submitBackfillInput) (*rest.Change, error) {
			resp, err := c.SubmitBackfillWithResponse(ctx, backfill(in.backfillInput, in.startOnlineInput))
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "pause_change", harmless,
		"Pause a rebuild or backfill after the piece that it is copying. It keeps its lock. Another person's needs locks:manage.",
		func(ctx context.Context, in idInput) (*rest.Change, error) {
			resp, err := c.PauseChangeWithResponse(ctx, in.ID)
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "resume_change", harmless,
		"Resume a paused rebuild or backfill. Another person's needs locks:manage.",
		func(ctx context.Context, in idInput) (*rest.Change, error) {
			resp, err := c.ResumeChangeWithResponse(ctx, in.ID)
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "swap_change", destructive,
		"Let a rebuild with hold_swap put its copy in the table's place. The old table is kept. Another person's needs locks:manage.",
		func(ctx context.Context, in idInput) (*rest.Change, error) {
			resp, err := c.SwapChangeWithResponse(ctx, in.ID)
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
}
