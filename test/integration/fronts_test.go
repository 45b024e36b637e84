package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/postgres"
	le "github.com/tablelock/tablelock/lockengine"
)

// samePages checks that pages of two holders, with two waiters of each shape, say what the whole listing does.
func samePages(t *testing.T, a admin.Admin) (left int) {
	t.Helper()
	whole, err := a.List(t.Context(), admin.Filter{})
	require.NoError(t, err)
	say := func(w admin.Waiter) string {
		return fmt.Sprint(w.Job, w.At, w.Position, w.Reason.Code, w.Reason.Lease, w.Behind)
	}
	counts, told, others := make(map[string]int), make(map[string]string), 0
	for _, h := range whole.Holders {
		counts[h.ID] = h.Waiters
	}
	for _, w := range whole.Waiters {
		if told[w.ID] = say(w); len(w.Behind) == 0 {
			others++
		}
		reason, err := a.ReasonOf(t.Context(), w.Lease)
		require.NoError(t, err)
		assert.Equal(t, []string{string(w.Reason.Code), w.Reason.Lease}, []string{string(reason.Code), reason.Lease}, w.Job)
	}
	paged := make(map[string]int)
	for n := 1; len(paged) < len(counts); n++ {
		require.LessOrEqual(t, n, len(counts))
		page, err := a.Page(t.Context(), postgres.PageFilter{Page: n, Size: 2, PerShape: 2})
		require.NoError(t, err)
		assert.Equal(t, []int{len(counts), len(counts), len(whole.Waiters)}, []int{page.Matching, page.Totals.Holders, page.Totals.Waiters})
		for _, h := range page.Holders {
			paged[h.ID] = h.Waiters
		}
		unheld := 0
		for _, w := range page.Waiters {
			assert.Equal(t, told[w.ID], say(w))
			if left += w.Alike; len(w.Behind) == 0 {
				unheld += 1 + w.Alike
			}
		}
		assert.Equal(t, others, unheld, "every page has those who wait for no holder")
	}
	assert.Equal(t, counts, paged)
	return left
}

func TestTheFrontsOfQueuesSayWhatTheWholeQueuesDo(t *testing.T) {
	r := newRig(t)
	random := rand.New(rand.NewPCG(1, 2))
	requests := []le.Request{
		le.Dimension("a", "CRM"), le.Dimension("a", "ERP"), le.Read("b"), le.Fact("b"), le.Fact("c", "d"), le.Fact("c"), le.Dimension("a", "ERP"), le.Read("a"),
	}
	var waiters []string
	ask := func(request le.Request) string {
		l, err := r.client.Request(t.Context(), holder.Request{Request: request, Who: le.Who{Job: fmt.Sprint("job-", len(waiters))}, Remote: &holder.Remote{}})
		require.NoError(t, err)
		r.sql("UPDATE tablelock.leases SET stale_after = '1h', takeover_after = '1h' WHERE id = $1", l.ID)
		return l.ID
	}
	var holders []string
	for _, request := range []le.Request{le.Fact("alone"), le.Dimension("a", "CRM"), le.Dimension("a", "ERP"), le.Read("b"), le.Read("b"), le.Fact("d"), le.Fact("z")} {
		holders = append(holders, ask(request))
		_, err := r.client.Await(t.Context(), holders[len(holders)-1], nil)
		require.NoError(t, err)
	}
	waiters = append(waiters, ask(le.Fact("c", "d")), ask(le.Fact("never_polled")))
	for range 50 {
		waiters = append(waiters, ask(requests[random.IntN(len(requests))]))
	}
	r.decided()
	a := admin.Admin{Client: r.client}
	assert.Positive(t, samePages(t, a), "some waiters were only counted")

	r.sql("UPDATE tablelock.leases SET stale_after = '1 microsecond' WHERE id = $1", holders[6])
	for filter, want := range map[postgres.PageFilter][]string{
		{Page: 1, Size: 2}:                          {holders[6], holders[1]},
		{Page: 99, Size: 2}:                         {holders[0]},
		{Page: 1, Size: 9, State: admin.StateStale}: {holders[6]},
	} {
		page, err := a.Page(t.Context(), filter)
		require.NoError(t, err)
		assert.True(t, slices.EqualFunc(want, page.Holders, func(id string, h admin.Holder) bool { return h.ID == id }), "%+v", filter)
		assert.Equal(t, 1, page.Totals.Stale)
	}

	// Without a lock worker these stay in the outbox.
	r.stopServer()
	for _, id := range waiters[2:20] {
		_, err := r.client.Release(t.Context(), id, lease.Cancelled, "")
		require.NoError(t, err)
	}
	for _, request := range append(requests, le.Fact("alone"), le.Fact("new")) {
		waiters = append(waiters, ask(request))
	}
	samePages(t, a)
}
