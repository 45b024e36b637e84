package page_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
)

// BenchmarkLocksView has 1,000 holders on 100 tables, with ten waiters behind each.
func BenchmarkLocksView(b *testing.B) {
	holdBrowser(b)
	w := &world{servertest.Start(b, calm()), b}
	fill := func(n int, hold bool) {
		g, ctx := errgroup.WithContext(b.Context())
		g.SetLimit(16)
		for i := range n {
			g.Go(func() error {
				request := lockengine.Dimension(fmt.Sprint("table_", i%100), fmt.Sprint("source-", i/100%10))
				request.NoViews = true
				name := fmt.Sprint("job-", hold, i)
				l, err := w.Service.Holder.Request(ctx, holder.Request{JobID: name, Who: job(name), Request: request, Remote: &holder.Remote{}})
				if err == nil && hold {
					_, err = w.Service.Holder.Await(ctx, l.ID, nil)
				}
				return err
			})
		}
		require.NoError(b, g.Wait())
	}
	fill(1000, true)
	fill(10_000, false)
	tab := w.open(w.AdminToken, "/locks")
	tab.see(".tallies", "1,000 holding 10,000 waiting")
	tab.visit("/check") // It must not refresh beside the measurements.

	b.Run("listing", func(b *testing.B) {
		for b.Loop() {
			_, err := w.Service.Locks(b.Context(), w.Admin, admin.Filter{})
			require.NoError(b, err)
		}
	})
	for name, path := range map[string]string{"closed": "/locks", "expanded": "/locks?expand=all"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				tab.visit(path)
				tab.see(".pages", "1–50 of 1,000")
			}
		})
	}
}
