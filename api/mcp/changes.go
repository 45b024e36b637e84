package mcp

import (
	"cmp"
	"context"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/tablelock/tablelock/internal/rest"
)

type databaseInput struct {
	Database string `json:"database,omitempty" jsonschema:"the database of tables that are named without one"`
}

type sqlInput struct {
	databaseInput
	SQL string `json:"sql" jsonschema:"one ClickHouse statement that changes a table"`
}

type deadlineInput struct {
	Deadline time.Time `json:"deadline,omitzero" jsonschema:"an RFC 3339 time at which it is cancelled if it still waits"`
}

type submitInput struct {
	sqlInput
	deadlineInput
	ID    string `json:"id,omitempty"    jsonschema:"an id of your making (letters, digits, '-', '_', '.'); submitting it again gives the same change, so a retry is safe"`
	Queue bool   `json:"queue,omitempty" jsonschema:"if the table is busy, put the change in the queue to run when it is free"`
}

type scriptInput struct {
	databaseInput
	SQL string `json:"sql" jsonschema:"ClickHouse statements, each ending in a semicolon; a migration tool's rollback section is skipped"`
}

type fileInput struct {
	scriptInput
	ID string `json:"id,omitempty" jsonschema:"an id of your making; sending it again never applies a statement twice"`
}

type idInput struct {
	ID string `json:"id"`
}

type acceptInput struct {
	idInput
	deadlineInput
}

type showInput struct {
	idInput
	WaitSeconds float64 `json:"wait_seconds,omitempty" jsonschema:"wait this long, up to 60, for it to end"`
}

type listInput struct {
	Table  string `json:"table,omitempty"  jsonschema:"only this table"`
	Status string `json:"status,omitempty" jsonschema:"only this status"`
	page
}

func addChangeTools(s *sdk.Server, c *rest.Client, defaultDatabase string) {
	database := func(in databaseInput) string { return cmp.Or(in.Database, defaultDatabase) }
	addTool(s, "preview_change", readOnly,
		"Show the tables that a statement would lock, its class, and what it would wait for. Nothing is changed.",
		func(ctx context.Context, in sqlInput) (*rest.Preview, error) {
			resp, err := c.DryRunWithResponse(ctx, rest.DryRunRequest{SQL: in.SQL, Database: database(in.databaseInput)})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "preview_batch", readOnly,
		"Show what each statement of run_batch would lock and wait for, or why it would be refused. Nothing is changed.",
		func(ctx context.Context, in scriptInput) (*rest.BatchPreview, error) {
			params := &rest.DryRunBatchParams{Database: optional(database(in.databaseInput))}
			resp, err := c.DryRunBatchWithBodyWithResponse(ctx, params, rest.BytesType, strings.NewReader(in.SQL))
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "preview_migration", readOnly,
		"Show the statements that run_migration would run, and what it would lock and wait for. Nothing is changed.",
		func(ctx context.Context, in scriptInput) (*rest.Preview, error) {
			params := &rest.DryRunMigrationParams{Database: optional(database(in.databaseInput))}
			resp, err := c.DryRunMigrationWithBodyWithResponse(ctx, params, rest.BytesType, strings.NewReader(in.SQL))
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "submit_change", destructive,
		"Apply one statement (ALTER, TRUNCATE, DROP, CREATE, OPTIMIZE and so on) under its table's lock, at most once. Check the status of the result: it may be failed. A busy table gives the error busy, with an offer for accept_change. Needs the edit permission for every table in it.",
		func(ctx context.Context, in submitInput) (*rest.Change, error) {
			resp, err := c.SubmitChangeWithResponse(ctx, rest.ChangeRequest{
				ID: in.ID, SQL: in.SQL, Database: database(in.databaseInput), Queue: in.Queue, Deadline: in.Deadline,
			})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "run_batch", destructive,
		"Apply independent statements, each tried once with no wait. One that fails or finds its table busy does not stop the rest.",
		func(ctx context.Context, in fileInput) (*rest.BatchResult, error) {
			params := &rest.RunBatchParams{ID: optional(in.ID), Database: optional(database(in.databaseInput))}
			resp, err := c.RunBatchWithBodyWithResponse(ctx, params, rest.BytesType, strings.NewReader(in.SQL))
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "run_migration", destructive,
		"Apply dependent statements in order under one lock on all their tables, stopping at the first failure. The result says which were applied.",
		func(ctx context.Context, in fileInput) (*rest.Change, error) {
			params := &rest.MigrateParams{ID: optional(in.ID), Database: optional(database(in.databaseInput))}
			resp, err := c.MigrateWithBodyWithResponse(ctx, params, rest.BytesType, strings.NewReader(in.SQL))
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "accept_change", destructive,
		"Accept the offer of a busy error: the change runs when its table is free, and later loads wait behind it.",
		func(ctx context.Context, in acceptInput) (*rest.Change, error) {
			resp, err := c.AcceptChangeWithResponse(ctx, in.ID, rest.AcceptRequest{Deadline: in.Deadline})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "decline_change", harmless, "Decline the offer of a busy error. A change that was already accepted stays queued.",
		func(ctx context.Context, in idInput) (*rest.Change, error) {
			resp, err := c.DeclineChangeWithResponse(ctx, in.ID)
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "cancel_change", destructive, "Cancel a change that still waits, or a rebuild or backfill up to its swap: that stays running until it has cleaned up. Another person's needs locks:manage.",
		func(ctx context.Context, in idInput) (*rest.Change, error) {
			resp, err := c.CancelChangeWithResponse(ctx, in.ID)
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "show_change", readOnly, "Show a change's status, with why it waits or why it failed, and the progress of a rebuild or backfill.",
		func(ctx context.Context, in showInput) (*rest.Change, error) {
			resp, err := c.GetChangeWithResponse(ctx, in.ID, &rest.GetChangeParams{WaitSeconds: optional(in.WaitSeconds)})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "list_changes", readOnly, "List changes, newest first: your own, or everyone's with locks:view.",
		func(ctx context.Context, in listInput) (*rest.ChangeList, error) {
			resp, err := c.ListChangesWithResponse(ctx, &rest.ListChangesParams{
				Table: optional(in.Table), Status: optional(rest.ChangeStatus(in.Status)), Limit: optional(in.Limit), Cursor: optional(in.Cursor),
			})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
}
