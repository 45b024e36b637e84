package schemachange

import (
	"context"
	"io"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange/upload"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// storedFormat is how fingerprints name each format. Another name would make a repeated id conflict with its stored change.
var storedFormat = map[upload.Format]string{CSV: "CSVWithNames", TSV: "TSVWithNames", JSONLines: "JSONEachRow"}

// Upload stores a file's rows in a table, from this process, and answers as Submit
// does. It reads none unless it gets the table, or if the id was used before.
func (s *Service) Upload(ctx context.Context, p access.Principal, u Upload, file io.Reader) (change.Change, error) {
	id, err := queued.ID(u.ID)
	if err != nil {
		return change.Change{}, err
	}
	table, err := lockengine.ParseTable(u.Table, s.database(u.Database))
	if err != nil {
		return change.Change{}, err
	}
	options := upload.Options{
		Format: u.Format, Delimiter: u.Delimiter, Escapes: u.Escapes, DateOrder: u.DateOrder,
		DecimalSeparator: u.DecimalSeparator, SkipLines: u.SkipLines, SkipUnknownColumns: u.SkipUnknownColumns,
	}
	if err := options.Validate(); err != nil {
		return change.Change{}, err
	}
	if u.Size > upload.MaxBytes {
		return change.Change{}, upload.ErrTooLarge
	}
	name := table.String()
	r, fresh, err := s.register(ctx, p, id, Options{}, []string{string(change.KindUpload), name, storedFormat[u.Format]}, func() (*record, change.Work, error) {
		return &record{
			Change:  change.Change{Kind: change.KindUpload, Class: change.NotQueueable, Label: statement.Shorten("Import rows into " + name), Tables: []string{name}},
			request: lockengine.SchemaChange(name).And(lockengine.Fact(name)), attemptLease: uuid.NewString(),
		}, change.Work{}, nil
	})
	var result upload.Result
	if fresh && err == nil {
		result, err = s.runUpload(ctx, r, upload.Request{Table: table, Options: options, File: file})
	}
	c, err := s.answer(ctx, p, r, Options{}, err)
	c.Notes = result.Notes
	return c, err
}

func (s *Service) runUpload(ctx context.Context, r *record, req upload.Request) (result upload.Result, err error) {
	// A caller that leaves ends the wait for the lock, but not the work. If it
	// leaves early its file is cut short, and if it leaves late the insert must finish.
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	detach := context.AfterFunc(ctx, cancel)
	defer detach()
	err = s.attempt(running, r, func(ctx context.Context, h *holder.Holding, done *progress) (err error) {
		detach()
		result, err = upload.Store(ctx, h, s.locks.Warehouse, req)
		done.rows = result.Rows
		return err
	})
	// Only this call has the rows, so nobody else can try again.
	after, cancelAfter := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancelAfter()
	if err != nil {
		_ = s.fail(after, failure{ID: r.ID, Cause: queued.Cause(err, lockengine.Interrupted)}) // Otherwise its workflow ends it.
	}
	_, _ = s.workflows.Wake(after, r.ID) // So does the sweep.
	return result, err
}
