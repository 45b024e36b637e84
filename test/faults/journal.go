package faults

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/tablelock/tablelock/lockengine"
)

// journal is everything that the workers have reported.
type journal struct {
	mu     sync.Mutex
	visits map[uint64]visit
	// grants has the lease of each grant that was used, or for workflows.Hold its job.
	grants  map[string]bool
	endings map[string]chan lockengine.Code
	// exposed offers the workers that are now between a slow visit's read and the
	// end of its write. An offer that nobody is waiting for is dropped.
	exposed chan string
}

func newJournal() *journal {
	return &journal{
		visits: make(map[uint64]visit), grants: make(map[string]bool),
		endings: make(map[string]chan lockengine.Code), exposed: make(chan string),
	}
}

// read records a worker's news until it ends. Only a line that was still being
// written can be cut short, and nothing was done on the strength of that one.
func (j *journal) read(stdout io.Reader) {
	for lines := json.NewDecoder(stdout); ; {
		var n news
		if lines.Decode(&n) != nil {
			return
		}
		if n.Visit != nil {
			j.record(*n.Visit)
		} else {
			j.ending(n.Ended) <- n.Code
		}
	}
}

func (j *journal) record(v visit) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.visits[v.ID] = v; v.Form == asChange && v.Answered == 0 {
		return // It may not have been granted yet.
	}
	j.grants[v.grant()] = true
	pausing, writing := v.Sent == 0 && v.Part.Pause > 0, v.Sent != 0 && v.Part.Slow > 0
	if v.Error == "" && v.Answered == 0 && (pausing || writing) {
		select {
		case j.exposed <- v.Worker:
		default:
		}
	}
}

// grant counts one that no worker reports.
func (j *journal) grant(id string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.grants[id] = true
}

// grant is the same for the visits that were made under one grant.
func (v visit) grant() string {
	if v.Form == inWorkflow {
		return v.Job
	}
	return v.Lease
}

// ending receives a direct job's result.
func (j *journal) ending(job string) chan lockengine.Code {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.endings[job] == nil {
		j.endings[job] = make(chan lockengine.Code, 1)
	}
	return j.endings[job]
}

func (j *journal) granted() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.grants)
}

// history returns the visits in the order in which they began.
func (j *journal) history() []visit {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.SortedFunc(maps.Values(j.visits), func(a, b visit) int { return cmp.Compare(a.Began, b.Began) })
}
