package scan

import (
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/querylog"
	"github.com/tablelock/tablelock/lockengine"
)

// copyLifetime is how long a copy may wait for its swap.
const copyLifetime = 7 * 24 * time.Hour

// tableCopy is the latest statement that filled one table from another. A later one may have caught up, so it starts the count again.
type tableCopy struct {
	source    *table
	statement *querylog.Statement
	// missed has the inserts that the copy lacks, or is nil. It is reported if the copy takes its source's place.
	missed *Collision
}

func (d *detector) noteCopy(source *table, s *querylog.Statement) {
	for _, holder := range s.Written {
		if earlier := d.copies[holder][source]; earlier != nil {
			d.discard(holder, earlier)
		}
		if d.copies[holder] == nil {
			d.copies[holder] = make(map[*table]*tableCopy)
		}
		c := &tableCopy{source: source, statement: s}
		d.copies[holder][source], source.copies = c, append(source.copies, c)
		for _, insert := range source.running {
			d.noteMissed(c, insert)
		}
	}
}

// replacesSource reports whether the copy and the swap are one REPLACE TABLE.
func (c *tableCopy) replacesSource() bool {
	return c.statement.Replaces && slices.Contains(c.statement.Written, c.source.Table)
}

func (d *detector) noteMissed(c *tableCopy, insert *querylog.Statement) {
	alsoFillsCopy := slices.ContainsFunc(insert.Fed, func(t lockengine.Table) bool { return t != c.source.Table && slices.Contains(c.statement.Written, t) })
	if insert == c.statement || alsoFillsCopy || sameLease(insert, c.statement) || c.replacesSource() && !insert.Start.Before(c.statement.End) {
		return
	}
	if c.missed == nil {
		c.missed = newCollision(InsertBeforeSwap, c.source.Table,
			lock(lockengine.KindSchemaChange, c.source.Table, "the copy and the swap"), lock(lockengine.KindAppend, c.source.Table, "each insert"))
		if c.missed.involve(c.statement); c.replacesSource() {
			d.add(c.missed, c.statement.End)
		}
	}
	c.missed.involve(insert)
	c.missed.Rows += insert.RowsWritten
}

// sameLease reports whether one holder sent both statements, which no lock could have kept apart.
func sameLease(a, b *querylog.Statement) bool { return a.Lease != "" && a.Lease == b.Lease }

func (d *detector) seeRenames(s *querylog.Statement) {
	for _, pair := range s.Renames {
		from, to := pair[0], pair[1]
		d.checkSwap(s, from, to)
		if s.Exchanges {
			d.checkSwap(s, to, from)
		} else {
			d.discardCopiesIn(to)
		}
		d.copies[from], d.copies[to] = d.copies[to], d.copies[from]
		for _, t := range d.tablesOf(s, from, to) {
			t.loads, t.mutations = loads{}, nil
			if len(d.copies[t.Table]) == 0 {
				delete(d.copies, t.Table)
			}
		}
	}
}

// checkSwap is for a statement that gives the table holder the name of another.
func (d *detector) checkSwap(s *querylog.Statement, holder, name lockengine.Table) {
	for _, replaced := range d.tablesOf(s, name) {
		c := d.copies[holder][replaced]
		if c == nil {
			continue
		}
		if d.discard(holder, c); c.missed != nil && !c.replacesSource() {
			// The swap's id must not be lost among those of the inserts.
			c.missed.QueryIDs = c.missed.QueryIDs[:min(len(c.missed.QueryIDs), mostQueryIDs-1)]
			c.missed.involve(s)
			d.add(c.missed, s.Start)
		}
	}
}

func (d *detector) discardCopiesIn(holder lockengine.Table) {
	for _, c := range d.copies[holder] {
		d.discard(holder, c)
	}
}

func (d *detector) discard(holder lockengine.Table, c *tableCopy) {
	c.source.copies = slices.DeleteFunc(c.source.copies, func(other *tableCopy) bool { return other == c })
	if delete(d.copies[holder], c.source); len(d.copies[holder]) == 0 {
		delete(d.copies, holder)
	}
}
