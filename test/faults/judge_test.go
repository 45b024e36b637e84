package faults

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheJudgeNamesEachHarm(t *testing.T) {
	crm, erp := set{Table: "t", Source: "CRM"}, set{Table: "t", Source: "ERP"}
	// Each case changes a history of two writers and a reader, one after the other.
	type evidence struct {
		a, b, reader visit
		rows         contents
	}
	besideB := func(e *evidence) {
		e.reader.Part.Set, e.reader.Began, e.reader.Saw, e.reader.SawAgain = erp, 25, 0, 0
	}
	for name, c := range map[string]struct {
		change func(*evidence)
		want   []Harm
	}{
		"turns taken":                         {func(*evidence) {}, nil},
		"an unacknowledged write that landed": {func(e *evidence) { e.a.Answered = 0 }, nil},
		"an unacknowledged write that did not": {func(e *evidence) {
			e.a.Answered, e.a.Sent, e.b.Saw = 0, 99, 0
			e.rows = contents{Members: []uint64{2}, Stamps: []stamp{{2, 0, 2}}}
		}, nil},
		"a holder that woke too late to read":      {func(e *evidence) { e.reader = visit{ID: 3, Part: part{Set: crm}, Token: 1, Began: 30} }, nil},
		"another source at the same time":          {func(e *evidence) { besideB(e) }, nil},
		"a whole table at the same time as a part": {func(e *evidence) { besideB(e); e.b.Part.Whole = true }, []Harm{Overlap}},
		"a stale read": {func(e *evidence) {
			e.b.Saw, e.rows.Members, e.rows.Stamps[1].Saw = 0, []uint64{2}, 0
		}, []Harm{Lost, Stale, NotLinearizable}},
		"a write that landed twice": {func(e *evidence) { e.rows.Stamps = append(e.rows.Stamps, stamp{2, 1, 2}) }, []Harm{Doubled, Stale}},
		"a write that nobody sent":  {func(e *evidence) { e.a.Sent, e.a.Answered = 0, 0 }, []Harm{Phantom, NotLinearizable}},
		"a write served too late":   {func(e *evidence) { e.a.Sent, e.a.Answered = 21, 22 }, []Harm{Overlap}},
		"a token that falls":        {func(e *evidence) { e.a.Token = 9 }, []Harm{TokenOrder}},
		"a token given twice":       {func(e *evidence) { e.b.Token = 1 }, []Harm{TokenOrder}},
		"a change under a reader":   {func(e *evidence) { e.reader.SawAgain = 1 }, []Harm{Unrepeatable}},
		"a read from the past":      {func(e *evidence) { e.reader.Saw, e.reader.SawAgain = 1, 1 }, []Harm{NotLinearizable}},
	} {
		t.Run(name, func(t *testing.T) {
			e := evidence{
				a:      visit{ID: 1, Lease: "a", Token: 1, Part: part{Set: crm}, Began: 10, Read: 11, Sent: 12, Answered: 13},
				b:      visit{ID: 2, Lease: "b", Token: 2, Part: part{Set: crm}, Began: 20, Read: 21, Saw: 1, Sent: 32, Answered: 33},
				reader: visit{ID: 3, Lease: "c", Token: 3, Part: part{Set: crm, ReadOnly: true}, Began: 40, Read: 41, Saw: 2, SawAgain: 2, Sent: 42, Answered: 43},
				rows:   contents{Members: []uint64{1, 2}, Stamps: []stamp{{1, 0, 1}, {2, 1, 2}}},
			}
			c.change(&e)
			v := judge([]visit{e.a, e.b, e.reader}, map[set]contents{crm: e.rows, erp: {}})
			assert.ElementsMatch(t, c.want, slices.Collect(maps.Keys(v.Found)), "%v", v.Found)
		})
	}
}
