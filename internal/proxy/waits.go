package proxy

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/lockengine"
)

// waitingAfter is when a statement counts as waiting. So the limit never stops one
// that needs no lock or has its lock already, such as the holder's UNLOCK TABLES.
const waitingAfter = time.Second

var errStopping = lockengine.Errorf(lockengine.Unavailable, "this proxy is shutting down")

// waits limits the statements that wait in a locker, and ends their waits at shutdown.
type waits struct {
	relay.Locker
	limit    int
	waiting  atomic.Int64
	stopping context.Context
	stop     context.CancelFunc
}

func limitWaits(locker relay.Locker, limit int) *waits {
	w := &waits{Locker: locker, limit: limit}
	w.stopping, w.stop = context.WithCancel(context.Background())
	return w
}

func (w *waits) Begin(client context.Context, who relay.Client, s relay.Statement) (relay.Permit, error) {
	// It ends with the client's, which outlasts the statement.
	ctx, refuse := context.WithCancelCause(client)
	defer context.AfterFunc(w.stopping, func() { refuse(errStopping) })()
	timer := time.AfterFunc(waitingAfter, func() {
		if w.waiting.Add(1) > int64(w.limit) {
			refuse(relay.TooMany.Errorf("%d statements are waiting for locks in this proxy, which is proxy.max_waiting", w.limit))
		}
	})
	permit, err := w.Locker.Begin(ctx, who, s)
	if !timer.Stop() {
		w.waiting.Add(-1)
	}
	if err != nil && ctx.Err() != nil && client.Err() == nil {
		err = context.Cause(ctx)
	}
	return permit, err
}
