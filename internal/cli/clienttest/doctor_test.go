package clienttest

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/doctor"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func checkOf(t *testing.T, r doctor.Report, name string) doctor.Check {
	t.Helper()
	i := slices.IndexFunc(r.Checks, func(c doctor.Check) bool { return c.Name == name })
	require.GreaterOrEqual(t, i, 0, "the report has no check %s", name)
	return r.Checks[i]
}

func TestDoctorExitsAsItsChecksCameOut(t *testing.T) {
	f := setUp(t)
	servertest.Release(t, f.admin, servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers")).ID)
	f.Env.Exec(t, "SYSTEM FLUSH LOGS query_log")
	sh := f.with("TABLELOCK_TOKEN=")

	out := sh.run(0, "doctor", "--json")
	sound := decode[doctor.Report](t, out)
	assert.True(t, sound.OK)
	for _, name := range []string{"postgresql", "temporal", "clickhouse", "server", "rights", "tag", "fence", "lock_worker", "lock", "unlocked_writers"} {
		assert.Equal(t, doctor.Passed, checkOf(t, sound, name).Status, name)
	}
	for _, field := range []string{`"ok": true`, `"name": "lock"`, `"status": "passed"`, `"message": "`, `"unlocked_writers": []`} {
		assert.Contains(t, out, field)
	}

	// A warning is no failure.
	asWorker := sh.with("CLICKHOUSE_URL="+f.Env.ClickHouseURLAs(t, teststack.Writer)).run(0, "doctor", "--worker")
	assert.Regexp(t, `(?m)^skipped +rights `, asWorker)
	assert.Regexp(t, `(?m)^warning +fence .*\n +Fix: .*clickhouse.writers`, asWorker)

	f.Env.Exec(t, "INSERT INTO customers (id) SELECT 1")
	f.Env.Exec(t, "SYSTEM FLUSH LOGS query_log")
	unsound := asJSON[doctor.Report](sh, 1, "doctor")
	assert.False(t, unsound.OK)
	require.Len(t, unsound.Writers, 1)
	assert.Equal(t, f.Env.Database+".customers", unsound.Writers[0].Table)
	assert.Regexp(t, `(?ms)^FAILED +unlocked_writers .*^TABLE .*^`+f.Env.Database+`\.customers +tablelock `, sh.run(1, "doctor"))

	assert.Equal(t, "invalid", sh.refused(2, "doctor", "--since", "0s"))
	assert.Equal(t, "invalid", sh.with("TEMPORAL_TLS_SERVER_CA_CERT_PATH=absent.pem").refused(2, "doctor"))
}
