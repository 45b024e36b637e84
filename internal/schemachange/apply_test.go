package schemachange_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
)

func TestChangeWaitsForAMutationThatNoHolderStarted(t *testing.T) {
	s := start(t, nil)
	s.Env.Exec(t, "SYSTEM STOP MERGES t")
	s.Env.Exec(t, increment)
	c := s.queue(s.Admin, "c", "ALTER TABLE t UPDATE v = v * 10 WHERE 1")
	assert.Equal(t, lockengine.UnownedMutation, c.Reason.Code)
	assert.Contains(t, c.Reason.Message, "mutation_")
	assert.Equal(t, 1, unfinishedMutations(t, s.Env))
	s.Env.Exec(t, "SYSTEM START MERGES t")
	assert.Equal(t, change.Applied, s.ending("c").Status)
	assert.Equal(t, 30, s.Sum())
}

func TestChangeRunsUntilItsMutationHasFinished(t *testing.T) {
	s := start(t, nil)
	s.Env.Exec(t, "SYSTEM STOP MERGES t")
	s.begin("c", increment)
	s.awaitMutation()
	busy := s.offer("second", "TRUNCATE t")
	assert.Equal(t, lockengine.HeldByChange, busy.Err.Reason.Code)
	assert.Contains(t, busy.Error(), s.Admin.Email)
	holder := s.Locks().Holders[0]
	assert.Empty(t, holder.Job)
	assert.Equal(t, "ALTER TABLE "+s.Table("t")+" UPDATE", holder.Label)
	_, err := s.Cancel(t.Context(), s.Admin, "c")
	require.ErrorIs(t, err, lockengine.AlreadyRunning)
	require.NoError(t, s.Env.Temporal.CancelWorkflow(t.Context(), schemachange.WorkflowPrefix+"c", ""))

	s.Env.Exec(t, "SYSTEM START MERGES t")
	assert.Equal(t, change.Applied, s.ending("c").Status)
	assert.Equal(t, 3, s.Sum())
}

func TestMutationThatFailsOrIsKilledFailsTheChange(t *testing.T) {
	s := start(t, nil)
	const kill = "KILL MUTATION WHERE database = '%s'"
	c, err := s.submit("ALTER TABLE t UPDATE v = throwIf(k >= 0, 'no good') WHERE 1")
	require.NoError(t, err)
	c = s.ending(c.ID)
	assert.Equal(t, change.Failed, c.Status)
	assert.Contains(t, c.Error.Message, "no good")
	assert.Equal(t, lease.Releasing, s.Locks().Holders[0].State, "ClickHouse may yet carry it out")
	s.Env.Exec(t, fmt.Sprintf(kill, s.Env.Database))
	s.AwaitFree()

	s.Env.Exec(t, "SYSTEM STOP MERGES t")
	s.begin("killed", increment)
	s.awaitMutation()
	require.NotNil(t, s.offer("passes-the-time", "TRUNCATE t").Offer)
	s.Env.Exec(t, fmt.Sprintf(kill, s.Env.Database))
	assert.Contains(t, s.reach("killed", change.Failed).Error.Message, "was killed")
}

func TestAbortCancelsARunningChange(t *testing.T) {
	s := start(t, nil)
	for _, id := range []string{"immediate", "queued"} {
		s.Env.Exec(t, "SYSTEM STOP MERGES t")
		if id == "queued" {
			release := s.Hold("nightly", lockengine.Fact("t"))
			s.queue(s.Admin, id, increment)
			release()
		} else {
			s.begin(id, increment)
		}
		s.awaitMutation()
		_, err := s.Server.Service.Admin.Abort(t.Context(), access.Actor{Person: "ops@example.com"}, s.Locks().Holders[0].ID, "too slow")
		require.NoError(t, err)
		c := s.reach(id, change.Cancelled)
		assert.Equal(t, lockengine.Aborted, c.Error.Code)
		assert.Contains(t, c.Error.Message, "too slow")
		assert.Contains(t, c.Error.Message, "partly applied")
		s.AwaitFree()
	}
	assert.Zero(t, s.Sum())
	j, err := s.Server.Service.Jobs.Show(t.Context(), s.Admin, "queued")
	require.NoError(t, err)
	assert.Equal(t, job.Aborted, j.Status)
	assert.Equal(t, "ops@example.com", j.Steps[0].AbortedBy)
	s.Record("aborted", schemachange.WorkflowPrefix+"queued")
}

func TestPasswordsStayOutOfHistoriesLogsAndRows(t *testing.T) {
	s := start(t, nil)
	const password = "hunter2pw"
	s.Env.Exec(t, "CREATE TABLE d (k UInt64) ENGINE = Memory")
	release := s.Hold("nightly", lockengine.Fact("t"))
	queued := s.queue(s.Admin, "queued", "ALTER TABLE t UPDATE v = length(encrypt('no-such-mode', 'x', '"+password+"')) WHERE 1")
	assert.Equal(t, change.Queueable, queued.Class)
	release()
	_, err := s.Submit(t.Context(), s.Admin, schemachange.Submission{
		ID: "dictionary", SQL: "CREATE DICTIONARY d (k UInt64) PRIMARY KEY k SOURCE(CLICKHOUSE(TABLE 't' USER 'x' PASSWORD '" + password + "')) LAYOUT(FLAT()) LIFETIME(0)",
	})
	require.NoError(t, err)
	for _, id := range []string{"queued", "dictionary"} {
		c := s.reach(id, change.Failed)
		assert.NotContains(t, fmt.Sprint(c, c.Error), password)
		assert.NotContains(t, s.History(schemachange.WorkflowPrefix+id).String(), password)
		assert.NotContains(t, s.History(schemachange.FailurePrefix+id).String(), password)
	}
	assert.NotContains(t, s.Log(), password)
	for _, table := range []string{"changes", "leases", "events", "audit"} {
		var rows string
		require.NoError(t, s.Server.Service.Holder.DB.Pool().QueryRow(t.Context(), "SELECT string_agg(r::text, '') FROM tablelock."+table+" r").Scan(&rows))
		assert.NotContains(t, rows, password, table)
	}
}
