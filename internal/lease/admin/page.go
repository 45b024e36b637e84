package admin

import (
	"context"
	"maps"
	"slices"

	"github.com/tablelock/tablelock/internal/postgres"
)

// Page is a part of the listing. Holders has one page, the most urgent first. Waiters has the first
// of those who wait for them, and of those who wait for no holder.
type Page struct {
	Listing
	// Matching counts the holders on all pages. The rest counts every live lease.
	Matching int
	Totals   postgres.Totals
	LongHeld int
}

// Page is List for a view that refreshes. It reads the leases that it returns, and only counts the others.
func (a Admin) Page(ctx context.Context, f postgres.PageFilter) (Page, error) {
	usual, err := a.DB.LongHolds(ctx, a.Timing().LongHeld)
	if err != nil {
		return Page{}, err
	}
	snap, err := a.DB.PartialSnapshot(ctx, f, slices.Collect(maps.Keys(usual)))
	if err != nil {
		return Page{}, err
	}
	page := Page{Listing: a.describe(ctx, snap, usual, Filter{}), Matching: snap.Matching, Totals: snap.Totals, LongHeld: len(usual)}
	slices.SortFunc(page.Holders, func(x, y Holder) int { return slices.Index(snap.Page, x.ID) - slices.Index(snap.Page, y.ID) })
	return page, nil
}
