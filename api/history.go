package api

import (
	"cmp"
	"context"
	"strconv"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/service"
)

func (h *handlers) ListHistory(ctx context.Context, r rest.ListHistoryRequestObject) (rest.ListHistoryResponseObject, error) {
	before, err := strconv.ParseInt(cmp.Or(value(r.Params.Cursor), "0"), 10, 64)
	if err != nil {
		return nil, errCursor()
	}
	records, next, err := h.service.History(ctx, caller(ctx), service.HistoryFilter{
		Scope: service.Scope{From: value(r.Params.From), To: value(r.Params.To), Table: value(r.Params.Table)},
		Job:   value(r.Params.Job), Before: before, Limit: cmp.Or(value(r.Params.Limit), usualPage),
	})
	page := rest.ListHistory200JSONResponse{Requests: orEmpty(records)}
	if next != 0 {
		page.NextCursor = strconv.FormatInt(next, 10)
	}
	return page, err
}

func (h *handlers) ListWaitCosts(ctx context.Context, r rest.ListWaitCostsRequestObject) (rest.ListWaitCostsResponseObject, error) {
	period, err := h.service.Period(ctx, caller(ctx), service.Scope{From: value(r.Params.From), To: value(r.Params.To), Table: value(r.Params.Table)})
	costs, limit := period.Costs(nil), cmp.Or(value(r.Params.Limit), usualPage)
	costs.Tables, costs.Steps = costs.Tables[:min(limit, len(costs.Tables))], costs.Steps[:min(limit, len(costs.Steps))]
	return rest.ListWaitCosts200JSONResponse(costs), err
}
