package faults

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// stage is a rig that a test moves step by step, waiting for each to have happened.
type stage struct {
	*rig
	t *testing.T
}

func newStage(t *testing.T) stage {
	t.Helper()
	r, err := startRig(t.Context(), servicesOf(teststack.New(t)), logDir(t), 1, 2)
	require.NoError(t, err)
	t.Cleanup(r.close)
	return stage{r, t}
}

// run is a subtest on the same processes.
func (s stage) run(name string, test func(stage)) {
	s.t.Run(name, func(t *testing.T) { test(stage{s.rig, t}) })
}

func (s stage) must(err error) {
	s.t.Helper()
	require.NoError(s.t, err)
}

func (s stage) newSet(mutated bool) set {
	s.t.Helper()
	made := set{Table: "t_" + strings.ToLower(rand.Text()), Source: "CRM", Mutated: mutated}
	s.must(s.create(made))
	return made
}

// started is a job that has been submitted.
type started struct {
	job
	result <-chan lockengine.Code
}

func (s stage) start(f form, mode Mode, on *process, p part) started {
	j := job{ID: rand.Text(), Form: f, Mode: mode, Parts: []part{p}}
	return started{j, s.submit(j, on)}
}

func (j started) ended() bool { return len(j.result) > 0 }

func (s stage) resultOf(j started) lockengine.Code {
	s.t.Helper()
	s.must(s.await("a job to end", j.ended))
	return <-j.result
}

func (s stage) succeeds(j started) {
	s.t.Helper()
	require.Empty(s.t, s.resultOf(j))
}

// reads returns the job's visits that have read their set.
func (s stage) reads(j started) []visit {
	return slices.DeleteFunc(s.journal.history(), func(v visit) bool { return v.Job != j.ID || v.Read == 0 })
}

// holder waits until the job has read, and returns its worker.
func (s stage) holder(j started) *process {
	s.t.Helper()
	s.must(s.await("a job to read", func() bool { return len(s.reads(j)) > 0 }))
	reads := s.reads(j)
	return s.worker(reads[len(reads)-1].Worker)
}

func (s stage) other(than *process) *process {
	return s.workers[1-slices.Index(s.workers, than)]
}

func (s stage) verdict(on set) Verdict {
	s.t.Helper()
	s.must(s.settle())
	v, err := s.judge(on)
	s.must(err)
	return v
}
