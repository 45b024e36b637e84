package api

import (
	"context"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/schemachange"
)

func rebuildOf(r *rest.RebuildRequest) change.Online {
	return change.Online{Database: r.Database, Force: r.Force, Rebuild: &change.Rebuild{
		Table: r.Table, OrderBy: r.OrderBy, PartitionBy: r.PartitionBy, Engine: r.Engine, Like: r.Like, HoldSwap: r.HoldSwap,
	}}
}

func backfillOf(r *rest.BackfillRequest) change.Online {
	return change.Online{Database: r.Database, Force: r.Force, Backfill: r.SQL}
}

func (h *handlers) SubmitRebuild(ctx context.Context, r rest.SubmitRebuildRequestObject) (rest.SubmitRebuildResponseObject, error) {
	c, err := h.service.Changes.SubmitOnline(ctx, caller(ctx), schemachange.OnlineSubmission{ID: r.Body.ID, Online: rebuildOf(r.Body), Deadline: r.Body.Deadline})
	return rest.SubmitRebuild200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) SubmitBackfill(ctx context.Context, r rest.SubmitBackfillRequestObject) (rest.SubmitBackfillResponseObject, error) {
	c, err := h.service.Changes.SubmitOnline(ctx, caller(ctx), schemachange.OnlineSubmission{ID: r.Body.ID, Online: backfillOf(r.Body), Deadline: r.Body.Deadline})
	return rest.SubmitBackfill200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) DryRunRebuild(ctx context.Context, r rest.DryRunRebuildRequestObject) (rest.DryRunRebuildResponseObject, error) {
	preview, err := h.plan(ctx, rebuildOf(r.Body))
	return rest.DryRunRebuild200JSONResponse(preview), err
}

func (h *handlers) DryRunBackfill(ctx context.Context, r rest.DryRunBackfillRequestObject) (rest.DryRunBackfillResponseObject, error) {
	preview, err := h.plan(ctx, backfillOf(r.Body))
	return rest.DryRunBackfill200JSONResponse(preview), err
}

func (h *handlers) plan(ctx context.Context, o change.Online) (change.Preview, error) {
	preview, err := h.service.Changes.DryRunOnline(ctx, caller(ctx), o)
	if p := preview.Plan; p != nil {
		p.Dependents, p.Obstacles = orEmpty(p.Dependents), orEmpty(p.Obstacles)
	}
	return preview, err
}

func (h *handlers) PauseChange(ctx context.Context, r rest.PauseChangeRequestObject) (rest.PauseChangeResponseObject, error) {
	c, err := h.service.Changes.Pause(ctx, caller(ctx), r.ID)
	return rest.PauseChange200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) ResumeChange(ctx context.Context, r rest.ResumeChangeRequestObject) (rest.ResumeChangeResponseObject, error) {
	c, err := h.service.Changes.Resume(ctx, caller(ctx), r.ID)
	return rest.ResumeChange200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) SwapChange(ctx context.Context, r rest.SwapChangeRequestObject) (rest.SwapChangeResponseObject, error) {
	c, err := h.service.Changes.Swap(ctx, caller(ctx), r.ID)
	return rest.SwapChange200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}
