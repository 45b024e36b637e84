package api_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/event"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// events opens a stream, and returns a function that reads its next event, or
// returns nil at its end.
func (f *fixture) events(c *rest.Client, after *int64) func() *event.Event {
	resp, err := c.FollowEvents(f.t.Context(), &rest.FollowEventsParams{LastEventID: after})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = resp.Body.Close() })
	lines := bufio.NewScanner(resp.Body)
	return func() *event.Event {
		var id string
		for lines.Scan() {
			switch name, text, _ := strings.Cut(lines.Text(), ": "); name {
			case "id":
				id = text
			case "data":
				var e event.Event
				require.NoError(f.t, json.Unmarshal([]byte(text), &e))
				require.Equal(f.t, fmt.Sprint(e.ID), id)
				return &e
			}
		}
		return nil
	}
}

func TestABusyChangeIsOfferedQueuedAndAnnounced(t *testing.T) {
	f, ctx := withLoad(t), t.Context()
	editor := f.user("editor@example.com", access.EditWarehouse)
	next := f.events(editor, nil)
	lease := servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers"))
	const sql = "ALTER TABLE customers ADD COLUMN tier UInt8"

	preview, err := editor.DryRunWithResponse(ctx, rest.DryRunRequest{SQL: sql})
	require.NoError(t, err)
	require.Len(t, preview.JSON200.WaitsFor, 1)

	_, err = editor.SubmitChangeWithResponse(ctx, rest.ChangeRequest{ID: "tier", SQL: sql})
	var busy *rest.Problem
	require.ErrorAs(t, err, &busy)
	require.Equal(t, lockengine.Busy, busy.Code)
	assert.Equal(t, "tier", busy.Offer.ID)
	assert.Contains(t, busy.Reason.Message, "nightly")

	require.NoError(t, second(editor.AcceptChangeWithResponse(ctx, "tier", rest.AcceptRequest{})))
	waited, err := editor.GetChangeWithResponse(ctx, "tier", &rest.GetChangeParams{WaitSeconds: new(0.1)})
	require.NoError(t, err)
	assert.Equal(t, change.Queued, waited.JSON200.Status)

	servertest.Release(t, f.admin, lease.ID)
	first := next()
	assert.Equal(t, "tier applied", first.Subject+" "+first.Status)
	assert.Zero(t, f.Env.Count(t, "SELECT sum(tier) FROM customers"))

	require.NoError(t, second(editor.StartJobWithResponse(ctx, rest.JobRequest{ID: "run", Load: "customers-crm"})))
	teststack.Eventually(t, "the job completes", func() bool {
		resp, err := editor.GetJobWithResponse(ctx, "run", &rest.GetJobParams{WaitSeconds: new(60.0)})
		require.NoError(t, err)
		return resp.JSON200.Status == job.Completed
	})
	assert.Equal(t, "run", f.events(editor, &first.ID)().Subject, "a new stream resumes after the last event")
	assert.Equal(t, "run", next().Subject)

	require.NoError(t, second(f.admin.RemoveUserWithResponse(ctx, "editor@example.com")))
	require.NoError(t, second(f.user("editor@example.com", access.EditWarehouse).StartJobWithResponse(ctx, rest.JobRequest{Load: "customers-crm"})))
	assert.Nil(t, next(), "the stream of a dead token ends without telling more")
}

func TestAnUploadIsStreamedUnderItsLock(t *testing.T) {
	f := withLoad(t)
	rows, feed := io.Pipe()
	const count = 100_000
	done := make(chan *rest.UploadRowsResponse, 1)
	go func() {
		resp, err := f.admin.UploadRowsWithBodyWithResponse(t.Context(), &rest.UploadRowsParams{Table: "customers", Format: "csv"}, rest.BytesType, rows)
		assert.NoError(t, err)
		done <- resp
	}()
	require.NoError(t, second(io.WriteString(feed, "id,name\n")))
	teststack.Eventually(t, "the upload holds its table before its body has ended", func() bool { return len(f.locks().Holders) == 1 })
	require.NoError(t, second(io.WriteString(feed, strings.Repeat("1,"+strings.Repeat("x", 200)+"\n", count))))
	require.NoError(t, feed.Close())
	resp := <-done
	require.NotNil(t, resp)
	assert.Equal(t, change.Applied, resp.JSON200.Status)
	assert.EqualValues(t, count, f.Env.Count(t, "SELECT count() FROM customers"))

	servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers"))
	silent, silence := io.Pipe()
	defer silence.Close()
	for _, rows := range []io.Reader{strings.NewReader("id\n" + strings.Repeat("1\n", 20<<20)), silent} {
		_, err := f.admin.UploadRowsWithBodyWithResponse(t.Context(), &rest.UploadRowsParams{Table: "customers", Format: "csv"}, rest.BytesType, rows)
		require.ErrorIs(t, err, lockengine.Busy, "the refusal reaches a client that is still sending")
	}
}

func TestALeaseOverRESTIsAJobWhateverItsName(t *testing.T) {
	f := setUp(t)
	const name = "dbt/run 100%41?#"
	servertest.Hold(t, f.admin, name, lockengine.Fact("t"))
	list, err := f.admin.ListJobsWithResponse(t.Context(), &rest.ListJobsParams{})
	require.NoError(t, err)
	require.Len(t, list.JSON200.Jobs, 1)
	shown, err := f.admin.GetJobWithResponse(t.Context(), list.JSON200.Jobs[0].ID, &rest.GetJobParams{})
	require.NoError(t, err)
	assert.Equal(t, name, shown.JSON200.Name)
	assert.Len(t, shown.JSON200.Steps, 1)
}
