// Package upload stores the rows of a file in a ClickHouse table: each value as
// it was written, and all rows or none.
//
// ClickHouse commits an insert block by block and cannot take one back. So the
// rows are first read and converted here, and streamed into a temporary table.
// There ClickHouse evaluates whatever could refuse one of them. Only then does
// one INSERT … SELECT copy them. The temporary table belongs to the holder's
// session, so it goes when the lock does, even after a crash.
package upload

import (
	"context"
	"fmt"
	"io"
	"net/url"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// MaxBytes bounds both a file and its rows in binary form, which wait on a disk until all are checked.
const MaxBytes = 32 << 30

// ErrTooLarge refuses an upload that is over MaxBytes.
var ErrTooLarge = lockengine.Errorf(lockengine.TooLarge, "the upload is over the limit of %d GiB; split the file", MaxBytes>>30)

// Request is a file to store.
type Request struct {
	Table lockengine.Table
	Options
	File io.Reader
}

// Result says what an upload stored.
type Result struct {
	Rows int64
	// Notes tell of what was in the file and was not stored.
	Notes []string
}

// staging keeps an upload's rows until all of them are known to be good.
type staging interface {
	// fill takes the whole file.
	fill(ctx context.Context, file *encoder) error
	// check has ClickHouse try the rows. It returns a digest of the values that ClickHouse added to them.
	check(ctx context.Context) (digest string, err error)
	// commit inserts the rows into their table.
	commit(ctx context.Context, settings url.Values) error
	discard(ctx context.Context)
}

// Store runs an upload for a holder of its table. If it knows how a failure
// ended, its error matches the code failed and says whether any rows were stored.
func Store(ctx context.Context, h *holder.Holding, w *inspect.Warehouse, req Request) (Result, error) {
	nothingStored := func(err error) (Result, error) {
		if ctx.Err() != nil {
			return Result{}, err
		}
		cause := queued.Cause(err, lockengine.Failed)
		if cause.Message += ". Nothing was stored"; cause.Code == lockengine.Unavailable {
			cause.Code = lockengine.Interrupted
		}
		return Result{}, fmt.Errorf("%w (%w)", cause, lockengine.Failed)
	}
	t, err := describe(ctx, w, req.Table, nil)
	if err != nil {
		return nothingStored(err)
	}
	if len(t.columns) == 0 {
		return nothingStored(fmt.Errorf("the table %s does not exist", req.Table))
	}
	s := &syntax{Options: req.Options}
	conn := connection{h, w}
	if s.server, err = conn.server(ctx); err != nil {
		return nothingStored(err)
	}
	rows, err := newStaging(ctx, conn, t, s)
	if err != nil {
		return nothingStored(err)
	}
	defer rows.discard(ctx)
	file := &encoder{options: req.Options, table: t, file: req.File, limit: MaxBytes}
	if err := rows.fill(ctx, file); err != nil {
		return nothingStored(err)
	}
	result := Result{Notes: file.notes}
	if file.rows == 0 {
		return result, nil
	}
	added, err := rows.check(ctx)
	if err != nil {
		return nothingStored(err)
	}
	token, before := conn.deduplicationToken(ctx, t, file.digest+added), conn.countParts(ctx, t)
	if err := rows.commit(ctx, url.Values{"insert_deduplication_token": {token}}); err != nil {
		return Result{}, err
	}
	if result.Rows = before.stored(ctx, file.rows); result.Rows < file.rows {
		result.Notes = append(result.Notes, fmt.Sprintf(
			"ClickHouse dropped %d of the file's %d rows, as duplicates of an earlier upload of the same file", file.rows-result.Rows, file.rows))
	}
	return result, nil
}

// newStaging returns a temporary table or, where there can be none, a file.
func newStaging(ctx context.Context, conn connection, t *table, s *syntax) (staging, error) {
	// Without the session fence, the next statement may reach a node that lacks the table.
	if conn.holding.Fence == config.FenceSession {
		t.prepare(s, true)
		stage, err := newStage(ctx, conn, t)
		if lockengine.CodeOf(err) != lockengine.Failed {
			return stage, err
		}
	}
	t.prepare(s, false)
	return newSpool(conn, t)
}

// mayBePartial completes ClickHouse's refusal of the insert itself.
func mayBePartial(err error, t *table) error {
	if lockengine.CodeOf(err) != lockengine.Failed {
		return err
	}
	message := queued.Cause(err, lockengine.Failed).Message
	if hasCode(err, refusedAtOnce) {
		return lockengine.Errorf(lockengine.Failed, "%s. Nothing was stored", message)
	}
	return lockengine.Errorf(lockengine.Failed, "%s. Some rows may have been stored; check %s before you upload again", message, t)
}
