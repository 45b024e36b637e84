package store

import (
	"slices"
	"strconv"
	"strings"
)

// leaseChannel's notifications hold, between commas, id:state for each lease
// whose state changed, or id:likely:batch, or id:calm:batch.
const (
	leaseChannel = "tablelock_leases"
	likelyNews   = "likely"
	calmNews     = "calm"
)

// News says that a lease is worth reading again, or soon will be.
type News struct {
	Lease string
	// State is the one that it changed into.
	State State
	// Likely is set instead, to a batch that has just been numbered and will probably grant it.
	Likely BatchID
	// Calm adds that the table had no mutation when the holder before was found quiet, a moment ago.
	Calm bool
}

// announce has the transaction tell everyone of l's new state.
func (t *txn) announce(l *Lease) { t.woken = append(t.woken, l.ID+":"+string(l.State)) }

// notify queues the notifications for the leases that the transaction changed.
func (t *txn) notify() {
	const perPayload = 160 // at most 47 bytes each, of 8,000
	for ids := range slices.Chunk(t.woken, perPayload) {
		t.queued.Queue(`SELECT pg_notify($1, $2)`, leaseChannel, strings.Join(ids, ","))
	}
}

// FollowLeases calls tell with each piece of news, and missed whenever some may
// have been lost, the start included. Neither may block.
func (s *Store) FollowLeases(tell func(News), missed func()) {
	s.Subscribe(leaseChannel, func(payload string) {
		if payload == "" {
			missed()
			return
		}
		for item := range strings.SplitSeq(payload, ",") {
			id, state, _ := strings.Cut(item, ":")
			state, number, _ := strings.Cut(state, ":")
			if batch, err := strconv.ParseInt(number, 10, 64); err == nil {
				tell(News{Lease: id, Likely: BatchID(batch), Calm: state == calmNews})
			} else {
				tell(News{Lease: id, State: State(state)})
			}
		}
	})
}
