package online

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// patience is how long inserts stay paused for a replica that lags, before the swap is put off.
const patience = 3 * time.Second

// approachSwap catches up and then swaps, or returns errLater.
func (a *Attempt) approachSwap(ctx context.Context, n *node) error {
	keepCurrent := func() error {
		if a.Phase == change.Swapping {
			return nil
		}
		if _, err := a.copyCaptured(ctx, n, false); err != nil {
			return err
		}
		if a.Paused {
			return errLater
		}
		return a.emptyStaging(ctx, n)
	}
	if a.Phase != change.Swapping {
		if err := a.catchUp(ctx, n, keepCurrent); err != nil {
			return err
		}
	}
	return a.exclusively(ctx, "swap", keepCurrent, a.swap)
}

// catchUp returns once the last rows can be expected to take only a moment.
func (a *Attempt) catchUp(ctx context.Context, n *node, keepCurrent func() error) error {
	const moment = 200 * time.Millisecond
	// Each round copies what came in during the one before. That ends when rounds no longer get shorter.
	for took, before := time.Hour, 2*time.Hour; took > moment && took < before; {
		began := time.Now()
		if err := keepCurrent(); err != nil {
			return err
		}
		took, before = time.Since(began), took
	}
	if a.HoldSwap {
		return cmp.Or(a.enter(ctx, change.Ready), errLater)
	}
	if err := a.enter(ctx, change.CatchingUp); err != nil {
		return err
	}
	l := a.Layout
	// ClickHouse delays, and then refuses, inserts into a partition that has many small parts.
	crowded, err := rows[struct{ ID string }](ctx, n, `SELECT partition_id AS id FROM system.parts WHERE active AND `+isTable("table", l.working(theCopy))+`
		GROUP BY id HAVING count() > 300 AND avg(bytes_on_disk) < 1e9 LIMIT 1`)
	if len(crowded) > 0 {
		return cmp.Or(a.explain(ctx, waitingFor("waiting for merges: the copy's partition %s has too many parts to take inserts", crowded[0].ID)), errLater)
	}
	if err != nil {
		return err
	}
	return a.awaitReplicas(ctx, n, func() error { return cmp.Or(a.unlessStopped(ctx)(), keepCurrent()) }, l.Source, l.working(theCopy), l.working(capture))
}

// swap runs with inserts paused. It is also what an attempt resumes that finds the swap begun.
func (a *Attempt) swap(ctx context.Context, n *node) error {
	resumed := a.Phase == change.Swapping
	if !resumed {
		if err := a.copyLastRows(ctx, n); err != nil {
			return err
		}
		// This and a cancellation edit one row, so only one of them wins.
		if err := a.step(ctx, func(s *State) {
			if s.Stop == nil && !s.Paused {
				s.Phase = change.Swapping
			}
		}); err != nil || a.Phase != change.Swapping {
			return cmp.Or(err, errLater)
		}
	}
	put := a.exchange
	if a.Layout.View != nil {
		put = a.attach
	}
	if !a.Applied {
		if err := put(ctx, n, resumed); err != nil {
			return err
		}
	}
	if err := a.dropCaptureView(ctx, n); err != nil {
		return err
	}
	return a.enter(ctx, change.CleaningUp)
}

func (a *Attempt) copyLastRows(ctx context.Context, n *node) error {
	l, began := a.Layout, time.Now()
	if now, err := n.fingerprint(ctx, l.Source); err != nil || now != a.Fingerprint {
		return cmp.Or[error](err, lockengine.Errorf(lockengine.Failed, "someone altered or mutated %s without a lock, and the copy lacks that", l.Source))
	}
	captured, err := a.copyCaptured(ctx, n, true)
	if err != nil {
		return err
	}
	if captured != a.Done.Captured {
		return lockengine.Errorf(lockengine.Failed, "%d rows were captured, but %d of them could be read", captured, a.Done.Captured)
	}
	if l.KeepsAllRows && !l.Forced {
		parts, err := n.parts(ctx, l.Source)
		if err != nil {
			return err
		}
		if a.Done.Rows > rowsOf(parts) {
			return lockengine.Errorf(lockengine.Failed, "%d rows were copied, but %s has only %d. It may have dropped a retried insert as a duplicate, "+
				"which the copy could not recognise because the first try came before the start", a.Done.Rows, l.Source, rowsOf(parts))
		}
	}
	if l.View != nil && l.View.Target != (lockengine.Table{}) {
		if err := n.exec(ctx, "ALTER TABLE "+l.sql(before)+" DROP PARTITION ALL", "ALTER TABLE "+l.sql(before)+" ATTACH PARTITION ALL FROM "+l.View.Target.SQL()); err != nil {
			return err
		}
	}
	return a.awaitReplicas(ctx, n, func() error {
		if time.Since(began) > patience {
			return errLater
		}
		return nil
	}, l.working(theCopy))
}

