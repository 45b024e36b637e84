package lease

import "github.com/tablelock/tablelock/lockengine"

// maxInterruptions is how often a step's process may die before the step fails.
const maxInterruptions = 3

// JudgeRerun returns the number of l's attempt, or why its step may not run again.
func JudgeRerun(l *Lease, earlier []*Lease) (attempt int, refusal *lockengine.Error) {
	held, died := make(map[int]bool), make(map[int]bool)
	for _, e := range earlier {
		if e.GrantedAt != nil {
			held[e.Run.ActivityAttempt] = true
		}
		if e.Outcome.IsInterruption() {
			died[e.Run.ActivityAttempt] = true
		}
	}
	switch {
	case len(died) >= maxInterruptions:
		refusal = lockengine.Errorf(lockengine.Interrupted,
			"%s was interrupted: the process running it died three times, so it will not run again. Rows that it wrote stay in %s", l.Who, l.Resources[0])
	case len(held) > 0 && l.Request.NoRerun:
		refusal = lockengine.Errorf(lockengine.Interrupted,
			"%s was interrupted, and has opted out of running again. It may be partly applied: check %s first", l.Who, l.Resources[0])
	}
	return len(held) + 1, refusal
}
