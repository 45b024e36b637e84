package statement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/lockengine"
)

// links are the ways between tables that a statement uses or makes. Locks follow
// only those that exist when they are taken, so a migration must add its own.
type links struct {
	// reads is set if it reads any table.
	reads bool
	// forwards is set if a table that it changes passes the change on.
	forwards bool
	// sources are read when what it creates or renames is read.
	sources []lockengine.Table
	// behind are written when what it creates is changed, or gets rows.
	behind []lockengine.Table
	// renamed have views that may now be fed under another name.
	renamed []lockengine.Table
	// attachesUnknown is set if it brings back a table whose engine cannot be seen.
	attachesUnknown bool
}

// Refusal says that err, which is about this statement, refuses its whole file.
func (p Piece) Refusal(err error) error {
	if refusal, ok := errors.AsType[*lockengine.Error](err); ok {
		refusal.Message = fmt.Sprintf("line %d: %s. Nothing was changed", p.Line, strings.TrimRight(refusal.Message, ". "))
	}
	return err
}

// migration gathers the plans of statements that run in order.
type migration struct {
	Plan
	// made are the links of earlier statements whose tables are not locked yet.
	made links
	// forwarders are the names that may pass changes on by now, and written all that were changed.
	forwarders, written map[lockengine.Table]bool
	unknown             []lockengine.Table
}

// ClassifyAll returns one plan, without a label, for statements that run in order under the same locks.
func (c Classifier) ClassifyAll(ctx context.Context, pieces []Piece) (Plan, error) {
	m := migration{
		Plan:       Plan{Class: change.Queueable, Request: lockengine.Request{NoViews: true}},
		forwarders: map[lockengine.Table]bool{}, written: map[lockengine.Table]bool{},
	}
	for _, piece := range pieces {
		plan, err := c.Classify(ctx, piece.SQL)
		if err == nil {
			err = m.add(plan)
		}
		if err != nil {
			return Plan{}, piece.Refusal(err)
		}
	}
	m.Writes, m.Request.Locks = distinct(m.Writes, nil), distinct(m.Request.Locks, nil)
	if m.Reads = distinct(m.Reads, m.Writes); len(m.Writes) > 1 {
		m.Class = change.NotQueueable
	}
	return m.Plan, nil
}

// add takes in the next statement. It does not trace which of the file's links the
// statement really uses: one that reads, or writes rows, is taken to use them all.
func (m *migration) add(p Plan) error {
	reads, inserts := p.links.reads, takes(p.Request, lockengine.KindFact)
	if i := slices.IndexFunc(m.unknown, func(t lockengine.Table) bool { return reads || inserts || slices.Contains(p.Writes, t) }); i >= 0 {
		return unsupported("the file brings back %s, which may pass rows on to tables that cannot be known before then; "+
			"do that in a change of its own", m.unknown[i])
	}
	throughOwn := !p.Grant && slices.ContainsFunc(slices.Concat(p.Writes, p.models), func(t lockengine.Table) bool { return m.forwarders[t] })
	if reads {
		m.lock(lockengine.KindRead, m.made.sources)
		m.made.sources = nil
	}
	if inserts || throughOwn {
		m.lock(lockengine.KindSchemaChange, m.made.behind)
		m.lock(lockengine.KindFact, slices.Concat(m.made.behind, m.made.renamed))
		m.made.behind, m.made.renamed = nil, nil
	}
	forwards := p.links.forwards || throughOwn
	if forwards {
		m.Mutates = append(m.Mutates, nil)
	} else {
		m.Mutates = append(m.Mutates, p.Writes)
	}
	if p.links.attachesUnknown && !m.written[p.Writes[0]] {
		m.unknown = append(m.unknown, p.Writes[0])
	}
	for _, t := range p.Writes {
		m.written[t], m.forwarders[t] = true, m.forwarders[t] || forwards || len(p.links.behind) > 0
	}
	m.made.sources = append(append(m.made.sources, p.links.sources...), p.links.behind...)
	m.made.behind, m.made.renamed = append(m.made.behind, p.links.behind...), append(m.made.renamed, p.links.renamed...)

	m.Writes, m.Reads, m.Grant = append(m.Writes, p.Writes...), append(m.Reads, p.Reads...), m.Grant || p.Grant
	m.Replaces = append(m.Replaces, p.Replaces...)
	m.Request.Locks, m.Request.NoViews = append(m.Request.Locks, p.Request.Locks...), m.Request.NoViews && p.Request.NoViews
	if p.Class != change.Queueable {
		m.Class = change.NotQueueable
	}
	return nil
}

func (m *migration) lock(kind lockengine.Kind, tables []lockengine.Table) {
	for _, t := range tables {
		if kind != lockengine.KindRead || !t.IsSystem() {
			m.Request.Locks, m.Request.NoViews = append(m.Request.Locks, lockengine.Lock{Kind: kind, Table: t.String()}), false
		}
	}
}
