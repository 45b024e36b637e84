package sample

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/buildinfo"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/internal/temporal/plugin"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	taskQueue    = "tablelock-sample"
	stepActivity = "RunStep"
)

// job is a workflow that starts after a while, and again a pause after each end.
type job struct {
	name         string
	after, pause time.Duration
	steps        []step
}

type step struct {
	Request lockengine.Request
	Who     lockengine.Who
	SQL     string
	// Mutation, if set, is sent last and kept from running for holdBack, which leaves the lease Releasing.
	Mutation string
}

const holdBack = 55 * time.Second

func loadSales(seconds int) step {
	return step{Request: lockengine.Fact(sales), Who: lockengine.Who{Step: "load-sales", Transformation: "fact_sales"}, SQL: fillSales(seconds)}
}

func loadCustomers(source string, seconds int, person string) step {
	return step{
		Request: lockengine.Dimension(customers, source), SQL: fillCustomers(source, seconds),
		Who: lockengine.Who{Step: "load-customers", Transformation: "dim_customer", Person: person},
	}
}

var jobs = []job{
	// Two quick runs set the step's median, so that the third is Long-held.
	{"sales-nightly", 0, 5 * time.Second, []step{loadSales(2), loadSales(2), loadSales(85)}},
	{"revenue-report", 20 * time.Second, 30 * time.Second, []step{
		{Request: lockengine.Read(sales), Who: lockengine.Who{Step: "read-sales"}, SQL: study(4)},
	}},
	{"crm-hourly", 0, 5 * time.Second, []step{loadCustomers("CRM", 28, "")}},
	{"crm-backfill", 6 * time.Second, 5 * time.Second, []step{loadCustomers("CRM", 18, analyst)}},
	{"erp-hourly", 2 * time.Second, 8 * time.Second, []step{loadCustomers("ERP", 24, "")}},
	{"crm-history", 4 * time.Second, 15 * time.Second, []step{
		{Request: lockengine.History(customers, "CRM", ""), Who: lockengine.Who{Step: "snapshot"}, SQL: study(45)},
	}},
	{"margins-test", 8 * time.Second, 25 * time.Second, []step{
		{Request: lockengine.Test("margins"), Who: lockengine.Who{Step: "test", Person: analyst}, SQL: study(45)},
	}},
	{"stock-recount", 3 * time.Second, holdBack + 15*time.Second, []step{{
		Request: lockengine.Fact(stock), Who: lockengine.Who{Step: "correct-counts"}, SQL: fillStock(4),
		Mutation: "ALTER TABLE " + stock + " UPDATE on_hand = 0 WHERE on_hand < 0",
	}}},
	{"orders-catch-up", 10 * time.Second, 40 * time.Second, []step{
		{Request: lockengine.LakeSync(orders), Who: lockengine.Who{Step: "sync"}, SQL: fillOrders(6)},
	}},
}

func (s *sample) worker() worker.Worker {
	w := worker.New(s.temporal, taskQueue, worker.Options{
		Plugins: []worker.Plugin{&plugin.Plugin{Locks: s.ops.Holder}}, DeadlockDetectionTimeout: 5 * time.Second,
	})
	for _, j := range jobs {
		w.RegisterWorkflowWithOptions(runSteps, workflow.RegisterOptions{Name: j.name})
	}
	w.RegisterActivityWithOptions(s.runStep, activity.RegisterOptions{Name: stepActivity})
	return w
}

// runJob joins the job's run if one is left from before a restart.
func (s *sample) runJob(ctx context.Context, j job) error {
	run, err := s.temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: j.name, TaskQueue: taskQueue}, j.name, j.steps)
	if err != nil {
		return err
	}
	return run.Get(ctx, nil)
}

func runSteps(ctx workflow.Context, all []step) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: time.Hour, HeartbeatTimeout: 30 * time.Second, RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: 3},
	})
	for _, st := range all {
		if err := workflow.ExecuteActivity(ctx, stepActivity, st).Get(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

func (s *sample) runStep(ctx context.Context, st step) error {
	db, stopped := s.ops.Holder.ClickHouse(), false
	err := plugin.Hold(ctx, holder.Request{Request: st.Request, Who: st.Who}, func(ctx context.Context, h *holder.Holding) error {
		if err := h.Conn.Exec(ctx, st.SQL); err != nil || st.Mutation == "" {
			return err
		}
		stopped = true
		if err := db.Exec(ctx, "SYSTEM STOP MERGES "+stock); err != nil {
			return err
		}
		return h.Conn.Exec(ctx, st.Mutation)
	})
	if stopped {
		select {
		case s.resume <- struct{}{}:
		default: // One is already due.
		}
	}
	if errors.Is(context.Cause(ctx), worker.ErrWorkerShutdown) && err != nil {
		// Temporal would log a stack trace for each step at Ctrl-C.
		return temporal.NewApplicationErrorWithOptions("the sample was stopped", "stopped", temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
	}
	return err
}

// resumeMerges lets a held-back mutation run, after holdBack or when the sample stops.
func (s *sample) resumeMerges(ctx context.Context) error {
	select {
	case <-s.resume:
		task.Sleep(ctx, holdBack)
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	return s.ops.Holder.ClickHouse().Exec(ctx, "SYSTEM START MERGES "+stock)
}

// dieHolding takes a lock as a process that never reports again. It turns Stale,
// and ends by Release now or by the takeover.
func (s *sample) dieHolding(ctx context.Context) error {
	m, id := s.ops.Holder, uuid.NewString()
	_, err := m.Request(ctx, holder.Request{
		ID: id, JobID: id, Request: lockengine.LakeSync(orders), Who: lockengine.Who{Job: "orders-sync", Step: "sync"},
		Remote: &holder.Remote{Process: lease.Process{Name: "etl-2:4117", Role: "run", Version: buildinfo.Version()}},
	})
	if err == nil {
		_, err = m.Await(ctx, id, nil)
	}
	if err == nil {
		_, err = m.AwaitEnd(ctx, id)
	}
	if ctx.Err() != nil {
		// Left behind, it would hold up the next start.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_, err = m.Release(ctx, id, lease.Cancelled, "")
	}
	return err
}

// changeSales queues a change behind the slow load, where it becomes a Long wait.
func (s *sample) changeSales(ctx context.Context) error {
	ch, err := s.ops.Changes.Submit(ctx, s.analyst, schemachange.Submission{
		SQL: "ALTER TABLE " + sales + " ADD COLUMN IF NOT EXISTS channel LowCardinality(String)", Options: schemachange.Options{Queue: true},
	})
	if err == nil {
		_, err = s.ops.Changes.Wait(ctx, s.analyst, ch.ID)
	}
	return err
}
