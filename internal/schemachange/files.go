package schemachange

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// Limits on the file of a batch or a migration.
const (
	MaxFileBytes  = 16 << 20
	MaxStatements = 1000
)

// Batch tries each statement of a file once, in order, without waiting for a busy
// table. Each is a change of its own, so repeating the call repeats none of them.
func (s *Service) Batch(ctx context.Context, p access.Principal, f File) (change.BatchResult, error) {
	id, script, err := f.read(p)
	if err != nil {
		return change.BatchResult{}, err
	}
	result := change.BatchResult{Skipped: script.Skipped}
	deleted := false
	for i, piece := range script.Pieces {
		item, err := s.tryOnce(ctx, p, fmt.Sprintf("%s.%d", id, i+1), f.Database, piece, deleted)
		deleted = deleted || err == nil && session.EffectsOf(piece.SQL).Deleted
		if ctx.Err() != nil {
			return result, ctx.Err()
		}
		if err != nil {
			item = change.BatchItem{Label: labelOfRefused(piece), Status: change.Failed, Error: queued.Cause(err, lockengine.Internal)}
		}
		if item.Line = piece.Line; item.Status == change.Applied {
			result.Applied++
		} else {
			result.Failed++
		}
		result.Items = append(result.Items, item)
	}
	return result, nil
}

func labelOfRefused(piece statement.Piece) string {
	return statement.Shorten(statement.Redact(fmt.Sprintf("%.10000s", piece.SQL)))
}

func (s *Service) draftOfBatch(ctx context.Context, database string, piece statement.Piece) (*record, change.Work, error) {
	r, w, err := s.draftStatement(ctx, database, piece)
	if err == nil {
		r.Class = change.TryOnce
	}
	return r, w, err
}

func (s *Service) tryOnce(ctx context.Context, p access.Principal, id, database string, piece statement.Piece, afterDelete bool) (change.BatchItem, error) {
	if err := statement.CheckSize(piece.SQL); err != nil {
		return change.BatchItem{}, err
	}
	r, _, err := s.register(ctx, p, id, Options{}, s.inDatabase(database, piece.SQL), func() (*record, change.Work, error) {
		r, w, err := s.draftOfBatch(ctx, database, piece)
		w.AfterDelete = afterDelete
		return r, w, err
	})
	if err == nil {
		r, err = s.await(ctx, r, func(r *record) bool { return r.Status.Ended() })
	}
	if err != nil {
		return change.BatchItem{}, err
	}
	s.awaitRelease(ctx, r)
	return change.BatchItem{ID: r.ID, Label: r.Label, Status: r.Status, Error: r.Error}, nil
}

// Migrate locks every table of a file once, and runs its statements in order
// until one fails. It refuses the whole file if it would refuse any of them.
func (s *Service) Migrate(ctx context.Context, p access.Principal, f File) (change.Change, error) {
	id, script, err := f.read(p)
	if err != nil {
		return change.Change{}, err
	}
	content := []string{string(change.KindMigration)}
	for _, piece := range script.Pieces {
		if err := statement.CheckSize(piece.SQL); err != nil {
			return change.Change{}, piece.Refusal(err)
		}
		content = append(content, piece.SQL)
	}
	r, _, err := s.register(ctx, p, id, f.Options, s.inDatabase(f.Database, content...), func() (*record, change.Work, error) {
		return s.draftMigration(ctx, f, script)
	})
	return s.answer(ctx, p, r, f.Options, err)
}

func (s *Service) draftMigration(ctx context.Context, f File, script statement.Script) (*record, change.Work, error) {
	classifier, err := s.classifierIn(ctx, f.Database)
	if err != nil {
		return nil, change.Work{}, err
	}
	plan, err := classifier.ClassifyAll(ctx, script.Pieces)
	if err != nil {
		return nil, change.Work{}, err
	}
	plan.Label = statement.Shorten("Migration " + cmp.Or(f.Name, "of "+plan.Writes[0].String()))
	r, w := fromSQL(change.KindMigration, plan, script.Pieces...)
	r.Database, r.Skipped, r.Warnings, w.Mutates = f.Database, script.Skipped, s.warnOfUnlocked(ctx, plan), plan.Mutates
	return r, w, nil
}

func union[T comparable](all, more []T) []T {
	for _, item := range more {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
