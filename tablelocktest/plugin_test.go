package tablelocktest_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/tablelocktest"
	"github.com/tablelock/tablelock/workflows"
)

func loadCustomers(ctx context.Context) (token uint64, err error) {
	err = activities.Hold(ctx, lockengine.Dimension("dwh.customers", "CRM"), func(_ context.Context, lease *activities.Lease) error {
		token, err = lease.FencingToken("dwh.customers")
		return err
	})
	return token, err
}

func loadSales(ctx context.Context) (string, error) {
	lease, err := activities.LeaseFrom(ctx)
	if err != nil {
		return "", err
	}
	return lease.Resources()[0].Table, nil
}

func nightly(ctx workflow.Context) (table string, err error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Minute})
	if err := workflow.ExecuteActivity(ctx, loadCustomers).Get(ctx, nil); err != nil {
		return "", err
	}
	err = workflows.Hold(ctx, lockengine.Fact("dwh.sales"), func(ctx workflow.Context) error {
		return workflow.ExecuteActivity(ctx, loadSales).Get(ctx, &table)
	})
	return table, err
}

func runNightly(locks *tablelocktest.Plugin, failures ...converter.FailureConverter) *testsuite.TestWorkflowEnvironment {
	env := new(testsuite.WorkflowTestSuite).NewTestWorkflowEnvironment()
	env.SetWorkerOptions(worker.Options{Plugins: []worker.Plugin{locks}, DeadlockDetectionTimeout: time.Minute})
	for _, c := range failures {
		env.SetFailureConverter(c)
	}
	env.SetTestTimeout(time.Minute)
	env.RegisterActivity(loadCustomers)
	env.RegisterActivity(loadSales)
	env.ExecuteWorkflow(nightly)
	return env
}

func TestBothFormsRunWithoutServices(t *testing.T) {
	locks := tablelocktest.NewPlugin(nil)
	var table string
	require.NoError(t, runNightly(locks).GetWorkflowResult(&table))
	assert.Equal(t, "dwh.sales", table)
	assert.Equal(t, []lockengine.Request{lockengine.Dimension("dwh.customers", "CRM"), lockengine.Fact("dwh.sales")}, locks.Granted())
	assert.Empty(t, locks.Held())
}

func TestARefusalReachesTheWorkflowWithItsCode(t *testing.T) {
	for _, table := range []string{"`dwh`.customers", "dwh.sales"} {
		locks := tablelocktest.NewPlugin(nil)
		locks.Refuse(table, lockengine.Busy)
		assert.Equal(t, lockengine.Busy, lockengine.CodeOf(runNightly(locks).GetWorkflowError()), table)
		assert.Empty(t, locks.Held())
	}
}

func TestAnActivityRunsAlone(t *testing.T) {
	env := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	env.SetWorkerOptions(worker.Options{Plugins: []worker.Plugin{tablelocktest.NewPlugin(nil)}})
	env.RegisterActivity(loadCustomers)
	result, err := env.ExecuteActivity(loadCustomers)
	require.NoError(t, err)
	var token uint64
	require.NoError(t, result.Get(&token))
	assert.EqualValues(t, 1, token)
}

func TestAWorkerWithoutThePluginIsToldSo(t *testing.T) {
	env := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	env.RegisterActivity(loadCustomers)
	_, err := env.ExecuteActivity(loadCustomers)
	require.ErrorContains(t, err, "tablelock's plugin")
}

func TestErrorsIsMatchesAcrossTemporalWithTheConverter(t *testing.T) {
	locks := tablelocktest.NewPlugin(nil)
	locks.Refuse("dwh.customers", lockengine.Busy)
	plain, err := runNightly(locks).GetWorkflowError(), runNightly(locks, workflows.NewFailureConverter(nil)).GetWorkflowError()
	require.NotErrorIs(t, plain, lockengine.Busy)
	require.ErrorIs(t, err, lockengine.Busy)
	require.NotErrorIs(t, err, lockengine.Aborted)
	coded, _ := errors.AsType[*lockengine.Error](err)
	assert.Equal(t, "dwh.customers", coded.Table)
	app, _ := errors.AsType[*temporal.ApplicationError](err)
	assert.Equal(t, "busy", app.Type())
	assert.Equal(t, plain.Error(), err.Error())
}

// underLease runs work in an activity that holds dwh.sales.
func underLease(locks *tablelocktest.Plugin, work func(context.Context, *activities.Lease) error) error {
	env := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	env.SetWorkerOptions(worker.Options{Plugins: []worker.Plugin{locks}})
	step := func(ctx context.Context) error { return activities.Hold(ctx, lockengine.Fact("dwh.sales"), work) }
	env.RegisterActivity(step)
	_, err := env.ExecuteActivity(step)
	return err
}

func TestAMisspeltTableHasNoToken(t *testing.T) {
	err := underLease(tablelocktest.NewPlugin(nil), func(_ context.Context, lease *activities.Lease) error {
		_, err := lease.FencingToken("dwh.slaes")
		return err
	})
	assert.Equal(t, lockengine.Invalid, lockengine.CodeOf(err))
	assert.ErrorContains(t, err, "no token for dwh.slaes")
}

func TestHTTPRequestsReachTheTestsHandler(t *testing.T) {
	locks := tablelocktest.NewPlugin(nil)
	var answer []byte
	post := func(_ context.Context, lease *activities.Lease) error {
		resp, err := lease.HTTPClient().Post("http://clickhouse/", "text/plain", strings.NewReader("SELECT 1"))
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		answer, err = io.ReadAll(resp.Body)
		return err
	}
	require.ErrorContains(t, underLease(locks, post), "with HandleHTTP")
	locks.HandleHTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	require.NoError(t, underLease(locks, post))
	assert.Equal(t, "SELECT 1", string(answer))
}
