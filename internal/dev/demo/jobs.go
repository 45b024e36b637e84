package demo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	sdkworker "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/worker"
)

// This file is what a user would write. It reaches tablelock only through the public API.

// heartbeatTimeout is how soon Temporal notices a dead worker and retries its step.
const heartbeatTimeout = 5 * time.Second

// runJob is the workflow of every job.
func runJob(ctx workflow.Context, stepQueue, name string, attempts int32) error {
	options := workflow.ActivityOptions{TaskQueue: stepQueue, StartToCloseTimeout: patience, RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: attempts}}
	if attempts > 1 {
		options.HeartbeatTimeout = heartbeatTimeout
	}
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), "Step", name).Get(ctx, nil)
}

// etlWorker runs the steps of one trial.
type etlWorker struct {
	trialSpec
	conn  driver.Conn
	stage *stage
}

// Step runs a job's statements. The lock is the only difference between the two runs.
func (w *etlWorker) Step(ctx context.Context, name string) error {
	c := collisions()[w.Collision]
	j := c.jobs[slices.IndexFunc(c.jobs, func(j job) bool { return j.name == name })]
	w.stage.asked(name, int(activity.GetInfo(ctx).Attempt))
	switch {
	case !w.Locked:
		defer heartbeat(ctx)()
		return w.run(ctx, j, w.conn)
	case j.unchanged:
		conn, err := openClickHouse(w.ProxyURL)
		if err != nil {
			return err
		}
		defer conn.Close()
		return w.run(ctx, j, conn)
	}
	return activities.Hold(ctx, j.lock, func(ctx context.Context, lease *activities.Lease) error {
		return w.run(ctx, j, lease.ClickHouse())
	})
}

func (w *etlWorker) run(ctx context.Context, j job, conn driver.Conn) error {
	w.stage.started(j.name)
	defer w.stage.ended(j.name)
	statements := j.sql
	if w.Doomed {
		statements = j.doomedSQL
	}
	for _, sql := range statements {
		if sql == pause {
			w.stage.pause(ctx)
		} else if err := conn.Exec(ctx, sql); err != nil {
			return fmt.Errorf("%.40s: %w", sql, err)
		}
	}
	return nil
}

// heartbeat does for an unlocked step what Hold does for a locked one.
func heartbeat(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for task.Sleep(ctx, time.Second) {
			activity.RecordHeartbeat(ctx)
		}
	}()
	return stop
}

func (w *etlWorker) start(ctx context.Context, c client.Client) (stop func(), err error) {
	var options sdkworker.Options
	closePlugin := func() {}
	if w.Locked {
		plugin, err := worker.NewPlugin(ctx, w.pluginConfig())
		if err != nil {
			return nil, err
		}
		options.Plugins, closePlugin = []sdkworker.Plugin{plugin}, plugin.Close
	}
	temporalWorker := sdkworker.New(c, w.Name, options)
	temporalWorker.RegisterActivity(w.Step)
	if err := temporalWorker.Start(); err != nil {
		closePlugin()
		return nil, err
	}
	return func() {
		temporalWorker.Stop()
		closePlugin()
	}, nil
}

func openClickHouse(address string) (driver.Conn, error) {
	options, err := clickhouse.ParseDSN(address)
	if err != nil {
		return nil, err
	}
	return clickhouse.Open(options)
}
