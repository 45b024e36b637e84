package online

import (
	"context"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

func (a *Attempt) copySnapshot(ctx context.Context, n *node) error {
	l := a.Layout
	parts, err := n.parts(ctx, l.working(snapshot))
	if err != nil {
		return err
	}
	if rowsOf(parts) != a.SnapshotRows {
		return lockengine.Errorf(lockengine.Failed, "the snapshot had %d rows, and now has %d", a.SnapshotRows, rowsOf(parts))
	}
	// A default such as now() gives such a column another value on each read.
	unstored, err := row[struct{ Names []string }](ctx, n, fmt.Sprintf(`
		SELECT groupArray(name) AS names FROM system.columns WHERE %s AND default_kind IN ('DEFAULT', 'MATERIALIZED')
		AND name NOT IN (SELECT column FROM system.parts_columns WHERE active AND %[1]s GROUP BY column HAVING count() = %d) AND %[2]d > 0`,
		isTable("table", l.working(snapshot)), len(parts)))
	if err == nil {
		err = a.step(ctx, func(s *State) { s.Unstored = unstored.Names })
	}
	for err == nil && a.Done.Snapshot < a.SnapshotRows {
		if a.Paused {
			err = a.idle(ctx)
			continue
		}
		var captured []part
		if captured, err = n.parts(ctx, l.working(capture)); err == nil {
			err = a.copy(ctx, n, snapshotPiece(parts, a.Done.Snapshot, a.PieceLimit), rowsOf(captured))
		}
	}
	if err != nil {
		return err
	}
	return a.enter(ctx, change.CatchingUp)
}

// copyCaptured copies the rows that had been acknowledged when it began. It returns how many the capture table has.
func (a *Attempt) copyCaptured(ctx context.Context, n *node, insertsPaused bool) (captured int64, err error) {
	l, last := a.Layout, int64(math.MaxInt64)
	var parts []part
	if l.SourceReplicated && !insertsPaused {
		// A block that is fetched late must not be copied after one that was inserted later.
		if parts, err = n.parts(ctx, l.working(capture)); err != nil {
			return 0, err
		}
		if last = -1; len(parts) > 0 {
			last = parts[len(parts)-1].Last
		}
	}
	if l.SourceReplicated {
		err = n.sync(ctx, l.working(capture))
	}
	if err == nil {
		parts, err = n.parts(ctx, l.working(capture))
	}
	for err == nil {
		p := capturedPiece(parts, a.Done.Blocks, last, a.PieceLimit)
		if len(p.blocks) == 0 {
			break
		}
		if a.Paused {
			return 0, errLater
		}
		err = a.copy(ctx, n, p, rowsOf(parts))
	}
	return rowsOf(parts), err
}

// copy stages a piece, checks it, and attaches it to the copy. If it is too large for ClickHouse's memory, it only makes the next smaller.
func (a *Attempt) copy(ctx context.Context, n *node, p piece, captured int64) error {
	began := time.Now()
	after, err := a.stage(ctx, n, p)
	if smallest := int64(1000); clickhouse.HasCode(err, codeOutOfMemory) && a.PieceLimit > smallest {
		return a.step(ctx, func(s *State) { s.PieceLimit /= 2 })
	}
	if err != nil {
		return err
	}
	next, err := a.nextBlocks(ctx, n)
	if err != nil {
		return err
	}
	rate := int64(float64(after.Snapshot+after.Captured-a.Done.Snapshot-a.Done.Captured) / time.Since(began).Seconds())
	if err := a.step(ctx, func(s *State) {
		if s.RowsPerSecond > 0 {
			rate = (2*s.RowsPerSecond + rate) / 3
		}
		s.Moving, s.RowsTotal, s.RowsPerSecond = &move{Next: next, After: after}, s.SnapshotRows+max(captured, after.Captured), rate
	}); err != nil {
		return err
	}
	if err := n.exec(ctx, "ALTER TABLE "+a.Layout.sql(theCopy)+" ATTACH PARTITION ALL FROM "+a.Layout.sql(staging)); err != nil {
		return err
	}
	return a.confirmMove(ctx, n)
}

func (a *Attempt) emptyStaging(ctx context.Context, n *node) error {
	if a.stagingIsEmpty {
		return nil
	}
	err := n.exec(ctx, "ALTER TABLE "+a.Layout.sql(staging)+" DROP PARTITION ALL")
	a.stagingIsEmpty = err == nil
	return err
}

// asOneBlock makes an insert write one part in each partition, and leave its rows as they are.
var asOneBlock = url.Values{
	"min_insert_block_size_rows": {huge}, "min_insert_block_size_bytes": {huge}, "max_insert_threads": {"1"},
	"min_insert_block_size_rows_for_materialized_views": {huge}, "min_insert_block_size_bytes_for_materialized_views": {huge},
	"max_partitions_per_insert_block": {"0"}, "optimize_on_insert": {"0"}, "insert_null_as_default": {"0"},
	"insert_allow_materialized_columns": {"1"}, "materialized_views_ignore_errors": {"0"},
}

var huge = strconv.Itoa(1 << 50)

// stage writes a piece to the staging table and checks it. It returns the position after it.
func (a *Attempt) stage(ctx context.Context, n *node, p piece) (position, error) {
	l, after := a.Layout, a.Done
	if err := a.emptyStaging(ctx, n); err != nil {
		return after, err
	}
	into, settings := staging, maps.Clone(asOneBlock)
	if l.View != nil {
		into = feed
	}
	insert := fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %s WHERE %s", l.sql(into), l.columnList(), l.sql(p.from), p.where)
	if l.Ordered {
		if insert += " ORDER BY " + p.order; l.View != nil {
			settings.Set("max_threads", "1") // The view's query would mix the rows again.
		}
	}
	a.stagingIsEmpty = false
	if _, err := n.send(ctx, settings, insert); err != nil {
		return after, fmt.Errorf("the new definition cannot take the rows: %w", err)
	}
	read, err := a.check(ctx, n, p)
	if after.Rows, after.Pieces = after.Rows+read.Live, after.Pieces+1; p.from == snapshot {
		after.Snapshot += read.Rows
	} else {
		after.Captured, after.Blocks = after.Captured+read.Rows, after.Blocks.with(p.blocks...)
	}
	return after, err
}

// tally is of a piece as read, or as staged. Live leaves out deleted rows.
type tally struct {
	Staged int
	Rows   int64 `json:"rows,string"`
	Live   int64 `json:"live,string"`
	Sum    string
}

// check compares a rebuild's piece with what was staged. A view's query can give any rows, so a backfill's is only counted.
func (a *Attempt) check(ctx context.Context, n *node, p piece) (read tally, _ error) {
	l, unstored := a.Layout, a.Unstored
	if p.from == capture {
		unstored = nil
	}
	readSum, stagedSum, _ := checksums(l.Columns, unstored)
	if l.View != nil {
		readSum, stagedSum = "0", "0"
	}
	tallies, err := rows[tally](ctx, n, tallyOf(0, readSum, l.sql(p.from), p.where)+" UNION ALL "+tallyOf(1, stagedSum, l.sql(staging), "1"))
	if err != nil {
		return read, fmt.Errorf("the rows could not be checked: %w", err)
	}
	slices.SortFunc(tallies, func(a, b tally) int { return a.Staged - b.Staged })
	switch read, staged := tallies[0], tallies[1]; {
	case p.from == snapshot && read.Rows != p.rows:
		return read, lockengine.Errorf(lockengine.Failed, "only %d of a piece's %d rows could be read; a row policy on the whole database may hide the rest", read.Rows, p.rows)
	case l.View == nil && read.Live != staged.Live:
		return read, lockengine.Errorf(lockengine.Failed, "a piece of %d rows became %d in the new table", read.Live, staged.Live)
	case read.Sum != staged.Sum:
		return read, lockengine.Errorf(lockengine.Failed, "the new table would store other values than the old one has%s", a.blame(ctx, n, p))
	}
	return tallies[0], nil
}

// tallyOf has a subquery, so that no column of the table meets the names of the result.
func tallyOf(staged int, checksum, table, where string) string {
	return fmt.Sprintf(`SELECT %d AS staged, count() AS rows, countIf(_tablelock_live) AS live, sumIf(_tablelock_sum, _tablelock_live) AS sum
		FROM (SELECT _row_exists AS _tablelock_live, toUInt64(%s) AS _tablelock_sum FROM %s WHERE %s SETTINGS apply_deleted_mask = 0)`, staged, checksum, table, where)
}

// blame names the first column whose values differ, with one of them, to complete a sentence.
func (a *Attempt) blame(ctx context.Context, n *node, p piece) string {
	for _, c := range a.Layout.Columns {
		read, staged, _ := checksums([]column{c}, nil)
		found, _ := rows[struct{ Value string }](ctx, n, fmt.Sprintf("SELECT any(toString(tuple(%s))) AS value FROM %s WHERE %s AND %s NOT IN (SELECT %s FROM %s) HAVING count() > 0",
			quoteName(c.Name), a.Layout.sql(p.from), p.where, read, staged, a.Layout.sql(staging)))
		if len(found) > 0 && c.NewType != "" {
			return fmt.Sprintf(": the column %s has the value %.100s, which %s cannot hold", c.Name, found[0].Value[1:len(found[0].Value)-1], c.NewType)
		} else if len(found) > 0 {
			return ", in the column " + c.Name
		}
	}
	return ""
}

// nextBlocks returns a move's Next for the staged piece, as the copy is now.
func (a *Attempt) nextBlocks(ctx context.Context, n *node) (map[string]int64, error) {
	stagingName, copyName := clickhouse.Quote(a.Layout.working(staging).Name), clickhouse.Quote(a.Layout.working(theCopy).Name)
	partitions, err := rows[struct {
		ID     string
		Staged int64 `json:"staged,string"`
		Next   int64 `json:"next,string"`
	}](ctx, n, fmt.Sprintf(`SELECT partition_id AS id, countIf(table = %[1]s) AS staged, maxIf(max_block_number + 1, table = %[2]s) AS next
		FROM system.parts WHERE active AND database = %[3]s AND table IN (%[1]s, %[2]s) AND (rows > 0 OR table = %[2]s) GROUP BY id HAVING staged > 0`,
		stagingName, copyName, clickhouse.Quote(a.Layout.Source.Database)))
	next := make(map[string]int64)
	for _, p := range partitions {
		if next[p.ID] = p.Next; p.Staged > 1 {
			return nil, lockengine.Errorf(lockengine.Failed, "ClickHouse wrote a piece as several parts; the server's user must be free to set min_insert_block_size_rows and its kin")
		}
	}
	return next, err
}

// unmoved returns the partitions of the piece that the copy lacks. A piece has one part in
// each, which is attached whole or not at all, and nothing else gives the copy a block.
func (a *Attempt) unmoved(ctx context.Context, n *node) (partitions []string, _ error) {
	now, err := a.nextBlocks(ctx, n)
	for id, was := range a.Moving.Next {
		if now[id] <= was {
			partitions = append(partitions, id)
		}
	}
	return partitions, err
}

// finishMove completes the move of an earlier attempt.
func (a *Attempt) finishMove(ctx context.Context, n *node) error {
	l := a.Layout
	if l.CopyReplicated {
		if err := n.sync(ctx, l.working(theCopy)); err != nil {
			return err
		}
	}
	partitions, err := a.unmoved(ctx, n)
	if err != nil {
		return err
	}
	for _, id := range partitions {
		if err := n.exec(ctx, fmt.Sprintf("ALTER TABLE %s ATTACH PARTITION ID %s FROM %s", l.sql(theCopy), clickhouse.Quote(id), l.sql(staging))); err != nil {
			return err
		}
	}
	return a.confirmMove(ctx, n)
}

func (a *Attempt) confirmMove(ctx context.Context, n *node) error {
	partitions, err := a.unmoved(ctx, n)
	if err != nil {
		return err
	}
	if len(partitions) > 0 {
		return lockengine.Errorf(lockengine.Failed, "ClickHouse did not attach a piece's rows of the partition %s", slices.Min(partitions))
	}
	return a.step(ctx, func(s *State) {
		if s.Moving != nil {
			s.Done, s.Moving = s.Moving.After, nil
		}
		s.RowsDone = s.Done.Snapshot + s.Done.Captured
		s.SecondsLeft = (s.RowsTotal - s.RowsDone) / max(s.RowsPerSecond, 1)
	})
}