// exchange sends the EXCHANGE, unless the tables' UUIDs show that an earlier attempt's took effect.
func (a *Attempt) exchange(ctx context.Context, n *node, resumed bool) error {
	l := a.Layout
	if resumed {
		if err := a.readOutcome(ctx, n); err != nil || a.Applied {
			return err
		}
	}
	if err := n.exec(ctx, "EXCHANGE TABLES "+l.Source.SQL()+" AND "+l.sql(theCopy)+l.onCluster()); err != nil {
		return err
	}
	if err := a.readOutcome(ctx, n); err != nil || a.Applied {
		return err
	}
	return lockengine.Errorf(lockengine.Failed, "ClickHouse accepted the exchange, but %s is still the old table", l.Source)
}

// readOutcome sets Applied if every replica has exchanged the tables. While only some have, it waits.
func (a *Attempt) readOutcome(ctx context.Context, n *node) error {
	l := a.Layout
	// One host's failure shows below, as a difference between the replicas.
	if err := a.awaitReplicas(ctx, n, nil); passes(err) {
		return err
	}
	for {
		ids, absent, err := a.Locks.Warehouse.UUIDs(ctx, l.Source)
		if err != nil {
			return lockengine.Errorf(lockengine.Unavailable, "cannot tell whether the tables were exchanged: %v", err)
		}
		var behind []string
		exchanged := false
		for replica, id := range ids {
			if id == a.CopyUUID {
				exchanged = true
			} else if id != "" {
				behind = append(behind, replica)
			}
		}
		var reason *lockengine.Reason
		if silent := a.notGone(ctx, absent.Names()); len(silent) > 0 && l.Replicas > 1 {
			reason = waitingFor("cannot tell whether the tables were exchanged: %s", absent.Says(silent[0]))
		} else if exchanged && len(behind) > 0 {
			reason = waitingFor("the tables were exchanged, but not on %s; run there: EXCHANGE TABLES %s AND %s", slices.Min(behind), l.Source, l.working(theCopy))
		}
		if err := a.save(ctx, func(s *State) { s.Reason, s.Applied = reason, exchanged && reason == nil }); err != nil || reason == nil {
			return err
		}
		if !task.Sleep(ctx, pollEvery) {
			return context.Cause(ctx)
		}
	}
}

func (a *Attempt) notGone(ctx context.Context, replicas []string) []string {
	if len(replicas) == 0 {
		return nil
	}
	known, _ := a.Locks.DB.Replicas(ctx) // If that cannot be read, none counts as gone.
	return slices.DeleteFunc(replicas, func(name string) bool { return slices.Contains(known.Gone, name) })
}

// attach makes the view, and gives its target the copy's parts.
func (a *Attempt) attach(ctx context.Context, n *node, resumed bool) error {
	l := a.Layout
	if _, err := n.send(ctx, url.Values{"database": {l.View.Database}}, l.View.Create); err != nil {
		return err
	}
	if err := a.awaitReplicas(ctx, n, nil); err != nil {
		return err
	}
	target := l.View.Target
	if target == (lockengine.Table{}) {
		id, err := n.uuid(ctx, l.View.Name)
		if err != nil {
			return err
		}
		target = lockengine.Table{Database: l.View.Name.Database, Name: ".inner_id." + id}
	}
	if resumed {
		if err := a.restore(ctx, n, target); err != nil {
			return err
		}
	}
	if err := n.exec(ctx, "ALTER TABLE "+target.SQL()+" ATTACH PARTITION ALL FROM "+l.sql(theCopy)); err != nil {
		return err
	}
	if err := a.awaitReplicas(ctx, n, nil, target); err != nil {
		return err
	}
	return a.save(ctx, func(s *State) { s.Applied = true })
}

// restore takes out of the target whatever an earlier attempt attached. Nothing else has been inserted since.
func (a *Attempt) restore(ctx context.Context, n *node, target lockengine.Table) error {
	l := a.Layout
	partitions, err := rows[struct{ ID string }](ctx, n, "SELECT DISTINCT partition_id AS id FROM system.parts WHERE active AND "+isTable("table", l.working(theCopy)))
	for _, p := range partitions {
		if err == nil {
			_, err = n.send(ctx, url.Values{"alter_sync": {"1"}}, fmt.Sprintf("ALTER TABLE %s DROP PARTITION ID %s", target.SQL(), clickhouse.Quote(p.ID)))
		}
		if err == nil {
			err = n.exec(ctx, fmt.Sprintf("ALTER TABLE %s ATTACH PARTITION ID %s FROM %s", target.SQL(), clickhouse.Quote(p.ID), l.sql(before)))
		}
	}
	return err
}
