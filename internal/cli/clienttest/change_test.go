package clienttest

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
)

const addTier = "ALTER TABLE customers ADD COLUMN tier UInt8"

func (f fixture) columns() uint64 {
	return f.Env.Count(f.t, "SELECT count() FROM system.columns WHERE database = currentDatabase() AND table = 'customers'")
}

func TestAChangeOnAFreeTable(t *testing.T) {
	f := setUp(t)
	preview := f.run(0, "change", "submit", "--dry-run", "--sql", addTier)
	assert.Contains(t, preview, "X on "+f.Env.Database+".customers")
	assert.Contains(t, preview, "Only the syntax, the permissions and the locks were checked")
	assert.EqualValues(t, 2, f.columns())
	for range 2 {
		assert.Equal(t, change.Applied, asJSON[rest.Change](f.shell, 0, "change", "submit", "--id", "tier", "--sql", addTier).Status)
	}
	assert.EqualValues(t, 3, f.columns())

	failed := asJSON[rest.Change](f.shell, 1, "change", "submit", "--sql", addTier)
	assert.Equal(t, change.Failed, failed.Status)
	assert.Contains(t, f.run(0, "change", "show", failed.ID), "already exists")
	assert.Len(t, asJSON[rest.ChangeList](f.shell, 0, "change", "list", "--status", "failed").Changes, 1)
	assert.Equal(t, "invalid_sql", f.refused(2, "change", "submit", "--sql", "ALTER TABEL customers"))
	assert.Equal(t, "unsupported_statement", f.refused(2, "change", "submit", "--sql", "SELECT 1"))
}

func TestAChangeOnABusyTable(t *testing.T) {
	f := setUp(t)
	lease := servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers"))
	refusal := f.start("change", "submit", "--json", "--sql", addTier).exits(75)
	offer := decode[rest.Problem](t, refusal.stdout.String()).Offer
	assert.Contains(t, refusal.stderr.String(), "tablelock change accept "+offer.ID)

	declined := asJSON[rest.Problem](f.shell, 75, "change", "submit", "--sql", "DROP TABLE customers").Offer
	assert.Equal(t, change.Declined, asJSON[rest.Change](f.shell, 0, "change", "decline", declined.ID).Status)

	cancelled := f.start("change", "submit", "--json", "--queue", "--wait", "--id", "drop", "--deadline", "1h", "--sql", "DROP TABLE customers")
	cancelled.awaitText(&cancelled.stderr, "queued")
	f.run(0, "change", "cancel", "drop")
	assert.Equal(t, change.Cancelled, decode[rest.Change](t, cancelled.exits(1).stdout.String()).Status)

	left := f.start("change", "accept", offer.ID, "--wait")
	left.awaitText(&left.stderr, "held by job nightly")
	require.NoError(t, left.cmd.Process.Signal(os.Interrupt))
	assert.Contains(t, left.exits(1).stderr.String(), "goes on without this command")

	waiting := f.start("change", "show", offer.ID, "--wait", "--json")
	waiting.awaitText(&waiting.stderr, "queued")
	require.NoError(t, f.Close())
	waiting.awaitText(&waiting.stderr, "trying again")
	cfg := f.Service.Config
	cfg.Listen = strings.TrimPrefix(f.URL, "http://")
	servertest.StartOn(t, f.Env, cfg)
	servertest.Release(t, f.admin, lease.ID)
	assert.Equal(t, change.Applied, decode[rest.Change](t, waiting.exits(0).stdout.String()).Status)
	assert.EqualValues(t, 3, f.columns())
	assert.Equal(t, "already_ended", f.refused(1, "change", "cancel", offer.ID))
	assert.Equal(t, "not_restartable", f.refused(1, "job", "restart", offer.ID))
}

func TestFilesOfStatementsAndRows(t *testing.T) {
	f := setUp(t)
	f.write("batch.sql", "\ufeff-- two edits\r\nALTER TABLE nothing ADD COLUMN a UInt8;\r\nALTER TABLE customers ADD COLUMN note String DEFAULT ';';\r\n")
	result := asJSON[rest.BatchResult](f.shell, 1, "change", "batch", "batch.sql")
	assert.Equal(t, [2]int{1, 1}, [2]int{result.Applied, result.Failed})

	f.write("migration.sql", addTier+";\n"+addTier+";\nDROP TABLE customers;\n")
	assert.Regexp(t, `(?s)1 +yes .*2 +no .*3 +no `, f.run(1, "change", "migrate", "migration.sql"))
	assert.EqualValues(t, 4, f.columns())

	f.write("rows.CSV", "name;id\n\"a;b\";1\n")
	f.run(0, "change", "upload", "customers", "rows.CSV", "--delimiter", ";")
	piped := f.command("change", "upload", "customers", "-", "--format", "jsonl")
	piped.Stdin = strings.NewReader(`{"id": 2}` + "\n")
	require.NoError(t, piped.Run())
	assert.EqualValues(t, 3, f.Env.Count(t, "SELECT sum(id) FROM customers"))
}

func TestJobsStartedByHand(t *testing.T) {
	f := setUp(t)
	first := asJSON[rest.Job](f.shell, 0, "job", "start", "crm", "--wait")
	assert.NotEqual(t, first.ID, asJSON[rest.Job](f.shell, 0, "job", "restart", first.ID, "--wait").ID)
	assert.EqualValues(t, 2, f.Env.Count(t, "SELECT count() FROM customers"))
	assert.Contains(t, f.start("job", "start", "broken", "--wait").exits(1).stderr.String(), "no rows today")
	f.run(0, "change", "set-source", "crm", "ERP")
	assert.Regexp(t, `crm +dimension .* ERP `, f.run(0, "job", "loads"))

	servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers"))
	pending := asJSON[rest.Job](f.shell, 0, "job", "start", "crm")
	assert.Equal(t, job.Pending, pending.Status)
	f.run(0, "job", "cancel", pending.ID)
	assert.Equal(t, job.Cancelled, asJSON[rest.Job](f.shell, 1, "job", "show", pending.ID, "--wait").Status)
	assert.Len(t, asJSON[rest.JobList](f.shell, 0, "job", "list", "--load", "crm").Jobs, 3)
}
