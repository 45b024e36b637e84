package api

import (
	"context"
	"io"
	"time"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/internal/schemachange/upload"
)

// maxWait is the longest that a call waits for a change or job to end.
const maxWait = time.Minute

// bounded ends after d, or when the server begins to shut down.
func (h *handlers) bounded(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, d)
	stop := context.AfterFunc(h.serving, cancel)
	return ctx, func() { stop(); cancel() }
}

// afterWait shows a change or job once it has ended, or the caller's time is up.
func afterWait[T any](ctx context.Context, h *handlers, seconds *rest.Seconds, id string, wait, show lookup[T]) (T, error) {
	if value(seconds) > 0 {
		waitCtx, cancel := h.bounded(ctx, min(rest.Duration(*seconds), maxWait))
		defer cancel()
		if found, err := wait(waitCtx, caller(ctx), id); waitCtx.Err() == nil {
			return found, err
		}
	}
	return show(ctx, caller(ctx), id)
}

type lookup[T any] func(ctx context.Context, p access.Principal, id string) (T, error)

func changeAnswer(c change.Change) rest.ChangeAnswerJSONResponse {
	return rest.ChangeAnswerJSONResponse(withReleasedKind(c))
}

// withReleasedKind keeps kind within the released enum. A client that was generated
// from that document would fail on a list that has someone else's rebuild in it.
func withReleasedKind(c change.Change) change.Change {
	if c.Kind.IsOnline() {
		c.Kind, c.Online = change.KindSQL, c.Kind
	}
	return c
}

func (h *handlers) SubmitChange(ctx context.Context, r rest.SubmitChangeRequestObject) (rest.SubmitChangeResponseObject, error) {
	c, err := h.service.Changes.Submit(ctx, caller(ctx), schemachange.Submission{
		ID: r.Body.ID, SQL: r.Body.SQL, Database: r.Body.Database, Options: schemachange.Options{Queue: r.Body.Queue, Deadline: r.Body.Deadline},
	})
	return rest.SubmitChange200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) DryRun(ctx context.Context, r rest.DryRunRequestObject) (rest.DryRunResponseObject, error) {
	preview, err := h.service.Changes.DryRun(ctx, caller(ctx), r.Body.Database, r.Body.SQL)
	return rest.DryRun200JSONResponse(preview), err
}

func (h *handlers) ListChanges(ctx context.Context, r rest.ListChangesRequestObject) (rest.ListChangesResponseObject, error) {
	page, err := h.service.Changes.List(ctx, caller(ctx), schemachange.Filter{
		Table: value(r.Params.Table), Status: value(r.Params.Status), Mine: value(r.Params.Mine),
		Limit: value(r.Params.Limit), Cursor: value(r.Params.Cursor),
	})
	for i, c := range page.Changes {
		page.Changes[i] = withReleasedKind(c)
	}
	return rest.ListChanges200JSONResponse{Changes: orEmpty(page.Changes), NextCursor: page.Next}, err
}

func (h *handlers) GetChange(ctx context.Context, r rest.GetChangeRequestObject) (rest.GetChangeResponseObject, error) {
	c, err := afterWait(ctx, h, r.Params.WaitSeconds, r.ID, h.service.Changes.Wait, h.service.Changes.Show)
	return rest.GetChange200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) AcceptChange(ctx context.Context, r rest.AcceptChangeRequestObject) (rest.AcceptChangeResponseObject, error) {
	c, err := h.service.Changes.Accept(ctx, caller(ctx), r.ID, value(r.Body).Deadline)
	return rest.AcceptChange200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) DeclineChange(ctx context.Context, r rest.DeclineChangeRequestObject) (rest.DeclineChangeResponseObject, error) {
	c, err := h.service.Changes.Decline(ctx, caller(ctx), r.ID)
	return rest.DeclineChange200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) CancelChange(ctx context.Context, r rest.CancelChangeRequestObject) (rest.CancelChangeResponseObject, error) {
	c, err := h.service.Changes.Cancel(ctx, caller(ctx), r.ID)
	return rest.CancelChange200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

// readFile holds a file in memory only for someone who could submit it.
func readFile(ctx context.Context, body io.Reader) ([]byte, error) {
	if err := caller(ctx).RequireEditAny(); err != nil {
		return nil, err
	}
	return readAll(body, schemachange.MaxFileBytes)
}

func (h *handlers) RunBatch(ctx context.Context, r rest.RunBatchRequestObject) (rest.RunBatchResponseObject, error) {
	content, err := readFile(ctx, r.Body)
	if err != nil {
		return nil, err
	}
	result, err := h.service.Changes.Batch(ctx, caller(ctx), schemachange.File{ID: value(r.Params.ID), Content: content, Database: value(r.Params.Database)})
	return rest.RunBatch200JSONResponse(result), err
}

func (h *handlers) Migrate(ctx context.Context, r rest.MigrateRequestObject) (rest.MigrateResponseObject, error) {
	content, err := readFile(ctx, r.Body)
	if err != nil {
		return nil, err
	}
	c, err := h.service.Changes.Migrate(ctx, caller(ctx), schemachange.File{
		ID: value(r.Params.ID), Name: value(r.Params.Name), Content: content, Database: value(r.Params.Database),
		Options: schemachange.Options{Queue: value(r.Params.Queue), Deadline: value(r.Params.Deadline)},
	})
	return rest.Migrate200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) DryRunBatch(ctx context.Context, r rest.DryRunBatchRequestObject) (rest.DryRunBatchResponseObject, error) {
	content, err := readFile(ctx, r.Body)
	if err != nil {
		return nil, err
	}
	preview, err := h.service.Changes.DryRunBatch(ctx, caller(ctx), schemachange.File{Content: content, Database: value(r.Params.Database)})
	return rest.DryRunBatch200JSONResponse(preview), err
}

func (h *handlers) DryRunMigration(ctx context.Context, r rest.DryRunMigrationRequestObject) (rest.DryRunMigrationResponseObject, error) {
	content, err := readFile(ctx, r.Body)
	if err != nil {
		return nil, err
	}
	preview, err := h.service.Changes.DryRunMigration(ctx, caller(ctx), schemachange.File{Name: value(r.Params.Name), Content: content, Database: value(r.Params.Database)})
	return rest.DryRunMigration200JSONResponse(preview), err
}

func (h *handlers) UploadRows(ctx context.Context, r rest.UploadRowsRequestObject) (rest.UploadRowsResponseObject, error) {
	c, err := h.service.Changes.Upload(ctx, caller(ctx), schemachange.Upload{
		ID: value(r.Params.ID), Table: r.Params.Table, Database: value(r.Params.Database), Size: value(r.Params.ContentLength),
		Format: upload.Format(r.Params.Format), Delimiter: value(r.Params.Delimiter), Escapes: string(value(r.Params.Escapes)),
		DateOrder: string(value(r.Params.DateOrder)), DecimalSeparator: value(r.Params.DecimalSeparator),
		SkipLines: value(r.Params.SkipLines), SkipUnknownColumns: value(r.Params.SkipUnknownColumns),
	}, r.Body)
	return rest.UploadRows200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}

func (h *handlers) SetSource(ctx context.Context, r rest.SetSourceRequestObject) (rest.SetSourceResponseObject, error) {
	c, err := h.service.Changes.SetSource(ctx, caller(ctx), change.SourceChange{ID: r.Body.ID, Load: r.Name, Source: r.Body.Source})
	return rest.SetSource200JSONResponse{ChangeAnswerJSONResponse: changeAnswer(c)}, err
}
