package clienttest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/servertest"
	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

func TestLocksSaysWhyAHolderCannotBeChecked(t *testing.T) {
	f := setUp(t)
	lease := servertest.Hold(t, f.admin, "nightly", lockengine.Fact("t"))
	require.NoError(t, f.Ops.Manager.Store().ExplainHold(t.Context(), lease.ID, []store.Wait{{Kind: store.WaitCheck, Message: "its namespace is unreadable"}}))
	assert.Contains(t, f.run(0, "locks"), lease.ID+" is held: its namespace is unreadable")
}
