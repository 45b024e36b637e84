package page

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/waits"
	"github.com/tablelock/tablelock/lockengine"
)

func minute(n int) *time.Time { return new(time.Date(2026, 1, 1, 0, n, 0, 0, time.UTC)) }

func ended(t *testing.T, job string, r lockengine.Request, asked, granted, ended int) *lease.Lease {
	resources, err := r.Resources("d")
	require.NoError(t, err)
	return &lease.Lease{
		ID: job, Who: lockengine.Who{Job: job}, Resources: resources, Queues: lease.QueueKeys(resources), Outcome: lease.Done,
		RequestedAt: *minute(asked), GrantedAt: minute(granted), EndedAt: minute(ended),
	}
}

func TestAWaitIsDrawnOnceOnTheTableInItsWay(t *testing.T) {
	period := waits.Period{From: *minute(0), To: *minute(60), Leases: []*lease.Lease{
		ended(t, "crm", lockengine.Dimension("customers", "CRM"), -9, -9, 10),
		ended(t, "erp", lockengine.Dimension("customers", "ERP"), -8, -8, 20),
		ended(t, "crm-again", lockengine.Dimension("customers", "CRM"), -5, 10, 20),
		ended(t, "sales", lockengine.Fact("sales"), 25, 25, 40),
		ended(t, "sales-again", lockengine.Fact("sales"), 26, 40, 45),
		ended(t, "both", lockengine.Fact("customers", "sales"), 30, 45, 50),
		ended(t, "alone", lockengine.Fact("stock"), 0, 0, 1),
	}}
	drawn := func(ch chart) (lanes []string) {
		for _, ln := range ch.lanes {
			texts := []string{fmt.Sprintf("%s: %d holds", ln.line, len(ln.holds))}
			for _, w := range ln.waits {
				texts = append(texts, fmt.Sprint(w.lease.Job, " ", w.length()))
			}
			lanes = append(lanes, strings.Join(texts, ", "))
		}
		return lanes
	}
	ch := plot(period)
	assert.Equal(t, []string{"d.sales: 3 holds, sales-again 14m0s, both 15m0s", "d.customers: 4 holds, crm-again 10m0s", "d.stock: 1 holds"}, drawn(ch))
	bars, levels := ch.stack(ch.lanes[1].holds)
	assert.Len(t, bars, 4)
	assert.Equal(t, 2, levels)

	period.Queue = "table/d.customers"
	assert.Equal(t, []string{"d.sales: 3 holds, both 15m0s", "d.customers: 4 holds, crm-again 10m0s"}, drawn(plot(period)))
}

func TestATakeoverStaysHatchedAmongMergedBars(t *testing.T) {
	p := periods[5]
	period := waits.Period{From: *minute(0), To: minute(0).Add(p.length)}
	for i := range 20 {
		period.Leases = append(period.Leases, ended(t, fmt.Sprint("run-", i), lockengine.Fact("sales"), i, i, i+1))
	}
	period.Leases[7].Outcome = lease.TakenOver
	ch := plot(period)
	ch.period = p
	var html strings.Builder
	require.NoError(t, new(call).laneRow(ch, ch.lanes[0]).Render(t.Context(), &html))
	assert.Regexp(t, `(?s)class="hold"[^>]*19 requests[^>]*></rect>\s*<rect class="ended-badly" fill="url[^>]*run-7\nEnded as taken over`, html.String())
}
