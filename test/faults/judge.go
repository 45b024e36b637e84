package faults

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// Harm is a kind of broken promise.
type Harm string

// The harms. The first four are read from the rows, and the rest from the workers' reports.
const (
	Lost    Harm = "lost update"    // an acknowledged member is not in the final set
	Doubled Harm = "doubled update" // one write landed twice
	Phantom Harm = "phantom update" // a member or a stamp that no worker sent
	Stale   Harm = "stale write"    // a write landed on top of one that it had not read

	Overlap         Harm = "overlap"          // ClickHouse served a holder after a conflicting one had begun
	TokenOrder      Harm = "token order"      // a later holder's token is not higher
	Unrepeatable    Harm = "changed read"     // a set changed under a read lock
	NotLinearizable Harm = "not linearizable" // no order of whole visits explains a set's history
)

// Harms lists every harm.
var Harms = []Harm{Lost, Doubled, Phantom, Stale, Overlap, TokenOrder, Unrepeatable, NotLinearizable}

// Verdict is what a history and its rows show.
type Verdict struct {
	// Acknowledged and Unacknowledged count writes. Of the second, Landed happened all the same.
	Acknowledged, Unacknowledged, Landed int
	// Found describes each case of each harm. It is empty if every promise was kept.
	Found map[Harm][]string
}

func (v *Verdict) find(h Harm, format string, args ...any) {
	v.Found[h] = append(v.Found[h], fmt.Sprintf(format, args...))
}

func (v visit) String() string {
	return fmt.Sprintf("visit %d (%s job %s on %s, lease %s, token %d)", v.ID, v.Form, v.Job, v.Worker, v.Lease, v.Token)
}

// judge takes the visits in the order in which they began, and ignores those of other sets.
func judge(history []visit, final map[set]contents) Verdict {
	verdict := Verdict{Found: make(map[Harm][]string)}
	bySet, byTable := make(map[set][]visit), make(map[string][]visit)
	for _, v := range history {
		switch c, judged := final[v.Part.Set]; {
		case !judged, v.Read == 0:
			// A visit whose read failed sent nothing more, and may have begun after its lease had gone.
		case v.Form == asChange:
			// Only its stamp says what it read, and nothing says when it held.
			if i := slices.IndexFunc(c.Stamps, func(s stamp) bool { return s.ID == v.ID }); i >= 0 {
				v.Saw = c.Stamps[i].Saw
			} else if v.Answered == 0 {
				verdict.Unacknowledged++
				continue
			}
			bySet[v.Part.Set] = append(bySet[v.Part.Set], v)
		default:
			bySet[v.Part.Set] = append(bySet[v.Part.Set], v)
			byTable[v.Part.Set.Table] = append(byTable[v.Part.Set.Table], v)
		}
	}
	for s, c := range final {
		verdict.checkRows(s, bySet[s], c)
		verdict.checkLinearizable(s, bySet[s], newest(c.Members))
	}
	for _, visits := range byTable {
		verdict.checkTurns(visits)
	}
	return verdict
}

func (v *Verdict) checkRows(s set, visits []visit, c contents) {
	landings, kept := make(map[uint64]int), make(map[uint64]int)
	var before stamp
	for _, st := range c.Stamps {
		if landings[st.ID]++; st.Saw != before.ID {
			v.find(Stale, "%s: %d was written over %d, having read %d", s, st.ID, before.ID, st.Saw)
		}
		if st.Token < before.Token {
			v.find(TokenOrder, "%s: %d landed with the token %d, after %d with %d", s, st.ID, st.Token, before.ID, before.Token)
		}
		before = st
	}
	for _, id := range c.Members {
		kept[id]++
	}
	for _, w := range visits {
		if !w.wrote() {
			continue
		}
		if w.acknowledged() {
			v.Acknowledged++
		} else {
			v.Unacknowledged++
			v.Landed += min(landings[w.ID], 1)
		}
		if w.acknowledged() && kept[w.ID] == 0 {
			v.find(Lost, "%s lacks %s", s, w)
		}
		if n := max(landings[w.ID], kept[w.ID]); n > 1 {
			v.find(Doubled, "%s has %s %d times", s, w, n)
		}
		delete(landings, w.ID)
		delete(kept, w.ID)
	}
	if len(landings)+len(kept) > 0 {
		v.find(Phantom, "%s has stamps %v and members %v that nobody sent", s, landings, kept)
	}
}

// checkTurns compares the visits to one table, two at a time. A visit's lock
// must have lasted from its beginning until it sent its last statement that
// succeeded, however long its process was frozen in between.
func (v *Verdict) checkTurns(visits []visit) {
	for i, a := range visits {
		if a.Part.ReadOnly && a.Answered != 0 && a.Saw != a.SawAgain {
			v.find(Unrepeatable, "%s: %s read %d and then %d", a.Part.Set, a, a.Saw, a.SawAgain)
		}
		for _, b := range visits[i+1:] {
			if a.Token == b.Token && a.grant() != b.grant() {
				v.find(TokenOrder, "%s: %s and %s have one token", a.Part.Set.Table, a, b)
			}
			if !conflict(a.Part, b.Part) {
				continue
			}
			if a.Answered != 0 && a.Sent > b.Began {
				v.find(Overlap, "%s: %s was served %s after %s began", a.Part.Set.Table, a, time.Duration(a.Sent-b.Began), b)
			}
			if a.Token > b.Token {
				v.find(TokenOrder, "%s: %s came before %s", a.Part.Set.Table, a, b)
			}
		}
	}
}

func conflict(a, b part) bool {
	return (!a.ReadOnly || !b.ReadOnly) && (a.Whole || b.Whole || a.Set == b.Set)
}

// swap is a whole visit as one operation on a set, which is known by its newest member.
type swap struct{ from, to uint64 }

var swaps = porcupine.Model{
	Init: func() any { return uint64(0) },
	Step: func(state, input, _ any) (bool, any) {
		s := input.(swap)
		return state == s.from, s.to
	},
}

// checkLinearizable uses no row but the final value. A write that was not
// acknowledged may have happened at any later time, or never. Members are
// unique, so that needs no search: it happened if anyone saw it, and otherwise
// only its read has to be explained.
func (v *Verdict) checkLinearizable(s set, visits []visit, final uint64) {
	const never = math.MaxInt64
	operations := []porcupine.Operation{{Input: swap{final, final}, Call: never - 1, Return: never}}
	for _, w := range visits {
		op := porcupine.Operation{Input: swap{w.Saw, w.ID}, Call: int64(w.Began), Return: int64(w.Answered)}
		switch {
		case w.acknowledged():
		case w.wrote() && (final == w.ID || slices.ContainsFunc(visits, func(later visit) bool { return later.Saw == w.ID })):
			op.Return = never
		default:
			op.Input, op.Return = swap{w.Saw, w.Saw}, int64(w.Read)
		}
		operations = append(operations, op)
	}
	if result := porcupine.CheckOperationsTimeout(swaps, operations, patience); result != porcupine.Ok {
		v.find(NotLinearizable, "%s: the result for its %d operations is %s", s, len(operations), result)
	}
}
