package schemachange

import (
	"context"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// DryRun says what a statement would lock and wait for. It takes and changes nothing.
func (s *Service) DryRun(ctx context.Context, p access.Principal, database, sql string) (change.Preview, error) {
	if err := p.RequireEditAny(); err != nil {
		return change.Preview{}, err
	}
	r, _, err := s.draftStatement(ctx, database, statement.Piece{SQL: sql})
	if err != nil {
		return change.Preview{}, err
	}
	return s.preview(ctx, p, r)
}

// DryRunMigration is DryRun for Migrate. It also lists the statements that would run.
func (s *Service) DryRunMigration(ctx context.Context, p access.Principal, f File) (change.Preview, error) {
	_, script, err := f.read(p)
	if err != nil {
		return change.Preview{}, err
	}
	r, _, err := s.draftMigration(ctx, f, script)
	if err != nil {
		return change.Preview{}, err
	}
	preview, err := s.preview(ctx, p, r)
	preview.Statements, preview.Skipped = r.Statements, r.Skipped
	return preview, err
}

// DryRunBatch is DryRun for each statement of a batch, with the tables as they are now.
func (s *Service) DryRunBatch(ctx context.Context, p access.Principal, f File) (change.BatchPreview, error) {
	_, script, err := f.read(p)
	if err != nil {
		return change.BatchPreview{}, err
	}
	batch := change.BatchPreview{Skipped: script.Skipped}
	for _, piece := range script.Pieces {
		var preview change.Preview
		r, _, err := s.draftOfBatch(ctx, f.Database, piece)
		if err == nil {
			preview, err = s.preview(ctx, p, r)
		}
		switch {
		case ctx.Err() != nil, lockengine.CodeOf(err) == lockengine.Unavailable:
			return change.BatchPreview{}, err
		case err != nil:
			batch.Refused++
			batch.Items = append(batch.Items, change.PreviewItem{Line: piece.Line, Label: labelOfRefused(piece), Error: queued.Cause(err, lockengine.Internal)})
		default:
			batch.Items = append(batch.Items, change.PreviewItem{Line: piece.Line, Label: preview.Label, Preview: &preview})
		}
	}
	return batch, nil
}

func (s *Service) preview(ctx context.Context, p access.Principal, r *record) (preview change.Preview, err error) {
	if err := s.vet(ctx, p, r); err != nil {
		return change.Preview{}, err
	}
	preview = change.Preview{
		Label: r.Label, Class: r.Class, Tables: r.Tables, Reads: r.Reads, Workflow: r.Workflow,
		CanQueue: r.Class == change.Queueable && r.Workflow != "", Note: change.DryRunNote, Warnings: r.Warnings,
	}
	if preview.Resources, err = s.locks.Resolve(ctx, r.request); err != nil {
		return change.Preview{}, err
	}
	reasons, err := s.locks.Preview(ctx, r.request)
	preview.WaitsFor = append([]lockengine.Reason{}, reasons...)
	return preview, err
}
