package schemachange_test

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/changetest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

var killCommand = regexp.MustCompile(`'tablelock kill-mutation (\S+) (\S+)'`)

func TestASubmitterKillsAFailingMutationAndTheRepairRuns(t *testing.T) {
	s, ctx := start(t, nil), changetest.Context(t)
	s.Env.Exec(t, "ALTER TABLE t ADD COLUMN note String")
	s.Env.Exec(t, "INSERT INTO t VALUES (9, 9, 'abc')")
	submitter, other := s.Person("submitter@example.com", access.EditWarehouse), s.Person("other@example.com", access.EditWarehouse)

	// With the setting, ClickHouse reports the failure itself, as some versions always do.
	for id, settings := range map[string]string{"polled": "", "awaited": " SETTINGS alter_sync = 1"} {
		c, err := s.Submit(ctx, submitter, schemachange.Submission{SQL: "ALTER TABLE t MODIFY COLUMN note UInt32" + settings})
		require.NoError(t, err)
		c = s.ending(c.ID)
		require.Equal(t, change.Failed, c.Status)
		for _, said := range []string{"partly applied", "Cannot parse string", "stays locked", "submitter, or someone with locks:manage"} {
			assert.Contains(t, c.Error.Message, said)
		}
		assert.NotRegexp(t, `0x0|Stack trace|FUNCTION|\(version `, c.Error.Message)
		named := killCommand.FindStringSubmatch(c.Error.Message)
		require.NotNil(t, named, c.Error.Message)

		s.queue(submitter, id, "ALTER TABLE t MODIFY COLUMN note String")
		failing := "its mutation " + named[2] + " is failing; the lock stays until that succeeds, or its submitter"
		teststack.Eventually(t, "the repair, and a request that tries once, are told why", func() bool {
			refused := s.Server.Service.Holder.Hold(ctx, holder.Request{Request: lockengine.Read("t").TryOnce()}, nil, nil)
			require.ErrorIs(t, refused, lockengine.Busy)
			return strings.Contains(refused.Error(), failing) && strings.Contains(s.reach(id, change.Queued).Reason.Message, failing)
		})

		kill := func(p access.Principal) error {
			return s.Server.Service.KillMutation(ctx, p, named[1], "", named[2], "")
		}
		require.ErrorIs(t, kill(other), lockengine.Forbidden)
		require.ErrorIs(t, kill(access.Principal{Email: submitter.Email}), lockengine.Forbidden, "without the table's permission")
		require.NoError(t, kill(submitter))
		require.Equal(t, change.Applied, s.ending(id).Status)
		assert.EqualValues(t, 1, s.Env.Count(t, "SELECT count() FROM t WHERE note = 'abc'"))
	}
}

func TestASubmitterCannotKillAMutationThatIsMerelySlow(t *testing.T) {
	s, ctx := start(t, nil), changetest.Context(t)
	submitter := s.Person("submitter@example.com", access.EditWarehouse)
	s.Env.Exec(t, "SYSTEM STOP MERGES t")
	request := holder.Request{ID: uuid.NewString(), Request: lockengine.SchemaChange("t"), Who: lockengine.Who{Class: lockengine.ClassChange, Person: submitter.Email}}
	require.NoError(t, s.Server.Service.Holder.Hold(ctx, request, nil, func(ctx context.Context, h *holder.Holding) error { return h.Conn.Exec(ctx, increment) }))
	mutations, err := s.Server.Service.Holder.ClickHouse().Column(ctx, "SELECT mutation_id FROM system.mutations WHERE database = currentDatabase()")
	require.NoError(t, err)
	require.ErrorContains(t, s.Server.Service.KillMutation(ctx, submitter, request.ID, "", mutations[0], ""), "is not failing")
	assert.Equal(t, 1, unfinishedMutations(t, s.Env))
}
