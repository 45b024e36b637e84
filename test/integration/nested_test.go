package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	le "github.com/tablelock/tablelock/lockengine"
)

// The first five tests restate PostgreSQL's isolation specs of the same names for nested requests.

func part(table string) le.Request { return le.Dimension(table, "CRM") }

func (r *rig) hold(name string, request le.Request) *job {
	r.t.Helper()
	j := r.start(name, request)
	j.held()
	return j
}

func TestDeadlockSimple(t *testing.T) {
	r := newRig(t)
	one, two := r.hold("one", le.Metadata("a")), r.hold("two", le.Metadata("a"))
	first := one.nest(le.Fact("a"))
	first.waits(le.HeldByChange)
	err := two.nest(le.Fact("a")).end()
	requireCode(t, le.Deadlock, err)
	assert.Regexp(t, `job two.* waits for X on \w+\.a, which .*job one.* holds in mode S; job one.* waits for X on \w+\.a`, err.Error())
	first.waits(le.HeldByChange)
	two.finish()
	first.held()
	assert.Equal(t, []string{"deadlock deadlock system"}, r.audited())
}

func TestDeadlockHard(t *testing.T) {
	r := newRig(t)
	const n = 8
	var holders, nested []*job
	for i := range n {
		holders = append(holders, r.hold(fmt.Sprint("s", i), le.Fact(fmt.Sprint("a", i))))
	}
	for i, h := range holders {
		nested = append(nested, h.nest(le.Fact(fmt.Sprint("a", (i+1)%n))))
	}
	requireCode(t, le.Deadlock, nested[n-1].end())
	for i := n - 2; i >= 0; i-- {
		nested[i].waits(le.HeldByStep)
		holders[i+1].finish()
		nested[i].finish()
	}
	assert.Len(t, r.audited(), 1)
}

func TestDeadlockSoft(t *testing.T) {
	r := newRig(t)
	d1, d2 := r.hold("d1", le.Metadata("a")), r.hold("d2", le.Metadata("b"))
	e1, e2 := r.start("e1", le.Fact("a")), r.start("e2", le.Fact("b"))
	n1 := d1.nest(le.Metadata("b"))
	n1.waits(le.BehindStep)
	n2 := d2.nest(le.Metadata("a"))
	n1.held()
	n2.waits(le.BehindStep)
	for _, j := range []*job{n1, d1, e1, n2, d2, e2} {
		j.finish()
	}
	assert.Empty(t, r.audited())
}

func TestDeadlockSoft2(t *testing.T) {
	r := newRig(t)
	one, two := r.hold("one", part("a")), r.hold("two", le.Metadata("b"))
	n2 := two.nest(part("a"))
	three, four := r.start("three", le.Fact("b")), r.start("four", le.Fact("b"))
	n1 := one.nest(part("b"))
	for _, j := range []*job{n1, one, n2, two, three, four} {
		j.finish()
	}
	assert.Empty(t, r.audited())
}

func TestLockNowait(t *testing.T) {
	r := newRig(t)
	one := r.hold("one", le.Fact("a"))
	two := r.start("two", le.Fact("a"))
	two.waits(le.HeldByStep)
	one.nest(le.Metadata("a").TryOnce()).finish()
	two.waits(le.HeldByStep)
	one.finish()
	two.held()
}

func TestAWaiterGivesBackATableToBreakACycle(t *testing.T) {
	r := newRig(t)
	holder := r.hold("holder", le.Fact("b"))
	both := r.start("both", le.Fact("a", "b"))
	both.waits(le.HeldByStep)
	later := r.start("later", le.Fact("a"))
	nested := holder.nest(le.Fact("a"))
	nested.finish()
	holder.finish()
	both.held()
	later.waits(le.HeldByStep)
	both.finish()
	later.finish()
	r.idle()
}

func TestSiblingsConflictAndAParentOutlastsItsChildren(t *testing.T) {
	r := newRig(t)
	parent := r.hold("parent", le.Fact("a"))
	outsider := r.start("outsider", le.Fact("a"))
	first := parent.nest(le.Fact("a"))
	first.held()
	second := parent.nest(le.Fact("a"))
	second.waits(le.HeldByStep)
	parent.finish()
	r.releasing(parent.id, lease.WaitChild, "")
	first.finish()
	second.held()
	require.Nil(t, outsider.holding.Load())
	second.finish()
	outsider.held()
	requireCode(t, le.LeaseLost, parent.nest(le.Fact("b")).end())
}
