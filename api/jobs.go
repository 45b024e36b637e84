package api

import (
	"context"

	"github.com/tablelock/tablelock/internal/joblog"
	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/rest"
)

func (h *handlers) ListLoads(ctx context.Context, r rest.ListLoadsRequestObject) (rest.ListLoadsResponseObject, error) {
	loads, err := h.service.Loads.List(ctx, caller(ctx), value(r.Params.Table))
	return rest.ListLoads200JSONResponse{Loads: orEmpty(loads)}, err
}

func (h *handlers) StartJob(ctx context.Context, r rest.StartJobRequestObject) (rest.StartJobResponseObject, error) {
	j, err := h.service.Jobs.Start(ctx, caller(ctx), load.Start{ID: r.Body.ID, Load: r.Body.Load})
	return rest.StartJob200JSONResponse{JobAnswerJSONResponse: rest.JobAnswerJSONResponse(j)}, err
}

func (h *handlers) ListJobs(ctx context.Context, r rest.ListJobsRequestObject) (rest.ListJobsResponseObject, error) {
	page, err := h.service.Jobs.List(ctx, caller(ctx), joblog.Filter{
		Table: value(r.Params.Table), Load: value(r.Params.Load), Status: value(r.Params.Status),
		Mine: value(r.Params.Mine), Limit: value(r.Params.Limit), Cursor: value(r.Params.Cursor), Blockers: true,
	})
	return rest.ListJobs200JSONResponse{Jobs: orEmpty(page.Jobs), NextCursor: page.Next}, err
}

func (h *handlers) GetJob(ctx context.Context, r rest.GetJobRequestObject) (rest.GetJobResponseObject, error) {
	j, err := afterWait(ctx, h, r.Params.WaitSeconds, r.ID, h.service.Jobs.Wait, h.service.Jobs.Show)
	return rest.GetJob200JSONResponse{JobAnswerJSONResponse: rest.JobAnswerJSONResponse(j)}, err
}

func (h *handlers) CancelJob(ctx context.Context, r rest.CancelJobRequestObject) (rest.CancelJobResponseObject, error) {
	j, err := h.service.Jobs.Cancel(ctx, caller(ctx), r.ID)
	return rest.CancelJob200JSONResponse{JobAnswerJSONResponse: rest.JobAnswerJSONResponse(j)}, err
}

func (h *handlers) RestartJob(ctx context.Context, r rest.RestartJobRequestObject) (rest.RestartJobResponseObject, error) {
	j, err := h.service.Jobs.Restart(ctx, caller(ctx), r.ID, value(r.Params.NewID))
	return rest.RestartJob200JSONResponse{JobAnswerJSONResponse: rest.JobAnswerJSONResponse(j)}, err
}
