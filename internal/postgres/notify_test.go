package postgres

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestTheNextHolderHearsOfItsBatchOnlyOnceTheHolderIsQuiet(t *testing.T) {
	d := newDesk(t)
	hints := make(chan Next, 100)
	next := func() Next {
		select {
		case h := <-hints:
			return h
		case <-time.After(teststack.Timeout):
			require.FailNow(t, "no notification came")
			return Next{}
		}
	}
	d.FollowLeases(func(string, lease.State) {}, func(n Next) { hints <- n }, func() { hints <- Next{} })
	require.Zero(t, next(), "it listens")

	holder, waiter, _ := d.join(), d.join(), d.join()
	assert.Equal(t, Next{holder.ID, holder.Batch, false}, next())
	ahead := d.stopped(holder)
	// Notifications keep their order, so this one, in the words of a released worker, shows that no other came.
	require.NoError(t, d.Query.Notify(t.Context(), leaseChannel, "other:calm:7"))
	assert.Equal(t, Next{"other", 7, true}, next())

	_, err := d.Finish(t.Context(), []string{holder.ID}, holder.Tables(lease.MayWrite)...)
	require.NoError(t, err)
	told := next()
	require.NoError(t, d.deliver(t.Context(), ahead))
	assert.Equal(t, Next{waiter.ID, d.read(waiter).Batch, true}, told)
	assert.NotEqual(t, holder.Batch, told.Batch)
}
