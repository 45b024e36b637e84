package page

import (
	"slices"

	"github.com/tablelock/tablelock/internal/lease"
)

// distinctWaits lists a mutation once, however many replicas wait for it: one kill ends it on all.
// It keeps the entry of a replica where it fails, if there is one.
func distinctWaits(waits []lease.Wait) (distinct []lease.Wait) {
	replicas := make(map[int]int)
	for _, w := range waits {
		i := slices.IndexFunc(distinct, func(o lease.Wait) bool {
			return w.Kind == lease.WaitMutation && o.Table == w.Table && o.Mutation == w.Mutation && o.Command == w.Command
		})
		if i < 0 {
			distinct = append(distinct, w)
			continue
		}
		if replicas[i]++; w.IsFailing() && !distinct[i].IsFailing() {
			distinct[i] = w
		}
	}
	for i, others := range replicas {
		distinct[i].Message += ". It is also unfinished on " + count(others, "other replica")
	}
	return distinct
}
