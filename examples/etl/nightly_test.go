package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/mock"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"

	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/tablelocktest"
)

// These tests need no services: the plugin and the activities are stand-ins.

func newEnv(locks *tablelocktest.Plugin) *testsuite.TestWorkflowEnvironment {
	env := new(testsuite.WorkflowTestSuite).NewTestWorkflowEnvironment()
	env.SetWorkerOptions(worker.Options{Plugins: []worker.Plugin{locks}, DeadlockDetectionTimeout: time.Minute})
	register(env)
	env.OnActivity(CreateTables, mock.Anything).Return(nil)
	env.OnActivity(LoadCustomers, mock.Anything, mock.Anything).Return(nil)
	env.OnActivity(StageSales, mock.Anything, mock.Anything).Return(nil)
	return env
}

func TestSalesArePublishedUnderTheLock(t *testing.T) {
	locks := tablelocktest.NewPlugin(nil)
	env := newEnv(locks)
	var held []lockengine.Request
	env.OnActivity(PublishSales, mock.Anything, "2026-01-01").Run(func(mock.Arguments) { held = locks.Held() }).Return(nil)

	env.ExecuteWorkflow(Nightly, "2026-01-01")

	require.NoError(t, env.GetWorkflowError())
	require.Len(t, held, 1)
	assert.Contains(t, held[0].Locks, lockengine.Lock{Kind: lockengine.KindFact, Table: "daily_sales"})
	assert.Empty(t, locks.Held())
}

func TestARefusedLockFailsTheLoad(t *testing.T) {
	locks := tablelocktest.NewPlugin(nil)
	locks.Refuse("daily_sales", lockengine.Busy)
	env := newEnv(locks)

	env.ExecuteWorkflow(Nightly, "2026-01-01")

	assert.Equal(t, lockengine.Busy, lockengine.CodeOf(env.GetWorkflowError()))
	env.AssertActivityNotCalled(t, "StageSales", mock.Anything, mock.Anything)
}
