package faults

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.temporal.io/api/enums/v1"

	"github.com/tablelock/tablelock/lockengine"
)

func TestTheNextWaiterStartsWithNoOperator(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	cancel := func(s stage, j started, _ *process) { s.must(s.temporal.CancelWorkflow(s.ctx, j.ID, "")) }
	terminate := func(s stage, j started, _ *process) { s.must(s.temporal.TerminateWorkflow(s.ctx, j.ID, "", "a test")) }
	kill := func(s stage, j started, holder *process) {
		holder.kill()
		s.must(holder.start())
		// A step runs again, and this time gets to its end.
		for _, w := range s.workers {
			w.life.Load().send(order{Open: j.ID})
		}
	}
	for _, c := range []struct {
		name  string
		forms []form
		end   func(stage, started, *process)
		runs  enums.WorkflowExecutionStatus
	}{
		{"cancelled", []form{inActivity, inWorkflow}, cancel, enums.WORKFLOW_EXECUTION_STATUS_CANCELED},
		{"terminated", []form{inActivity, inWorkflow}, terminate, enums.WORKFLOW_EXECUTION_STATUS_TERMINATED},
		{"killed", []form{direct, inActivity, inWorkflow}, kill, enums.WORKFLOW_EXECUTION_STATUS_COMPLETED},
	} {
		for _, f := range c.forms {
			s.run(fmt.Sprintf("%s/%s", c.name, f), func(s stage) {
				on := s.newSet(false)
				first := s.start(f, Guarded, s.workers[0], part{Set: on, Gated: true})
				holder := s.holder(first)
				next := s.start(direct, Guarded, s.other(holder), part{Set: on})
				s.must(s.awaitRow("the next job to ask", `SELECT FROM tablelock.leases WHERE job = $1`, next.ID))
				c.end(s, first, holder)
				s.succeeds(next)
				// On a starved machine a step can also lose its process's heartbeats three times.
				if s.resultOf(first) != lockengine.Interrupted && f != direct {
					run, err := s.temporal.DescribeWorkflow(s.ctx, first.ID, "")
					s.must(err)
					assert.Equal(s.t, c.runs, run.RawResponse.GetWorkflowExecutionInfo().GetStatus())
				}
				assert.Empty(s.t, s.verdict(on).Found)
			})
		}
	}
}

func TestAStepThatIsKilledThreeTimesFailsAsInterrupted(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	for _, f := range []form{inActivity, inWorkflow} {
		s.run(string(f), func(s stage) {
			on := s.newSet(false)
			step := s.start(f, Guarded, nil, part{Set: on, Gated: true})
			takeovers := func() (n int) {
				s.must(s.postgres.QueryRow(s.ctx, `SELECT count(*) FROM tablelock.leases WHERE job = $1 AND outcome = 'taken_over'`, step.ID).Scan(&n))
				return n
			}
			// Takeovers are counted, not kills: a starved worker can lose its lease just before its kill, or with none.
			for tries := 0; takeovers() <= 3; {
				s.must(s.await("the step to run again or end", func() bool { return len(s.reads(step)) > tries || step.ended() }))
				if step.ended() {
					break
				}
				tries = len(s.reads(step))
				holder := s.holder(step)
				holder.kill()
				s.must(holder.start())
			}
			assert.Equal(s.t, 3, takeovers())
			assert.Equal(s.t, lockengine.Interrupted, s.resultOf(step))
			assert.ErrorContains(s.t, s.temporal.GetWorkflow(s.ctx, step.ID, "").Get(s.ctx, nil), "the process running it died three times")
			s.succeeds(s.start(direct, Guarded, s.workers[0], part{Set: on}))
			assert.Empty(s.t, s.verdict(on).Found)
		})
	}
}
