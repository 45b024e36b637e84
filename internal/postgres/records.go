package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/event"
	"github.com/tablelock/tablelock/internal/model/search"
	"github.com/tablelock/tablelock/internal/postgres/query"
)

// WriteAudit appends a record and fills in its ID and time. Pass the transaction
// that carries out the action, so that neither happens without the other.
func WriteAudit(ctx context.Context, q *query.Queries, r *access.AuditRecord) error {
	added, err := q.InsertAudit(ctx, query.InsertAuditParams{
		Person: Storable(r.Person), Channel: r.Channel, Action: r.Action, Target: Storable(r.Target), Reason: Storable(r.Reason), Outcome: r.Outcome, Detail: Storable(r.Detail),
	})
	r.ID, r.At = added.ID, added.At
	return err
}

// ListAudit returns records, newest first.
func (s *DB) ListAudit(ctx context.Context, f access.AuditFilter) (records []access.AuditRecord, _ error) {
	rows, err := s.Query.ListAudit(ctx, query.ListAuditParams{
		Person: Storable(f.Person), Action: Storable(f.Action), Outcome: Storable(f.Outcome), Words: search.Words(Storable(f.Text)), Before: f.Before, Most: f.Limit,
	})
	for _, r := range rows {
		records = append(records, access.AuditRecord{
			ID: r.ID, At: r.At, Actor: access.Actor{Person: r.Person, Channel: r.Channel}, Action: r.Action, Target: r.Target, Reason: r.Reason, Outcome: r.Outcome, Detail: r.Detail,
		})
	}
	return records, err
}

// AppendEvent adds an event to a person's feed when the transaction commits.
func AppendEvent(ctx context.Context, q *query.Queries, person string, e event.Event) error {
	if person == "" {
		return nil
	}
	return cmp.Or(q.InsertEvent(ctx, query.InsertEventParams{
		Person: person, Kind: e.Kind, Subject: e.Subject, Label: e.Label, Tables: append([]string{}, e.Tables...), Status: e.Status, Job: e.Job, Error: e.Error,
	}), q.Notify(ctx, EventChannel, person))
}

// Replicas is what is remembered of ClickHouse's nodes for when they cannot be asked.
type Replicas struct {
	// Names maps a node to its name in the cluster.
	Names map[string]string
	// Gone are the replicas and nodes that an operator declared gone.
	Gone []string
	// ReturnedAt is when one of them last came back. It is zero once all have caught up.
	ReturnedAt time.Time
}

// Replicas returns what is remembered of the nodes.
func (s *DB) Replicas(ctx context.Context) (Replicas, error) {
	row, err := s.Query.Replicas(ctx)
	r := Replicas{Gone: row.Gone, ReturnedAt: row.ReturnedAt}
	return r, cmp.Or(err, json.Unmarshal(row.Names, &r.Names))
}
