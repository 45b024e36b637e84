package mcp

import (
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/tablelock/tablelock/internal/rest"
)

type locksInput struct {
	Table  string `json:"table,omitempty"  jsonschema:"only this table, as database.name"`
	Search string `json:"search,omitempty" jsonschema:"only rows that contain this text"`
	page
}

type holderInput struct {
	Lease  string `json:"lease"            jsonschema:"the id of a holder, from list_locks"`
	Reason string `json:"reason,omitempty" jsonschema:"why, for the audit log; up to 500 characters"`
}

type mutationInput struct {
	holderInput
	MutationID string `json:"mutation_id"     jsonschema:"the id of one of the holder's remaining.mutations"`
	Table      string `json:"table,omitempty" jsonschema:"that mutation's table"`
}

type auditInput struct {
	Person  string `json:"person,omitempty" jsonschema:"only what this person did"`
	Action  string `json:"action,omitempty" jsonschema:"only this action, such as abort"`
	Outcome string `json:"outcome,omitempty" jsonschema:"only this outcome, such as released or forbidden"`
	page
}

type done struct {
	Outcome string `json:"outcome"`
}

func addLockTools(s *sdk.Server, c *rest.Client) {
	addTool(s, "whoami", readOnly, "Show the person for whom you act, and their permissions.",
		func(ctx context.Context, _ struct{}) (*rest.Me, error) {
			resp, err := c.GetMeWithResponse(ctx)
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "list_locks", readOnly,
		"List the holders of table locks with their state (held, releasing or stale), and the waiters with their position in the queue and their reason. Needs locks:view.",
		func(ctx context.Context, in locksInput) (*rest.LockList, error) {
			resp, err := c.ListLocksWithResponse(ctx, &rest.ListLocksParams{
				Table: optional(in.Table), Search: optional(in.Search), Limit: optional(in.Limit), Cursor: optional(in.Cursor),
			})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "abort_holder", destructive,
		"Kill a holder's ClickHouse statements and mutations, end its job with no retry, and release its locks. Rows already written stay, and a killed mutation stays partly applied. Needs locks:manage.",
		func(ctx context.Context, in holderInput) (*rest.Released, error) {
			resp, err := c.AbortHolderWithResponse(ctx, in.Lease, rest.ActionRequest{Reason: in.Reason})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "release_now", destructive,
		"Release a stale holder without waiting for the takeover. Refused if its process is alive or its statements are running. Needs locks:manage.",
		func(ctx context.Context, in holderInput) (*rest.Released, error) {
			resp, err := c.ReleaseNowWithResponse(ctx, in.Lease, rest.ActionRequest{Reason: in.Reason})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
	addTool(s, "kill_mutation", destructive,
		"Kill a mutation that keeps a releasing holder from passing its locks on. It stays partly applied. Needs locks:manage, except for the failing mutation of your own change, whose error names the lease and the mutation.",
		func(ctx context.Context, in mutationInput) (*done, error) {
			_, err := c.KillMutationWithResponse(ctx, in.Lease, rest.KillMutationRequest{MutationID: in.MutationID, Table: in.Table, Reason: in.Reason})
			return &done{"killed"}, err
		})
	addTool(s, "list_audit", readOnly, "Read the audit log, newest first. Needs locks:manage.",
		func(ctx context.Context, in auditInput) (*rest.AuditList, error) {
			resp, err := c.ListAuditWithResponse(ctx, &rest.ListAuditParams{
				Person: optional(in.Person), Action: optional(in.Action), Outcome: optional(in.Outcome), Limit: optional(in.Limit), Cursor: optional(in.Cursor),
			})
			if err != nil {
				return nil, err
			}
			return resp.JSON200, nil
		})
}
