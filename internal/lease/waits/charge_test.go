package waits

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

var began = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func at(second int) *time.Time { return new(began.Add(time.Duration(second) * time.Second)) }

// never is the grant of a request that gave up, and the end of one that is live.
const never = -1000

func past(t testing.TB, job string, r lockengine.Request, asked, granted, ended int) *lease.Lease {
	resources, err := r.Resources("d")
	require.NoError(t, err)
	l := &lease.Lease{ID: job, State: lease.Waiting, Who: lockengine.Who{Job: job}, Resources: resources, Queues: lease.QueueKeys(resources), RequestedAt: *at(asked), Now: *at(200)}
	if granted != never {
		l.State, l.GrantedAt = lease.Held, at(granted)
	}
	if ended != never {
		l.State, l.EndedAt = lease.Ended, at(ended)
	}
	return l
}

func costsOf(p Period) (tables, steps []string) {
	costs := p.Costs(nil)
	for _, c := range costs.Tables {
		tables = append(tables, fmt.Sprintf("%s %gs", c.Table, c.Seconds))
	}
	for _, c := range costs.Steps {
		steps = append(steps, fmt.Sprintf("%s %gs", c.Name, c.Seconds))
	}
	return tables, steps
}

func idOf(l *lease.Lease) string { return cmp.Or(l, &lease.Lease{ID: "nobody"}).ID }

// storyOf tells one lease's charges in order.
func storyOf(id string, leases ...*lease.Lease) (story []string) {
	Split(leases, func(c Charge) {
		line := fmt.Sprintf("%v %s held by %s", c.Length(), c.Queue, idOf(c.Holder))
		if c.Behind != nil {
			line += ", behind " + c.Behind.ID
		}
		if c.Waiter.ID == id {
			story = append(story, line)
		}
	})
	return story
}

func TestTheTableHeldLongestIsBlamedNotTheFirstInOrder(t *testing.T) {
	leases := []*lease.Lease{past(t, "short", lockengine.Fact("a"), 0, 0, 4), past(t, "long", lockengine.Fact("b"), 0, 0, 90)}
	for i := range 6 {
		l := past(t, fmt.Sprint("both-", i), lockengine.Fact("a", "b"), 0, 90+i, 91+i)
		l.Job, leases = "both", append(leases, l)
	}
	tables, steps := costsOf(Period{From: began, To: *at(100), Leases: leases})
	assert.Equal(t, []string{"d.b 516s", "d.a 39s"}, tables)
	assert.Equal(t, []string{"long 516s", "short 24s", "both 15s"}, steps)
	assert.Equal(t, []string{"4s d.a held by short", "1m26s d.b held by long, behind both-0", "1s d.a held by both-0"}, storyOf("both-1", leases...))

	tables, _ = costsOf(Period{From: *at(2), To: *at(10), Leases: leases})
	assert.Equal(t, []string{"d.b 36s", "d.a 12s"}, tables, "only what is within the period")
}

func TestTimeBehindAQueuedChangeIsChargedToTheHolderThatItWaitsFor(t *testing.T) {
	assert.Equal(t, []string{"20s d.t held by crm, behind change", "5s d.t held by change"}, storyOf("erp",
		past(t, "crm", lockengine.Dimension("t", "CRM"), 0, 0, 30),
		past(t, "change", lockengine.SchemaChange("t"), 5, 30, 35),
		past(t, "erp", lockengine.Dimension("t", "ERP"), 10, 35, 40)))

	assert.Equal(t, []string{"10s d.a held by first", "20s d.t held by crm, behind change", "5s d.t held by change"}, storyOf("erp",
		past(t, "first", lockengine.Fact("a"), 0, 0, 10),
		past(t, "crm", lockengine.Dimension("t", "CRM"), 0, 0, 30),
		past(t, "erp", lockengine.Fact("a").And(lockengine.Dimension("t", "ERP")), 0, 35, 40),
		past(t, "change", lockengine.SchemaChange("t"), 5, 30, 35)), "a later request that reached the table first")
}

