package postgres

import (
	"context"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/lockengine"
)

// HistoryFilter picks leases that were live at some time in a period.
type HistoryFilter struct {
	From, To time.Time
	// Queue narrows it to one table, and Job to a job's name, id or workflow type, if they are not empty.
	Queue lockengine.QueueKey
	Job   string
	// Before, if not zero, is the Number of the last lease of the page before.
	Before int64
	Limit  int
}

// History returns leases, newest first, without attempts.
func (s *DB) History(ctx context.Context, f HistoryFilter) ([]*lease.Lease, error) {
	return leasesOf(s.Query.History(ctx, query.HistoryParams{Since: f.From, Until: f.To, Queue: string(f.Queue), Job: Storable(f.Job), Before: f.Before, Most: f.Limit}))
}

// LongestLeases returns those that were live at some time in a period, the longest first, without attempts. No queues means all.
func (s *DB) LongestLeases(ctx context.Context, from, to time.Time, queues []lockengine.QueueKey, limit int) ([]*lease.Lease, error) {
	return leasesOf(s.Query.LongestLeases(ctx, query.LongestLeasesParams{Since: from, Until: to, Queues: keyTexts(queues), Most: limit}))
}

func keyTexts(keys []lockengine.QueueKey) []string {
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = string(key)
	}
	return texts
}
