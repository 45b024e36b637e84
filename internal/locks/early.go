package locks

import (
	"context"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/store"
)

// admissionLook is what a granted lease must know of ClickHouse before it starts.
type admissionLook struct {
	// links is nil for a lease that follows no views.
	links     func(context.Context) (clickhouse.Links, error)
	mutations func(context.Context) (clickhouse.Survey, error)
}

// startLook begins the look. calm means that its tables are known to have no mutation.
func (m *Manager) startLook(l *store.Lease, calm bool) admissionLook {
	look := admissionLook{mutations: func(context.Context) (clickhouse.Survey, error) { return clickhouse.Survey{}, nil }}
	if !calm {
		look.mutations = m.looks.mutations.start(l.Tables(mayWrite))
	}
	if followed := followedTables(l.Request, l.Resources); len(followed) > 0 && !l.IsAttempt {
		look.links = m.looks.links.start(followed)
	}
	return look
}

// earlyLook is taken while Temporal decides the batch that grants a lease.
//
// That is as good as a look after the grant. A numbered batch has only one
// outcome, and a release enters it only once ClickHouse is quiet. So everyone
// whom the lease waited for had finished before the look began.
type earlyLook struct {
	admissionLook
	of    *store.Lease
	batch store.BatchID
	began time.Time
}

// earlyLookLasts bounds what a slow Temporal could hide of the work of those who take no lock.
const earlyLookLasts = 250 * time.Millisecond

func (e *earlyLook) fits(granted *store.Lease) bool {
	return e.batch == granted.Batch && time.Since(e.began) <= earlyLookLasts && slices.Equal(e.of.Resources, granted.Resources)
}

// prepare begins a look, and gets the spare session ready, for a grant that is likely.
func (w *waiter) prepare(news store.News) {
	l := w.last
	// A schema change waits even for mutations that took no lock, so it looks as late as it can.
	if l != nil && l.State == store.Waiting && len(l.Tables(isChange)) == 0 {
		w.early = &earlyLook{admissionLook: w.m.startLook(l, news.Calm && len(l.Lines) == 1), of: l, batch: news.Likely, began: time.Now()}
	}
	w.spare.Refresh(w.m.ctx)
}

// look returns the early look, once, if it was for l's grant. Otherwise it begins another.
func (w *waiter) look(l *store.Lease) admissionLook {
	early := w.early
	w.early = nil
	if early == nil || !early.fits(l) {
		return w.m.startLook(l, false)
	}
	return early.admissionLook
}
