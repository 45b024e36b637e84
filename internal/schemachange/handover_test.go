package schemachange_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// restarted stops the server, does something meanwhile, and starts another.
func (s server) restarted(meanwhile func()) server {
	require.NoError(s.t, s.Close())
	meanwhile()
	return wrap(s.t, changetest.StartOn(s.t, s.Env, nil))
}

func TestTheNextServerSeesAWaitingChangeThrough(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		begin func(server)
		sum   int
	}{
		"a mutation":         {func(s server) { s.begin("c", increment) }, 3},
		"a change of column": {func(s server) { s.begin("c", "ALTER TABLE t MODIFY COLUMN v Int64") }, 0},
		"a queued change": {func(s server) {
			release := s.Hold("load", lockengine.Fact("t"))
			s.queue(s.Admin, "c", increment)
			release()
		}, 3},
		"a migration, at its second statement": {func(s server) {
			release := s.Hold("load", lockengine.Fact("t"))
			_, err := s.Migrate(s.t.Context(), s.Admin, schemachange.File{
				ID: "c", Options: schemachange.Options{Queue: true}, Content: []byte("ALTER TABLE t ADD COLUMN note String;" + increment + ";" + increment),
			})
			require.NoError(s.t, err)
			release()
		}, 6},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, nil)
			s.Env.Exec(t, "SYSTEM STOP MERGES t")
			c.begin(s)
			s.awaitMutation()
			s = s.restarted(func() {})
			held, _ := s.Ask("next", lockengine.Fact("t"))
			s.Env.Exec(t, "SYSTEM START MERGES t")
			<-held
			assert.Equal(t, c.sum, s.Sum())
			ended := s.ending("c")
			require.Equal(t, change.Applied, ended.Status, "%v", ended.Error)
			assert.True(t, ended.Statements[len(ended.Statements)-1].Applied)
		})
	}
}

func TestAMutationKilledBetweenTwoServersFailsItsChange(t *testing.T) {
	s := start(t, nil)
	s.Env.Exec(t, "SYSTEM STOP MERGES t")
	s.begin("c", increment)
	s.awaitMutation()
	s = s.restarted(func() { s.Env.Exec(t, "KILL MUTATION WHERE database = currentDatabase()") })
	ended := s.ending("c")
	require.Equal(t, change.Failed, ended.Status)
	assert.Contains(t, ended.Error.Message, "was killed")
}

// Temporal repeats the activity of a change's first wait if it crashed before it had stored the result.
func TestAQueuedChangeSurvivesARepeatOfItsFirstAttempt(t *testing.T) {
	s := start(t, nil)
	release := s.Hold("load", lockengine.Fact("t"))
	s.queue(s.Admin, "c", increment)
	s.Worker(func(w sdk.Worker) {
		w.RegisterWorkflowWithOptions(func(ctx workflow.Context) error {
			ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{TaskQueue: contract.TaskQueue, StartToCloseTimeout: teststack.Timeout})
			return workflow.ExecuteActivity(ctx, "tablelock.ApplyChange", "c").Get(ctx, nil)
		}, workflow.RegisterOptions{Name: "Repeat"})
	})
	run, err := s.Env.Temporal.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: "etl"}, "Repeat")
	require.NoError(t, err)
	require.NoError(t, run.Get(changetest.Context(t), nil))
	s.reach("c", change.Queued)
	release()
	assert.Equal(t, change.Applied, s.ending("c").Status)
	assert.Equal(t, 3, s.Sum())
}