func TestAWaitForOneHolderOfFourTablesCountsOnce(t *testing.T) {
	models := lockengine.Fact("a", "b", "c", "d")
	tables, steps := costsOf(Period{From: began, To: *at(100), Leases: []*lease.Lease{past(t, "dbt", models, 0, 0, 60), past(t, "again", models, 20, 60, 70)}})
	assert.Equal(t, []string{"d.a 40s"}, tables)
	assert.Equal(t, []string{"dbt 40s"}, steps)
}

func TestWhoIsInTheWay(t *testing.T) {
	nested := func(l *lease.Lease) *lease.Lease {
		l.Ancestors = []string{"parent"}
		return l
	}
	for name, c := range map[string]struct {
		leases []*lease.Lease
		want   []string
	}{
		"of several readers, the last to end": {[]*lease.Lease{
			past(t, "brief", lockengine.Read("t"), 0, 0, 5), past(t, "slow", lockengine.Read("t"), 1, 1, 9), past(t, "it", lockengine.Fact("t"), 2, 9, 10),
		}, []string{"7s d.t held by slow"}},
		"a sibling, and neither the parent nor who waits for that": {[]*lease.Lease{
			past(t, "parent", lockengine.Fact("a"), 0, 0, 50), past(t, "outsider", lockengine.Fact("a"), 1, 50, 51),
			nested(past(t, "sibling", lockengine.Fact("b"), 2, 2, 9)), nested(past(t, "it", lockengine.Fact("a", "b"), 3, 9, 10)),
		}, []string{"6s d.b held by sibling"}},
		"an append, once the queue is passed": {[]*lease.Lease{
			past(t, "inserts", lockengine.Append("t"), 0, 0, 12), past(t, "read", lockengine.Read("t"), 0, 0, 10), past(t, "it", lockengine.SchemaChange("t"), 1, 12, 15),
		}, []string{"9s d.t held by read", "2s d.t held by inserts"}},
		"for an append, only a holder of the whole table": {[]*lease.Lease{
			past(t, "change", lockengine.SchemaChange("t"), 0, 0, 8), past(t, "next", lockengine.Fact("t"), 1, 10, 20), past(t, "it", lockengine.Append("t"), 2, 8, 9),
		}, []string{"6s d.t held by change"}},
		"nobody, until it gave up": {[]*lease.Lease{
			past(t, "load", lockengine.Fact("b"), 0, 0, 3), past(t, "it", lockengine.SchemaChange("a", "b"), 1, never, 11),
		}, []string{"2s d.b held by load", "8s d.b held by nobody"}},
		"a live holder, until now": {[]*lease.Lease{
			past(t, "load", lockengine.Fact("t"), 0, 0, never), past(t, "it", lockengine.Fact("t"), 150, never, never),
		}, []string{"50s d.t held by load"}},
	} {
		assert.Equal(t, c.want, storyOf("it", c.leases...), name)
	}
}

func TestATableThatMayNotBeSeenIsNotNamed(t *testing.T) {
	secret, ahead, it := past(t, "secret", lockengine.Fact("b"), 0, 0, 9), past(t, "ahead", lockengine.Fact("a", "b"), 0, 9, 10), past(t, "it", lockengine.Fact("a"), 0, 10, 11)
	causes := Causes{"it": {{Queue: secret.Queues[0], Holder: secret, At: it.Queues[0], Behind: ahead}: 9 * time.Second}}
	blockers := causes.Blockers(func(queue lockengine.QueueKey) bool { return queue == it.Queues[0] }, it)
	require.Len(t, blockers, 1)
	assert.Nil(t, blockers[0].Holder)
	assert.Equal(t, []string{"d.a", "ahead"}, []string{blockers[0].Table, blockers[0].Behind.Job})
}

// world runs requests through lockengine's own queues, one second at a time.
type world struct {
	queues map[lockengine.QueueKey]*lockengine.Queue
	leases map[string]*lease.Lease
	now    int
}

func (w *world) apply(key lockengine.QueueKey, op lockengine.Op) (granted []*lease.Lease) {
	w.queues[key] = cmp.Or(w.queues[key], &lockengine.Queue{Key: key})
	op.Seq = w.queues[key].Version + 1
	for _, e := range w.queues[key].Apply(op) {
		if e.Kind == lockengine.Granted {
			granted = append(granted, w.leases[e.Entry.Lease])
		}
	}
	return granted
}

