package clienttest

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func (f fixture) locks() rest.LockList {
	resp, err := f.admin.ListLocksWithResponse(f.t.Context(), &rest.ListLocksParams{})
	require.NoError(f.t, err)
	return *resp.JSON200
}

func TestAnOperatorSeesAndAbortsAHolder(t *testing.T) {
	f := setUp(t)
	watch := f.start("locks", "--watch", "--interval", "100ms")
	watch.awaitText(&watch.stdout, "Nobody holds")
	lease := servertest.Hold(t, f.admin, "night\u202ely", lockengine.Dimension("customers", "CRM"))
	watch.awaitText(&watch.stdout, lease.ID)
	require.NoError(t, watch.cmd.Process.Signal(os.Interrupt))
	watch.exits(0)

	waiting := f.start("job", "start", "crm", "--wait")
	waiting.awaitText(&waiting.stderr, `held by job night\u202ely`)
	table := f.run(0, "locks")
	assert.Regexp(t, `customers \[CRM\] +X +night\\u202ely +admin@example.com +held `, table)
	assert.Regexp(t, `customers +1 .*held by job`, table)
	assert.Equal(t, lease.ID, asJSON[rest.LockList](f.shell, 0, "locks").Holders[0].ID)

	manager := f.with("TABLELOCK_TOKEN=" + f.TokenWithRoles(t, "ops@example.com", "locks-manager"))
	assert.Equal(t, "forbidden", f.with("TABLELOCK_TOKEN="+f.Token(t, "viewer@example.com", access.LocksView)).refused(77, "abort", lease.ID))
	assert.Equal(t, "holder_alive", manager.refused(1, "release", lease.ID))
	assert.Equal(t, "invalid", manager.refused(2, "abort", lease.ID, "--reason", strings.Repeat("é", 501)))
	assert.Equal(t, "not_found", manager.refused(1, "declare-gone", "nowhere:9000"))
	assert.JSONEq(t, `{"outcome": "released"}`, manager.run(0, "abort", lease.ID, "--reason", "red\x1b[31m\nline", "--json"))
	waiting.exits(0)

	var outcomes []string
	for _, r := range asJSON[rest.AuditList](manager, 0, "audit", "--search", lease.ID).Records {
		outcomes = append(outcomes, r.Person+" "+r.Action+" "+r.Outcome)
	}
	assert.Equal(t, []string{
		"ops@example.com abort released", "ops@example.com abort invalid", "ops@example.com release holder_alive", "viewer@example.com abort forbidden",
	}, outcomes)
	assert.Contains(t, manager.run(0, "audit"), `red\x1b[31m\nline`)
	assert.NotContains(t, manager.run(0, "audit")+manager.run(0, "job", "show", lease.ID), "\x1b")
}

func TestAStaleHolderIsReleasedNow(t *testing.T) {
	f := setUp(t, func(c *config.Config) { c.Timing.TakeoverAfter = time.Hour })
	login, err := f.Service.Holder.ClickHouse().Identify(t.Context())
	require.NoError(t, err)
	var id string
	teststack.Eventually(t, "it holds", func() bool {
		resp, err := f.admin.AcquireWithResponse(t.Context(), &rest.AcquireParams{IdempotencyKey: new("k")},
			rest.AcquireRequest{Locks: lockengine.Fact("customers").Locks, Clickhouse: (*rest.Identity)(&login.Identity)})
		require.NoError(t, err)
		id = resp.JSON200.ID
		return resp.JSON200.State == rest.LeaseStateHeld
	})
	_, err = f.Service.Holder.DB.Pool().Exec(t.Context(), `UPDATE tablelock.leases SET heartbeat_at = now() - stale_after`)
	require.NoError(t, err)
	assert.Contains(t, f.run(0, "locks"), " stale ")
	assert.Equal(t, "Released.\n", f.run(0, "release", id))
	assert.Equal(t, "not_found", f.refused(1, "release", id))
}

func TestAFailingMutationIsShownAndKilled(t *testing.T) {
	f := setUp(t)
	f.Env.Exec(t, "INSERT INTO customers (id) SELECT 1")
	lease := servertest.Hold(t, f.admin, "nightly", lockengine.Fact("customers"))
	f.Env.Exec(t, "ALTER TABLE customers UPDATE name = toString(throwIf(id >= 0, 'never works')) WHERE 1")
	_, err := f.admin.ReleaseLeaseWithResponse(t.Context(), lease.ID, &rest.ReleaseLeaseParams{}, rest.ReleaseRequest{})
	require.NoError(t, err)
	var mutations []rest.Mutation
	teststack.Eventually(t, "the row shows the mutation's error", func() bool {
		mutations = f.locks().Holders[0].Remaining.Mutations
		return len(mutations) == 1 && mutations[0].Error != ""
	})
	assert.Contains(t, f.run(0, "locks"), "tablelock kill-mutation "+lease.ID)
	assert.Equal(t, "already_releasing", f.refused(1, "abort", lease.ID))
	f.run(0, "kill-mutation", lease.ID, mutations[0].ID)
	teststack.Eventually(t, "the lock passes on", func() bool { return len(f.locks().Holders) == 0 })
}
