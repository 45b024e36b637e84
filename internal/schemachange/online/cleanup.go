package online

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// cleanUp leaves only the user's tables, and the old table of a rebuild that was applied.
func (a *Attempt) cleanUp(ctx context.Context, h *holder.Holding) error {
	l := a.Layout
	if l == nil {
		return nil
	}
	// On replicas every drop is for all of them, so a node that is lost for good holds nothing up.
	pinned := a.Node
	if l.Replicas > 1 {
		pinned = ""
	}
	n, err := connect(ctx, h, pinned)
	if err == nil && a.Phase == change.Swapping {
		err = a.abandonSwap(ctx, n)
	}
	if err == nil {
		err = a.save(ctx, func(s *State) {
			if s.Phase, s.RowsPerSecond, s.SecondsLeft = change.CleaningUp, 0, 0; s.Applied && l.View == nil && s.OldTable == "" {
				s.OldTable = lockengine.Table{Database: l.Source.Database, Name: fmt.Sprintf("_old_%.40s_%s_%.4s", l.Source.Name, time.Now().UTC().Format("20060102_150405"), l.Key)}.String()
			}
		})
	}
	if err == nil {
		err = a.resumeInserts(ctx)
	}
	if err == nil && a.OldTable != "" {
		err = a.keepOldTable(ctx, n)
	}
	if err == nil {
		err = a.dropWorking(ctx, n)
	}
	if err != nil {
		return err
	}
	notes := a.notes()
	return a.save(ctx, func(s *State) {
		s.Notes, s.Layout, s.Moving, s.Done.Blocks, s.Reason = append(s.Notes, notes...), nil, nil, nil, nil
	})
}

// abandonSwap finds out what became of a swap that was refused, or lost its lock.
func (a *Attempt) abandonSwap(ctx context.Context, n *node) error {
	switch v := a.Layout.View; {
	case a.Applied:
	case v == nil:
		if err := a.readOutcome(ctx, n); err != nil {
			return err
		}
	default:
		made, err := rows[struct{}](ctx, n, "SELECT 1 FROM system.tables WHERE "+isTable("name", v.Name))
		if len(made) > 0 && v.Target != (lockengine.Table{}) {
			err = a.save(ctx, func(s *State) { s.TargetTouched = true })
		}
		if err == nil {
			err = n.exec(ctx, "DROP VIEW IF EXISTS "+a.Layout.everywhere(v.Name)+" SYNC")
		}
		if err != nil {
			return err
		}
	}
	return a.dropCaptureView(ctx, n)
}

// dropCaptureView returns when no insert uses the view any more, so that its target can go.
func (a *Attempt) dropCaptureView(ctx context.Context, n *node) error {
	if err := n.exec(ctx, "DROP VIEW IF EXISTS "+a.Layout.everywhere(a.Layout.working(captureView))+" SYNC"); err != nil {
		return err
	}
	return a.awaitReplicas(ctx, n, nil)
}

// keepOldTable renames it, and gives the new one back the setting that was only for the copy.
func (a *Attempt) keepOldTable(ctx context.Context, n *node) error {
	l := a.Layout
	old, err := lockengine.ParseCanonical(a.OldTable)
	if err != nil {
		return err
	}
	setting := "RESET SETTING " + removeEmptyParts
	if l.OwnEmptyParts != "" {
		setting = "MODIFY SETTING " + removeEmptyParts + " = " + l.OwnEmptyParts
	}
	if err := n.exec(ctx,
		"RENAME TABLE IF EXISTS "+l.sql(theCopy)+" TO "+old.SQL()+l.onCluster(),
		"ALTER TABLE "+l.everywhere(l.Source)+" "+setting,
	); err != nil {
		return err
	}
	return a.awaitReplicas(ctx, n, nil)
}

func (a *Attempt) dropWorking(ctx context.Context, n *node) error {
	l := a.Layout
	if err := a.dropCaptureView(ctx, n); err != nil {
		return err
	}
	roles := []role{feedView, feed, before, staging, snapshot, capture}
	if a.OldTable == "" {
		roles = append(roles, theCopy)
	}
	for _, r := range roles {
		if err := n.exec(ctx, "DROP TABLE IF EXISTS "+l.everywhere(l.working(r))+" SYNC"); err != nil {
			return err
		}
	}
	return a.awaitReplicas(ctx, n, nil)
}

// notes say what is where, once it has ended.
func (a *Attempt) notes() []string {
	l, copied := a.Layout, fmt.Sprintf("%s rows in %s", humanize.Comma(a.Done.Rows), english.Plural(int(a.Done.Pieces), "piece", ""))
	switch {
	case !a.Applied && l.View == nil:
		return []string{fmt.Sprintf("%s is as it was, with all its rows.", l.Source)}
	case !a.Applied && a.TargetTouched:
		return []string{fmt.Sprintf("The view was dropped again. Its target, %s, may have some or all of the view's rows; check it before you backfill anew.", l.View.Target)}
	case !a.Applied:
		return []string{"The view was not made, and its target has none of its rows."}
	case l.View != nil:
		return []string{fmt.Sprintf("The view's query was run on %s, and the view now gets each insert into %s.", copied, l.Source)}
	}
	checked := fmt.Sprintf("Copied %s. Each piece had the same row count and checksum in the new table, before merges and TTL.", copied)
	if _, _, skipped := checksums(l.Columns, a.Unstored); len(skipped) > 0 {
		checked += " The checksum leaves out aggregate states, and columns that old parts compute on reading: " + strings.Join(skipped, ", ") + "."
	}
	return []string{
		checked,
		fmt.Sprintf("The old table is kept as %s. Drop it when you no longer need it.", a.OldTable),
		"The swap reset ClickHouse's window for deduplication: an insert that was stored before it, and is retried after it, is stored twice.",
	}
}
