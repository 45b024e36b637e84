package doctor

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"go.temporal.io/api/enums/v1"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/internal/temporal/contract"
	"github.com/tablelock/tablelock/lockengine"
)

// probeTable is locked for reading. Nobody can write it, so the probe waits for nobody and delays nobody.
const probeTable = "system.one"

const startALockWorker = "start 'tablelock serve', with this TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE and DATABASE_URL"

func (d *doctor) checkLockWorker(ctx context.Context) Check {
	// A poll lasts up to a minute, and Temporal lists a poller for several more.
	const recently = 90 * time.Second
	queue, err := d.temporal.DescribeTaskQueue(ctx, contract.TaskQueue, enums.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return fail("cannot describe the task queue %s: %v", contract.TaskQueue, err).fix("give these Temporal credentials access to the namespace %s", d.namespace())
	}
	var polling []string
	for _, p := range queue.GetPollers() {
		if time.Since(p.GetLastAccessTime().AsTime()) < recently {
			polling = append(polling, p.GetIdentity())
		}
	}
	if len(polling) == 0 {
		return fail("nobody is polling the task queue %s in the namespace %s", contract.TaskQueue, d.namespace()).fix(startALockWorker)
	}
	return pass("the task queue %s is polled by %s", contract.TaskQueue, some(polling))
}

func (d *doctor) checkLock(ctx context.Context) Check {
	req := holder.Request{ID: uuid.NewString(), Request: lockengine.Read(probeTable), Who: lockengine.Who{Job: "tablelock doctor"}}
	req.Request.NoViews = true
	began := time.Now()
	err := d.locks.Hold(ctx, req, nil, func(ctx context.Context, h *holder.Holding) error { return h.Conn.Exec(ctx, "SELECT 1") })
	switch {
	case err != nil && ctx.Err() != nil:
		return fail("a free lock was not granted within %s", d.Timeout).fix(startALockWorker)
	case err != nil:
		return fail("cannot take a lock and use it: %v", err).fix("mend the checks above, and read the server's log")
	}
	l, err := d.locks.AwaitEnd(ctx, req.ID)
	if err != nil {
		return fail("cannot follow the release: %v", err).fix("run the command again")
	}
	if l.State != lease.Ended {
		var waits []string
		for _, w := range l.Waits {
			waits = append(waits, w.Message)
		}
		return fail("a lock was granted, but not released within %s: %s", d.Timeout, some(waits)).fix("run 'tablelock doctor' with the server's variables")
	}
	took := time.Since(began).Round(time.Millisecond)
	if err := d.forget(ctx, req.ID); err != nil {
		return fail("a lock was released, but its workflow did not record that: %v", err).fix(startALockWorker)
	}
	return pass("took and released a read lock on %s in %s", probeTable, took)
}

// forget takes the probe out of the history, once its queue has let go of it.
func (d *doctor) forget(ctx context.Context, lease string) error {
	errListed := errors.New("its queue still lists it")
	return task.Retry(ctx, pollEvery, func(err error) bool { return errors.Is(err, errListed) }, func() error {
		if deleted, err := d.locks.DB.Query.ForgetLease(ctx, lease); err != nil || len(deleted) > 0 {
			return err
		}
		return errListed
	})
}
