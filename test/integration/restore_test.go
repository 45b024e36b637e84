package integration

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/temporal/contract"
	le "github.com/tablelock/tablelock/lockengine"
)

func TestAWorkflowThatRemembersAnotherHistoryGrantsNothingFromIt(t *testing.T) {
	r := newRig(t)
	ctx, db, key := t.Context(), r.client.DB, le.QueueKey("table/"+r.Database+".t")
	r.start("forgotten", le.Fact("t")).finish()
	r.idle()
	remembered, err := db.Load(ctx, key)
	require.NoError(t, err)

	// PostgreSQL loses those commits, and another run takes the table to the same
	// version, with a holder. The workflow's history still has the table free.
	r.stopServer()
	r.sql(`DELETE FROM tablelock.lines`)
	other := queue{r: r}
	for version := range remembered.Line.Version {
		other.jobs = append(other.jobs, r.start("other", le.Fact("t")))
		var loaded contract.Loaded
		r.eventually("its batch", func() bool {
			loaded, err = db.Load(ctx, key)
			return err == nil && len(loaded.Pending) == 1
		})
		d := contract.Decision{Line: key, From: version, Stamp: loaded.Stamp, Ops: loaded.Pending, Events: loaded.Line.Apply(loaded.Pending[0])}
		d.Token = loaded.Line.Token
		published, err := db.Publish(ctx, d)
		require.NoError(t, err)
		require.False(t, published.Rejected)
	}
	r.startServer()
	other.requireIntact()
}

func TestAWorkflowsOwnDecisionsAreAcceptedWithoutALoad(t *testing.T) {
	r := newRig(t)
	r.queue().requireIntact()
	answers := make(map[bool]int)
	for events := r.Temporal.GetWorkflowHistory(t.Context(), r.lockWorkflow(), "", false, 0); events.HasNext(); {
		event, err := events.Next()
		require.NoError(t, err)
		for _, result := range event.GetMarkerRecordedEventAttributes().GetDetails()["result"].GetPayloads() {
			var published contract.Published
			if json.Unmarshal(result.GetData(), &published) == nil && (published.Rejected || len(published.Holding) > 0) {
				answers[published.Rejected]++
			}
		}
	}
	// A slow machine may run a publish twice. A workflow that lost its stamp would have every grant rejected once.
	assert.Less(t, answers[true], answers[false]-1)
}
