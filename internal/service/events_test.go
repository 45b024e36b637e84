package service_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/event"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/postgres/query"
	"github.com/tablelock/tablelock/internal/service"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

func TestFeedMissesNothingUnderConcurrentCommits(t *testing.T) {
	const writers, each = 6, 15
	ctx, cancel := context.WithTimeout(t.Context(), teststack.Timeout)
	defer cancel()
	db, err := postgres.Open(ctx, teststack.NewPostgres(t).DatabaseURL)
	require.NoError(t, err)
	defer db.Close()
	feed, me := &service.Service{Holder: &holder.Client{Backend: &backend.Backend{DB: db}}}, access.Principal{Email: "ops@example.com"}

	var writing sync.WaitGroup
	defer writing.Wait()
	for w := range writers {
		writing.Go(func() {
			for i := range each {
				// Commits come in another order than appends, and some never come.
				for _, person := range []string{me.Email, "other@example.com", "rolled back"} {
					err := pgx.BeginFunc(ctx, db.Pool(), func(tx pgx.Tx) error {
						if person == "rolled back" {
							assert.NoError(t, postgres.AppendEvent(ctx, query.New(tx), me.Email, event.Event{Label: person}))
							return assert.AnError
						}
						defer time.Sleep(time.Duration((w*7+i)%5) * time.Millisecond)
						return postgres.AppendEvent(ctx, query.New(tx), person, event.Event{Subject: fmt.Sprint(w, ".", i), Label: person})
					})
					assert.Equal(t, person == "rolled back", err != nil, "%v", err)
				}
			}
		})
	}
	// The reader reconnects after every seventh event.
	subjects := map[string]bool{}
	for last := int64(0); last < writers*each; {
		require.ErrorIs(t, feed.FollowEvents(ctx, me, last, func(e event.Event) error {
			assert.Equal(t, last+1, e.ID)
			assert.Equal(t, me.Email, e.Label)
			if last, subjects[e.Subject] = e.ID, true; last%7 == 0 || last == writers*each {
				return assert.AnError
			}
			return nil
		}), assert.AnError)
	}
	assert.Len(t, subjects, writers*each)

	writing.Wait()
	require.NoError(t, db.Query.PruneJobs(ctx, time.Now().Add(time.Hour)))
	require.NoError(t, db.Transact(ctx, func(q *query.Queries) error { return postgres.AppendEvent(ctx, q, me.Email, event.Event{}) }))
	require.ErrorIs(t, feed.FollowEvents(ctx, me, 0, func(e event.Event) error {
		assert.EqualValues(t, writers*each+1, e.ID, "pruning must not make an id come again")
		return assert.AnError
	}), assert.AnError)
}
