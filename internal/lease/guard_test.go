package lease

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/lockengine"
)

func TestAHolderStopsBeforeItIsStaleCountingFromWhenItSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(time.Now(), time.Minute)
		time.Sleep(30 * time.Second)
		sent := time.Now()
		time.Sleep(20 * time.Second) // The answer is slow.
		g.Renewed(sent)
		g.Renewed(sent.Add(-time.Second)) // An older one arrives late.
		require.NoError(t, g.Err())

		<-g.Context().Done()
		require.Equal(t, 57*time.Second, time.Since(sent))
		require.ErrorIs(t, context.Cause(g.Context()), lockengine.LeaseLost)
		g.Renewed(time.Now())
		require.ErrorIs(t, g.Err(), lockengine.LeaseLost)
	})
}

func TestAThawedHolderIsRefusedEvenBeforeItsTimerFires(t *testing.T) {
	require.ErrorIs(t, New(time.Now().Add(-time.Hour), time.Minute).Err(), lockengine.LeaseLost)
}

func TestTheFirstCauseStays(t *testing.T) {
	g := New(time.Now(), time.Hour)
	g.Stop(lockengine.Aborted)
	g.Stop(lockengine.LeaseLost)
	require.ErrorIs(t, g.Err(), lockengine.Aborted)
}
