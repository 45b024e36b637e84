package schemachange_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/internal/schemachange/upload"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestUploadReadsFilesAsPeopleSaveThem(t *testing.T) {
	s := start(t, nil)
	s.Env.Exec(t, "CREATE TABLE people (id Int32, name String, born Nullable(Date), seen Nullable(DateTime('UTC'))) ENGINE = MergeTree ORDER BY id")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("id\tname\r\n1\tZoë\r\n")
	require.NoError(t, err)
	send := func(u schemachange.Upload, rows string) change.Change {
		s.Env.Exec(t, "TRUNCATE people")
		u.Table = "people"
		c, err := s.Upload(t.Context(), s.Admin, u, strings.NewReader(rows))
		require.NoError(t, err, rows)
		return c
	}
	csv, jsonl := schemachange.Upload{Format: schemachange.CSV}, schemachange.Upload{Format: schemachange.JSONLines}
	for rows, u := range map[string]schemachange.Upload{
		"\ufeffname,id\r\n\"Zoë\",1\r\n\r\n": csv,
		"id;name\n1;Zoë":                     {Format: schemachange.CSV, Delimiter: ";"},
		utf16:                                {Format: schemachange.TSV},
		"id\tname\n1\tZoë\n":                 {Format: schemachange.TSV},
		"\ufeff{\"id\":1,\"name\":\"Zo\\u00eb\",\"seen\":\"2024-03-04T05:06:07Z\"}\r\n": jsonl,
	} {
		c := send(u, rows)
		require.Equal(t, change.Applied, c.Status, "%q: %v", rows, c.Error)
		assert.EqualValues(t, 1, c.Rows)
		assert.EqualValues(t, 1, s.Env.Count(t, "SELECT count() FROM people WHERE id = 1 AND name = 'Zoë'"), rows)
	}
	long := strings.Repeat("é", 70_000)
	c := send(csv, "id,name\n,\n1,5\" disk\n  \n2,\"a\"\"\n\n,\nb\"\n\n3,"+long+"\n,\r\n4,last")
	assert.EqualValues(t, 4, c.Rows, "an empty row is no row: %v", c.Error)
	assert.EqualValues(t, 4, s.Env.Count(t, "SELECT count() FROM people WHERE name IN (?, ?, ?, 'last')", `5" disk`, "a\"\n\n,\nb", long))

	for rows, want := range map[string]string{
		"id,seen\n1,01/02/2024 10:00:00\n": "--date-order", "id:name\n1:x": "give the delimiter",
		"id,nmae\n1,x": "nmae", "id,name\n1,x\nx,y": "line 3, column id: `x`", "id,name\n1,Zo\xeb\n": "UTF-8", "": "empty", "1,x\n2,y": "names no column",
	} {
		c := send(csv, rows)
		require.Equal(t, change.Failed, c.Status, rows)
		assert.Equal(t, lockengine.Failed, c.Error.Code, rows)
		assert.Contains(t, c.Error.Message, want)
		assert.Zero(t, s.Env.Count(t, "SELECT count() FROM people"), rows)
	}
}

func TestUploadIsStreamedOnceAndKeptOutOfTemporal(t *testing.T) {
	s := start(t, nil)
	submit := func(id string, rows io.Reader) (change.Change, error) {
		return s.Upload(t.Context(), s.Admin, schemachange.Upload{ID: id, Table: "t", Format: schemachange.CSV}, rows)
	}
	unread := iotest.ErrReader(errors.New("the rows were read"))
	release := s.Hold("nightly", lockengine.Fact("t"))
	_, err := submit("busy", unread)
	busy, ok := errors.AsType[*schemachange.BusyError](err)
	require.True(t, ok, "%v", err)
	assert.Nil(t, busy.Offer)
	release()

	rows, send := io.Pipe()
	done := make(chan change.Change, 1)
	go func() {
		c, _ := submit("big", rows)
		done <- c
	}()
	_, err = io.WriteString(send, "k,v\n"+strings.Repeat("7654321,1\n", 300_000))
	require.NoError(t, err)
	s.reach("big", change.Running)
	require.NoError(t, send.Close())
	assert.EqualValues(t, 300_000, (<-done).Rows)
	again, err := submit("big", unread)
	require.NoError(t, err)
	assert.Equal(t, change.Applied, again.Status)
	assert.NotContains(t, s.History(schemachange.WorkflowPrefix+"big").String(), "7654321,1")

	c, err := submit("cut", io.MultiReader(strings.NewReader("k,v\n"+strings.Repeat("1,1000\n", 5000)+"2,10"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	require.NoError(t, err)
	assert.Equal(t, lockengine.Interrupted, c.Error.Code)
	assert.Contains(t, c.Error.Message, "Nothing was stored")
	teststack.Eventually(t, "the table is free", func() bool { return len(s.Locks().Holders) == 0 })
	assert.Equal(t, 300_000, s.Sum(), "half a row must not be taken for a whole one")
	s.Record("upload", schemachange.WorkflowPrefix+"big")
}

// leaving is a caller that goes away as soon as it has sent its file.
type leaving struct{ leave func() }

func (l leaving) Read([]byte) (int, error) {
	l.leave()
	return 0, io.EOF
}

func TestUploadFinishesForACallerThatLeftAndStopsForAnAbort(t *testing.T) {
	s := start(t, nil)
	u := schemachange.Upload{ID: "left", Table: "u", Format: schemachange.CSV}
	ctx, leave := context.WithCancel(t.Context())
	_, _ = s.Upload(ctx, s.Admin, u, io.MultiReader(strings.NewReader("k\n1\n"), leaving{leave})) // Nobody hears the answer.
	assert.Equal(t, change.Applied, s.ending("left").Status)
	s.AwaitFree()

	stalled, send := io.Pipe()
	defer send.Close()
	done := make(chan change.Change, 1)
	go func() {
		u.ID = "aborted"
		c, _ := s.Upload(t.Context(), s.Admin, u, stalled)
		done <- c
	}()
	_, err := io.WriteString(send, "k\n"+strings.Repeat("2\n", 1_200_000))
	require.NoError(t, err)
	_, err = s.Server.Service.Admin.Abort(t.Context(), access.Actor{Person: "ops@example.com"}, s.Locks().Holders[0].ID, "stalled")
	require.NoError(t, err)
	assert.Equal(t, change.Cancelled, (<-done).Status)
	s.AwaitFree()
	assert.EqualValues(t, 1, s.Env.Count(t, "SELECT count() FROM u"), "not even the first full block is stored")
}

func TestUploadOverTheLimitIsRefusedUnread(t *testing.T) {
	s := start(t, nil)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+"/api/v1/uploads?table=t&format=csv", iotest.ErrReader(errors.New("the rows were asked for")))
	require.NoError(t, err)
	req.ContentLength = upload.MaxBytes + 1
	req.Header = http.Header{"Authorization": {"Bearer " + s.AdminToken}, "Expect": {"100-continue"}}
	resp, err := (&http.Transport{ExpectContinueTimeout: teststack.Timeout, DisableKeepAlives: true}).RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusRequestEntityTooLarge, resp.StatusCode)
}
