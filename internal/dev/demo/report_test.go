package demo

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/lockengine"
)

func TestTheDemoFailsUnlessLocksMadeTheDifference(t *testing.T) {
	for _, damage := range []Outcome{{Lost: 1}, {Doubled: 1}, {Undeleted: 1}} {
		assert.Empty(t, faults([]Collision{{Name: "a", Unlocked: damage}}))
		assert.Equal(t, []string{"a did damage with locks", "b did no damage without locks"},
			faults([]Collision{{Name: "a", Unlocked: damage, Locked: damage}, {Name: "b"}}))
	}
}

func TestTheTimelineShowsWhoWaited(t *testing.T) {
	var text strings.Builder
	Outcome{Expected: 1000, Rows: 1200, Doubled: 200, Timeline: []Attempt{
		{Job: "first", Ended: 13},
		{Job: "second", Asked: 4, Started: 13, Ended: 26, WaitedFor: "first", Reason: lockengine.HeldByStep},
	}}.print(&text, "with locks")
	assert.Equal(t, `   with locks     1,200 rows (1,000 expected): 0 lost, 200 doubled
     first        █████████████
     second           ·········█████████████   waited for first
`, text.String())
}
