package clienttest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
)

func TestLocksSaysWhyAHolderCannotBeChecked(t *testing.T) {
	f := setUp(t)
	theLease := servertest.Hold(t, f.admin, "nightly", lockengine.Fact("t"))
	require.NoError(t, f.Service.Holder.DB.ExplainHold(t.Context(), theLease.ID, []lease.Wait{{Kind: lease.WaitCheck, Message: "its namespace is unreadable"}}))
	assert.Contains(t, f.run(0, "locks"), theLease.ID+" is held: its namespace is unreadable")
}
