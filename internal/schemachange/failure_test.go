package schemachange_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/joblog"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/event"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/changetest"
)

func TestFailureIsLoggedAlertedAndToldToTheSubmitter(t *testing.T) {
	type alert struct {
		ID, Workflow string
		Change       change.Change
	}
	var mu sync.Mutex
	alerts := map[string][]alert{}
	hooks := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var a alert
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&a))
		assert.Equal(t, a.ID, r.Header.Get("Webhook-Id"))
		mu.Lock()
		defer mu.Unlock()
		if alerts[r.URL.Path] = append(alerts[r.URL.Path], a); r.URL.Path == "/flaky-secret" && len(alerts[r.URL.Path]) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer hooks.Close()
	s := start(t, func(c *config.Config) {
		c.Workflows = []config.Workflow{{Name: "sales", Tables: []string{"t"}, Alerts: []string{hooks.URL + "/flaky-secret", hooks.URL + "/steady"}}}
	})
	release := s.Hold("nightly", lockengine.Fact("t"))
	s.queue(s.Admin, "cancelled", increment)
	s.queue(s.Admin, "bad", "ALTER TABLE t DROP COLUMN missing")
	_, err := s.Cancel(t.Context(), s.Admin, "cancelled")
	require.NoError(t, err)
	release()

	var told []event.Event
	require.ErrorIs(t, s.Server.Service.FollowEvents(changetest.Context(t), s.Admin, 0, func(e event.Event) error {
		if told = append(told, e); len(told) == 2 {
			return assert.AnError
		}
		return nil
	}), assert.AnError)
	assert.Equal(t, []string{"cancelled", "failed"}, []string{told[0].Status, told[1].Status})
	assert.Equal(t, []string{s.Table("t")}, told[1].Tables)
	assert.Contains(t, told[1].Error.Message, "missing")
	s.AwaitFree()

	assert.NotContains(t, s.History(schemachange.FailurePrefix+"bad").String()+s.Log(), "flaky-secret")
	mu.Lock()
	defer mu.Unlock()
	require.Len(t, alerts["/flaky-secret"], 2)
	require.Len(t, alerts["/steady"], 1, "cancelling fires none")
	assert.Equal(t, alerts["/flaky-secret"][0], alerts["/flaky-secret"][1])
	assert.Equal(t, "bad", alerts["/steady"][0].Change.ID)

	jobs, err := s.Server.Service.Jobs.List(t.Context(), s.Admin, joblog.Filter{Status: job.Failed})
	require.NoError(t, err)
	require.Len(t, jobs.Jobs, 1, "the change is listed once")
	logged, err := s.Server.Service.Jobs.Show(t.Context(), s.Admin, "bad:failure")
	require.NoError(t, err)
	assert.Equal(t, []job.Kind{job.KindChange, job.KindFailure}, []job.Kind{jobs.Jobs[0].Kind, logged.Kind})
	for _, j := range []job.Job{jobs.Jobs[0], logged} {
		assert.Equal(t, []string{"sales", "bad"}, []string{j.Workflow, j.Change})
		assert.Contains(t, j.Name, "missing")
	}
	s.Record("failed", schemachange.WorkflowPrefix+"bad")
	s.Record("failure-alerts", schemachange.FailurePrefix+"bad")
}
