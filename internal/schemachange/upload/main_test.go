package upload_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/schemachange/upload"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// TestMain fixes rapid's seed. Pass -rapid.seed=0 to explore.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	teststack.Main(m)
}

var (
	csv   = upload.Options{Format: upload.CSV}
	tsv   = upload.Options{Format: upload.TSV}
	jsonl = upload.Options{Format: upload.JSONLines}
)

// uploader uploads under one lock, which it keeps until the test ends.
type uploader struct {
	*teststack.Env
	t       *testing.T
	server  *servertest.Server
	holding *holder.Holding
}

func hold(t *testing.T) *uploader { return holdOn(t, teststack.New(t), servertest.Config()) }

func holdOn(t *testing.T, env *teststack.Env, cfg config.Config) *uploader {
	t.Helper()
	h := &uploader{Env: env, t: t, server: servertest.StartOn(t, env, cfg)}
	held, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		ended <- h.server.Service.Holder.Hold(context.Background(), holder.Request{Request: lockengine.Fact("held")}, nil, func(_ context.Context, holding *holder.Holding) error {
			h.holding = holding
			close(held)
			<-t.Context().Done()
			return nil
		})
	}()
	select {
	case <-held:
		t.Cleanup(func() { assert.NoError(t, <-ended) })
	case err := <-ended:
		require.NoError(t, err)
	}
	return h
}

func (h *uploader) exec(statements ...string) {
	h.t.Helper()
	for _, sql := range statements {
		h.Exec(h.t, sql)
	}
}

func (h *uploader) stream(table string, o upload.Options, file io.Reader) (upload.Result, error) {
	return upload.Store(h.t.Context(), h.holding, h.server.Service.Holder.Warehouse, upload.Request{
		Table: lockengine.Table{Database: h.Database, Name: table}, Options: o, File: file,
	})
}

// store returns the number of rows that an upload says it stored.
func (h *uploader) store(table string, o upload.Options, file string) int {
	h.t.Helper()
	result, err := h.stream(table, o, strings.NewReader(file))
	require.NoError(h.t, err, "%.300q", file)
	return int(result.Rows)
}

// refusal returns the message of an upload that must fail.
func (h *uploader) refusal(table string, o upload.Options, file string) string {
	h.t.Helper()
	_, err := h.stream(table, o, strings.NewReader(file))
	require.ErrorIs(h.t, err, lockengine.Failed, "%.300q", file)
	assert.Contains(h.t, err.Error(), "Nothing was stored")
	return err.Error()
}

func (h *uploader) count(table string) int {
	h.t.Helper()
	return int(h.Count(h.t, "SELECT count() FROM "+table))
}

func (h *uploader) column(sql string) []string {
	h.t.Helper()
	texts, err := h.server.Service.Holder.ClickHouse().Column(h.t.Context(), sql)
	require.NoError(h.t, err)
	return texts
}
