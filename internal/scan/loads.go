package scan

import (
	"maps"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/querylog"
	"github.com/tablelock/tablelock/lockengine"
)

// mostRemembered bounds the deletions and inserts that are kept for one table, however many different ones it gets.
const mostRemembered = 1000

// loads follows the delete-and-insert loads of one table.
type loads struct {
	// deletions has the latest for each set of rows, and byClient each client's latest.
	deletions map[string]*deletion
	byClient  map[string]*deletion
	// repeats are the latest deletions that came before the load of the same rows had inserted.
	repeats []*deletion
	// selects has the latest two runs of each INSERT … SELECT.
	selects map[string][2]*step
	// unfilled is the table's deletions so far, less its INSERT … SELECTs. Only its changes mean anything.
	unfilled int
}

// step is a statement, with the table's unfilled count once it had started.
type step struct {
	*querylog.Statement
	unfilled int
}

// deletion is the start of a load.
type deletion struct {
	step
	// earlier is the deletion of the same rows before it, if that was recent.
	earlier *deletion
	// insert is its client's latest since, and active when that client was last at work.
	insert *querylog.Statement
	active time.Time
	// unsure means that its client deleted other rows just before, so that its inserts may be for those.
	unsure bool
	// overtakenBy is another client's later deletion of the same rows, and late has this client's inserts since.
	overtakenBy *deletion
	late        *Collision
	reported    bool
}

func (t *table) noteDeletion(s *querylog.Statement) {
	if s.Deletion.OnlyOld {
		return
	}
	if t.deletions == nil {
		t.deletions, t.byClient = make(map[string]*deletion), make(map[string]*deletion)
	}
	if len(t.deletions) >= mostRemembered {
		t.forgetLoads(s.Start)
	}
	t.unfilled++
	d := &deletion{step: step{s, t.unfilled}, active: s.End}
	if before := t.byClient[s.Client]; before != nil && before.isOpen(s.Start) && before.Deletion.Rows != s.Deletion.Rows {
		d.unsure = before.insert == nil || before.insert.EndsAfter(s.Start)
	}
	t.repeats = slices.DeleteFunc(t.repeats, func(r *deletion) bool { return r.Deletion.Rows == s.Deletion.Rows || s.Start.Sub(r.End) > forgetAfter })
	if earlier := t.deletions[s.Deletion.Rows]; earlier != nil && earlier.isOpen(s.Start) && !sameLease(earlier.Statement, s) {
		d.earlier, earlier.earlier = earlier, nil
		if earlier.Client != s.Client {
			earlier.overtakenBy = d
		}
		if d.unfilled > earlier.unfilled && len(t.repeats) < mostRemembered {
			t.repeats = append(t.repeats, d)
		}
	}
	t.deletions[s.Deletion.Rows], t.byClient[s.Client] = d, d
}

func (d *deletion) isOpen(now time.Time) bool { return now.Sub(d.active) <= forgetAfter }

// noteInsert returns the collision that an insert completes, if any.
func (t *table) noteInsert(s *querylog.Statement) *Collision {
	var found *Collision
	own := t.byClient[s.Client]
	if own != nil && own.isOpen(s.Start) {
		if !own.unsure {
			found = t.checkClients(own, s)
		}
		if own.insert = s; s.End.After(own.active) {
			own.active = s.End
		}
	}
	if s.Select == "" {
		return found
	}
	if t.selects == nil {
		t.selects = make(map[string][2]*step)
	}
	if len(t.selects) >= mostRemembered {
		t.forgetLoads(s.Start)
	}
	t.unfilled--
	runs, again := t.selects[s.Select], &step{s, t.unfilled}
	t.selects[s.Select] = [2]*step{runs[1], again}
	if found != nil || runs[1] == nil || sameLease(runs[1].Statement, s) || own != nil && own.late != nil && own.overtakenBy.reported {
		return found
	}
	return t.checkRepeat(runs[0], runs[1], again)
}

