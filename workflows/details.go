package workflows

import (
	"fmt"
	"strings"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

var oneLine = strings.NewReplacer("\n", " ", "\r", " ")

// details describes a queue for the Temporal UI. It is one indented Markdown code
// block, in which users' names stay text.
func details(queue *lockengine.Queue) string {
	const mostEach, mostBytes = 50, 16_000 // Temporal shows 20 KB.
	var b strings.Builder
	say := func(format string, args ...any) {
		if b.Len() < mostBytes {
			fmt.Fprintf(&b, "    %.1000s\n", oneLine.Replace(fmt.Sprintf(format, args...)))
		}
	}
	list := func(entries []*lockengine.Entry, describe func(int, *lockengine.Entry)) {
		for i, e := range entries[:min(len(entries), mostEach)] {
			describe(i, e)
		}
		if len(entries) > mostEach {
			say("  and %d more", len(entries)-mostEach)
		}
	}
	say("%s", queue.Key)
	say("Holders: %d", len(queue.Holders))
	list(queue.Holders, func(_ int, e *lockengine.Entry) {
		say("  %s by %s, token %d: %s", parts(e), e.Who, e.Token, status(e.Status))
	})
	say("Waiters: %d", len(queue.Waiters))
	list(queue.Waiters, func(i int, e *lockengine.Entry) {
		say("  %d. %s for %s", i+1, parts(e), e.Who)
		if reason := queue.Reason(i); reason != nil {
			say("     %s: %s", reason.Code, reason.Message)
		}
	})
	return b.String()
}

func parts(e *lockengine.Entry) string {
	var names []string
	for _, p := range e.Parts {
		name := string(p.Mode)
		switch {
		case p.AllParts:
			name += " [all sources]"
		case p.History:
			name += " [history of " + p.Source + "]"
		case p.Source != "":
			name += " [" + p.Source + "]"
		}
		names = append(names, name)
	}
	return strings.Join(names, ", ")
}

func status(s lockengine.Status) string {
	switch {
	case s.Blocked != nil:
		return fmt.Sprintf("%s: %s", s.Blocked.Code, s.Blocked.Message)
	case s.Phase == lockengine.PhaseWaiting:
		return "waiting for its other tables"
	case s.Phase == lockengine.PhaseReleasing:
		return "releasing"
	}
	return "held since " + s.Since.UTC().Format(time.DateTime+" MST")
}
