package faults

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func assertEveryStreamWrote(t *testing.T, report *Report) {
	t.Helper()
	for _, name := range []string{"http stream 1", "http stream 2", "native stream 1", "native stream 2"} {
		assert.Positive(t, report.Jobs[name+", done"], name)
	}
}

func TestStreamsLoseNoRowThroughEveryKindOfFault(t *testing.T) {
	teststack.Long(t)
	t.Parallel()
	report := runGuarded(t, teststack.Private(t, devstack.Options{}), Plan{Scenario: Proxy, Seed: 1, Grants: 15, Faults: 15})
	assert.Len(t, report.Faults, len(proxyFaults)+len(serviceFaults)+1)
	assertEveryStreamWrote(t, report)
}

func TestStreamsLoseNoRowWhileReplicasLagAndDie(t *testing.T) {
	teststack.Long(t)
	t.Parallel()
	report := runGuarded(t, teststack.NewClusterToBreak(t), Plan{Scenario: ProxyReplicas, Seed: 1, Grants: 10, Faults: 10})
	assert.Len(t, report.Faults, len(proxyFaults)+len(replicaFaults))
	assertEveryStreamWrote(t, report)
}

func TestWithoutTheProxyARebuildLosesRowsOfAStream(t *testing.T) {
	teststack.Long(t)
	t.Parallel()
	// The limit ends it where the first faults would come, after six rebuilds.
	plan := Plan{Scenario: Proxy, Mode: NoProxy, Seed: 1, Grants: 2, Faults: 1, Limit: 1, Dir: logDir(t), Progress: t.Output()}
	report, err := Run(t.Context(), servicesOf(teststack.New(t)), plan)
	require.NoError(t, err)
	assert.NotEmpty(t, report.Found[Lost])
}

func TestTheLedgerTellsEachHarm(t *testing.T) {
	l := ledger{rows: map[uint64]sentRow{1: {"a", true}, 2: {"a", true}, 3: {"b", true}, 4: {"b", false}, 5: {"b", false}}}
	assert.Equal(t, Verdict{Acknowledged: 3, Unacknowledged: 2, Landed: 1, Found: map[Harm][]string{
		Lost: {"row 2, sent by a"}, Doubled: {"row 3, sent by b"}, Phantom: {"row 6"},
	}}, l.judge(map[uint64]uint64{1: 1, 3: 2, 4: 1, 6: 1}))
}
