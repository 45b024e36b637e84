package sample_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap/zaptest"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/dev/sample"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

func TestEveryStateAppears(t *testing.T) {
	cfg := config.Default()
	require.NoError(t, sample.Configure(&cfg, t.TempDir()))
	// The sample's databases have fixed names, so it needs a ClickHouse of its own.
	s := servertest.StartOn(t, teststack.Private(t, devstack.Options{NoTemporal: true, NoPostgres: true}), cfg)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- sample.Run(ctx, s.Service, s.Temporal, zaptest.NewLogger(t)) }()
	defer func() {
		stop()
		assert.NoError(t, <-stopped)
	}()

	seen := make(map[string]bool)
	for _, state := range []string{admin.StateHeld, "mutation", admin.StateStale, "long-held", "long wait"} {
		teststack.Eventually(t, "the sample shows "+state, func() bool {
			list, err := s.Service.Locks(ctx, s.Admin, admin.Filter{})
			require.NoError(t, err)
			for _, h := range list.Holders {
				seen[h.Shown], seen["long-held"] = true, seen["long-held"] || h.LongHeld
				for _, w := range h.Waits {
					seen[string(w.Kind)] = true
				}
			}
			for _, w := range list.Waiters {
				seen["long wait"] = seen["long wait"] || w.LongWait
			}
			return seen[state]
		})
	}

	started, err := s.Service.Jobs.Start(ctx, s.Admin, load.Start{Load: "sample-customers-erp"})
	require.NoError(t, err)
	ended, err := s.Service.Jobs.Wait(ctx, s.Admin, started.ID)
	require.NoError(t, err)
	assert.Equal(t, job.Completed, ended.Status, ended.Error)
}