// checkClients tells loads apart by their clients. own is the latest deletion of the insert's.
func (t *table) checkClients(own *deletion, s *querylog.Statement) *Collision {
	// Its rows come after the other client's deletion, and are doubled once that client has inserted too.
	if later := own.overtakenBy; later != nil {
		own.noteLate(t, s)
		if later.insert != nil && !later.unsure {
			return later.report(own.late, later.insert)
		}
		return nil
	}
	earlier := own.earlier
	if earlier == nil || earlier.unsure || own.reported {
		return nil
	}
	spans := earlier.insert != nil && (earlier.insert.EndsAfter(own.End) || earlier.insert.End.After(s.End))
	if earlier.Client == s.Client {
		// A client that was killed leaves its INSERT … SELECT running, and its next attempt starts again from the deletion.
		if !spans || earlier.insert.Select == "" {
			return nil
		}
		c := t.loadCollision(RetriedWhileRunning, own)
		c.Rows = earlier.insert.RowsWritten
		c.involve(earlier.Statement, earlier.insert, own.Statement)
		return own.report(c, s)
	}
	if spans && earlier.late == nil {
		earlier.noteLate(t, earlier.insert)
	}
	if earlier.late == nil {
		return nil
	}
	return own.report(earlier.late, s)
}

func (d *deletion) noteLate(t *table, insert *querylog.Statement) {
	if d.late == nil {
		d.late = t.loadCollision(InterleavedLoads, d)
		d.late.involve(d.Statement, d.overtakenBy.Statement)
	}
	d.late.involve(insert)
	d.late.Rows += insert.RowsWritten
}

// report completes a collision with the insert of the later load, and returns it the first time.
func (d *deletion) report(c *Collision, insert *querylog.Statement) *Collision {
	if d.reported {
		return nil
	}
	d.reported = true
	c.involve(insert)
	return c
}

// checkRepeat tells loads apart by their text. It takes the latest three runs of one INSERT … SELECT, of which before may be nil.
func (t *table) checkRepeat(before, first, second *step) *Collision {
	// Otherwise a deletion between the two runs had no insert yet, and the second may be that.
	if second.unfilled < first.unfilled {
		for _, d := range t.repeats {
			if !d.reported && d.earlier != nil && first.EndsAfter(d.Start) && first.Start.After(d.earlier.Start) &&
				(before == nil || before.Start.Before(d.earlier.Start)) && second.Start.Sub(d.End) <= forgetAfter {
				c := t.loadCollision(InterleavedLoads, d)
				c.Rows = min(first.RowsWritten, second.RowsWritten)
				c.involve(d.earlier.Statement, d.Statement, first.Statement)
				return d.report(c, second.Statement)
			}
		}
	}
	if !first.EndsAfter(second.Start) {
		return nil
	}
	c := newCollision(RetriedWhileRunning, t.Table, lock(lockengine.KindFact, t.Table, "each attempt"))
	c.Rows = min(first.RowsWritten, second.RowsWritten)
	c.involve(first.Statement, second.Statement)
	return c
}

func (t *table) loadCollision(kind Kind, d *deletion) *Collision {
	l := lock(lockengine.KindFact, t.Table, "each load, from its delete to its last insert")
	if d.Deletion.Value != "" {
		l.Kind, l.Source = lockengine.KindDimension, d.Deletion.Value
	}
	return newCollision(kind, t.Table, l)
}

// forgetLoads drops what is too old to matter. If that leaves too many, it drops all that have ended.
func (t *table) forgetLoads(now time.Time) {
	for _, age := range []time.Duration{forgetAfter, 0} {
		closed := func(_ string, d *deletion) bool { return now.Sub(d.active) > age }
		if age > 0 || len(t.deletions) > mostRemembered/2 {
			maps.DeleteFunc(t.deletions, closed)
			maps.DeleteFunc(t.byClient, closed)
		}
		if age > 0 || len(t.selects) > mostRemembered/2 {
			maps.DeleteFunc(t.selects, func(_ string, runs [2]*step) bool { return now.Sub(runs[1].End) > age })
		}
	}
}
