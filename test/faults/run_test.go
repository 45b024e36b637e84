package faults

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) {
	RunChild()
	teststack.Main(m)
}

func servicesOf(env *teststack.Env) Services {
	s := Services{
		DatabaseURL: env.DatabaseURL, ClickHouseURLs: []string{env.ClickHouseURL}, NativeAddresses: []string{env.ClickHouseNativeAddr}, Cluster: env.Cluster,
		TemporalAddress: env.TemporalAddress, TemporalNamespace: env.TemporalNamespace, Stack: env.Stack,
	}
	if env.Second != nil {
		s.ClickHouseURLs = append(s.ClickHouseURLs, env.Second.ClickHouseURL)
		s.NativeAddresses = append(s.NativeAddresses, env.Second.ClickHouseNativeAddr)
	}
	return s
}

// logDir returns a folder whose logs are shown if the test fails.
func logDir(t *testing.T) string {
	dir := t.TempDir()
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		logs, _ := filepath.Glob(filepath.Join(dir, "*.log"))
		for _, path := range logs {
			text, _ := os.ReadFile(path)
			t.Logf("%s:\n%s", filepath.Base(path), text)
		}
	})
	return dir
}

func runGuarded(t *testing.T, env *teststack.Env, plan Plan) *Report {
	t.Helper()
	plan.Mode, plan.Dir, plan.Progress = Guarded, logDir(t), t.Output()
	report, err := Run(t.Context(), servicesOf(env), plan)
	require.NoError(t, err)
	require.NoError(t, report.Print(t.Output()))
	assert.Empty(t, report.Found)
	assert.Positive(t, report.Acknowledged)
	return report
}

func TestNothingIsLostThroughEveryKindOfFault(t *testing.T) {
	t.Parallel()
	report := runGuarded(t, teststack.Private(t, devstack.Options{}), Plan{Scenario: Mixed, Seed: 1, Grants: 50, Faults: 16})
	assert.Len(t, report.Faults, len(workerFaults)+len(serviceFaults)+1)
}

func TestNothingIsLostWhileReplicasLagAndDie(t *testing.T) {
	teststack.Long(t)
	t.Parallel()
	report := runGuarded(t, teststack.NewClusterToBreak(t), Plan{Scenario: ReplicasOnly, Seed: 1, Grants: 40, Faults: 4})
	assert.Len(t, report.Faults, len(replicaFaults))
}

func TestASetSurvivesPausesLongerThanItsLeases(t *testing.T) {
	teststack.Long(t)
	t.Parallel()
	runGuarded(t, teststack.New(t), Plan{Scenario: Jepsen, Seed: 1, Grants: 8, Faults: 3})
}
