package online

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// pieceBytes bounds the memory that ClickHouse needs to sort a piece.
const pieceBytes = 256 << 20

// prepare plans under the lock, since the table may have changed in the queue, and makes the working tables.
func (a *Attempt) prepare(ctx context.Context, n *node) error {
	if a.Layout != nil {
		if err := a.dropWorking(ctx, n); err != nil {
			return err
		}
	}
	plan, err := a.Plan(ctx)
	if err == nil {
		err = plan.Refusal()
	}
	if err != nil {
		return err
	}
	if err := a.step(ctx, func(s *State) {
		s.Layout, s.Node, s.RowsTotal, s.PieceLimit = &plan.layout, n.name, plan.Rows, max(min(a.PieceRows, pieceBytes/plan.rowBytes), 1)
	}); err != nil {
		return err
	}
	for _, sql := range plan.create {
		if _, err := n.send(ctx, url.Values{"database": {plan.database}}, sql); err != nil {
			return fmt.Errorf("the new definition was refused: %w", err)
		}
	}
	l := a.Layout
	if plan.hasViews && l.View == nil {
		if err := a.checkViewsStay(ctx, n); err != nil {
			return err
		}
	}
	// A replica that is behind now would keep inserts paused.
	if err := a.awaitReplicas(ctx, n, a.unlessStopped(ctx), l.Source, l.working(theCopy), l.working(capture)); err != nil {
		return err
	}
	id, err := n.uuid(ctx, l.working(theCopy))
	if err != nil {
		return err
	}
	return a.step(ctx, func(s *State) { s.Phase, s.CopyUUID = change.Starting, id })
}

// checkViewsStay tries on empty tables whether a view stays with its source's name through an exchange. In some versions it goes with the data.
func (a *Attempt) checkViewsStay(ctx context.Context, n *node) error {
	l := a.Layout
	if err := n.exec(ctx,
		"CREATE TABLE "+l.sql(feed)+" (x UInt8) ENGINE = Null",
		"CREATE TABLE "+l.sql(before)+" (x UInt8) ENGINE = Null",
		fmt.Sprintf("CREATE MATERIALIZED VIEW %s ENGINE = Null AS SELECT x FROM %s", l.sql(feedView), l.sql(feed)),
		fmt.Sprintf("EXCHANGE TABLES %s AND %s", l.sql(feed), l.sql(before)),
	); err != nil {
		return err
	}
	found, err := row[struct{ Views []string }](ctx, n, "SELECT dependencies_table AS views FROM system.tables WHERE "+isTable("name", l.working(feed)))
	if err == nil && !slices.Contains(found.Views, l.working(feedView).Name) {
		return lockengine.Errorf(lockengine.Failed, "in this version of ClickHouse, the views on %s would go with the old table and get no more rows", l.Source)
	}
	return err
}

// start runs with inserts paused, so each row is either in the snapshot or captured. It first undoes an earlier try.
func (a *Attempt) start(ctx context.Context, n *node) error {
	l := a.Layout
	if l.SourceReplicated {
		if err := n.sync(ctx, l.Source); err != nil {
			return err
		}
	}
	if err := n.exec(ctx, l.createCaptureView()); err != nil {
		return err
	}
	if err := a.awaitReplicas(ctx, n, a.unlessStopped(ctx), l.working(capture)); err != nil {
		return err
	}
	// What an earlier try captured is in the source by now, so it counts as copied.
	captured, err := n.parts(ctx, l.working(capture))
	if err != nil {
		return err
	}
	done := position{Captured: rowsOf(captured)}
	for _, p := range captured {
		done.Blocks = done.Blocks.with(span{p.First, p.Last})
	}
	fingerprint, err := n.fingerprint(ctx, l.Source)
	if err != nil {
		return err
	}
	if err := n.exec(ctx,
		"ALTER TABLE "+l.sql(snapshot)+" DROP PARTITION ALL",
		"ALTER TABLE "+l.sql(snapshot)+" ATTACH PARTITION ALL FROM "+l.Source.SQL(),
	); err != nil {
		return err
	}
	parts, err := n.parts(ctx, l.working(snapshot))
	if err != nil {
		return err
	}
	return a.step(ctx, func(s *State) {
		s.Phase, s.Fingerprint, s.SnapshotRows, s.Done = change.Copying, fingerprint, rowsOf(parts), done
	})
}
