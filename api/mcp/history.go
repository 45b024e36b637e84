package mcp

import (
	"context"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/tablelock/tablelock/internal/rest"
)

type periodInput struct {
	Table string    `json:"table,omitempty" jsonschema:"only this table, as database.name"`
	From  time.Time `json:"from,omitzero"   jsonschema:"the start of the period, such as 2026-01-31T02:00:00Z; the default is all that is kept"`
	To    time.Time `json:"to,omitzero"     jsonschema:"the end of the period; the default is now. For one moment, give it as both from and to"`
}

type historyInput struct {
	periodInput
	Job string `json:"job,omitempty" jsonschema:"only this job, by its name, id or Temporal workflow type"`
	page
}

func addHistoryTools(s *sdk.Server, c *rest.Client) {
	addTool(s, "list_history", readOnly,
		"List who held a table and who waited for it in a period, newest first: steps, changes and the proxy's sessions. Each request says whom it waited for, and how long. Needs locks:view.",
		func(ctx context.Context, in historyInput) (*rest.HistoryList, error) {
			resp, err := c.ListHistoryWithResponse(ctx, &rest.ListHistoryParams{
				Table: optional(in.Table), Job: optional(in.Job), From: optional(in.From), To: optional(in.To), Limit: optional(in.Limit), Cursor: optional(in.Cursor),
			})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "list_wait_costs", readOnly, "Rank the tables and steps that made others wait in a period, the worst first. Needs locks:view.",
		func(ctx context.Context, in periodInput) (*rest.WaitCosts, error) {
			resp, err := c.ListWaitCostsWithResponse(ctx, &rest.ListWaitCostsParams{Table: optional(in.Table), From: optional(in.From), To: optional(in.To)})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
}