func (w *world) advance(leases ...*lease.Lease) {
	for ; len(leases) > 0; leases = leases[1:] {
		l := leases[0]
		if l.Reached == len(l.Queues) {
			l.State, l.GrantedAt = lease.Held, at(w.now)
			continue
		}
		l.Reached++
		leases = append(leases, w.apply(l.Queue(), lockengine.Op{Acquire: &lockengine.Entry{Lease: l.ID, Parts: lockengine.Claims(l.Resources)[l.Reached-1].Parts}})...)
	}
}

// inTheWay follows the engine's reasons from a waiter to the holders at their end, and returns each as its table and id.
func (w *world) inTheWay(l *lease.Lease) (found []string) {
	q := w.queues[l.Queue()]
	i := slices.IndexFunc(q.Waiters, func(e *lockengine.Entry) bool { return e.Lease == l.ID })
	for _, id := range append(q.HoldersInWay(i), q.Reason(i).Lease) {
		if other := w.leases[id]; other.IsWaiter() {
			found = append(found, w.inTheWay(other)...)
		} else {
			found = append(found, fmt.Sprint(l.Queue(), " ", id))
		}
	}
	return found
}

func TestEachSecondIsChargedOnceToAHolderThatTheEngineWaitedFor(t *testing.T) {
	behind := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := world{queues: make(map[lockengine.QueueKey]*lockengine.Queue), leases: make(map[string]*lease.Lease)}
		var all []*lease.Lease
		truth := make(map[string]map[int][]string)
		for ; w.now < 200; w.now++ {
			holders := slices.DeleteFunc(slices.Clone(all), func(l *lease.Lease) bool { return l.State != lease.Held })
			if len(all) < 25 && random.IntN(3) > 0 {
				var request lockengine.Request
				for range 1 + random.IntN(3) {
					table := string(rune('a' + random.IntN(4)))
					request = request.And([]lockengine.Request{lockengine.Fact(table), lockengine.Read(table), lockengine.Dimension(table, "CRM"), lockengine.Dimension(table, "ERP")}[random.IntN(4)])
				}
				l := past(t, fmt.Sprint(len(all)), request, w.now, never, never)
				all, w.leases[l.ID], truth[l.ID] = append(all, l), l, make(map[int][]string)
				w.advance(l)
			} else if len(holders) > 0 {
				l := holders[random.IntN(len(holders))]
				l.State, l.EndedAt = lease.Ended, at(w.now)
				var granted []*lease.Lease
				for _, key := range l.Queues {
					granted = append(granted, w.apply(key, lockengine.Op{Release: l.ID})...)
				}
				w.advance(granted...)
			}
			for _, l := range all {
				if l.IsWaiter() {
					truth[l.ID][w.now] = w.inTheWay(l)
				}
			}
		}
		Split(all, func(c Charge) {
			for second := int(c.From.Sub(began).Seconds()); at(second).Before(c.To); second++ {
				require.Contains(t, truth[c.Waiter.ID][second], fmt.Sprint(c.Queue, " ", idOf(c.Holder)), "seed %d, lease %s, second %d", seed, c.Waiter.ID, second)
				delete(truth[c.Waiter.ID], second)
			}
			if c.Behind != nil {
				behind++
			}
		})
		for id, uncharged := range truth {
			require.Empty(t, uncharged, "seed %d, lease %s", seed, id)
		}
	}
	assert.Greater(t, behind, 100)
}

// BenchmarkCosts is the worst that a period can hold: two queues of 5,000 that drain one by one.
func BenchmarkCosts(b *testing.B) {
	p := Period{From: began, To: *at(MostLeases)}
	for i := range MostLeases {
		p.Leases = append(p.Leases, past(b, fmt.Sprint(i), lockengine.Fact(fmt.Sprint("t", i%2)), 0, i/2, i/2+1))
	}
	for b.Loop() {
		p.Costs(nil)
	}
}
