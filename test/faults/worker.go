package faults

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	sdk "go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/activities"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/worker"
	"github.com/tablelock/tablelock/workflows"
)

const (
	taskQueue   = "loads"
	jobWorkflow = "Job"
	holdStep    = "HoldAndVisit"
	visitStep   = "Visit"
)

// loader is a worker process. It reaches tablelock as a user's program would.
type loader struct {
	name   string
	plugin *worker.Plugin
	// plain is the controls' connection, which tablelock knows nothing of.
	plain  driver.Conn
	lastID atomic.Uint64

	mu    sync.Mutex
	gates map[string]chan struct{}
}

// orders delivers the lines of stdin, and ends the process when the harness has gone.
var orders = sync.OnceValue(func() <-chan order {
	received := make(chan order, 1000)
	go func() {
		for lines := json.NewDecoder(os.Stdin); ; {
			var o order
			if lines.Decode(&o) != nil {
				os.Exit(0)
			}
			received <- o
		}
	}()
	return received
})

func (r role) work(ctx context.Context) error {
	received := orders()
	l := &loader{name: r.Name, gates: make(map[string]chan struct{})}
	l.lastID.Store(r.FirstID)
	logger, err := zap.NewDevelopment(zap.IncreaseLevel(zap.InfoLevel), zap.AddStacktrace(zap.PanicLevel))
	if err != nil {
		return err
	}
	if l.plugin, err = worker.NewPlugin(ctx, worker.Config{Name: r.Name, Logger: logger}); err != nil {
		return err
	}
	defer l.plugin.Close()
	if l.plain, err = connect(os.Getenv("CLICKHOUSE_URL")); err != nil {
		return err
	}
	defer l.plain.Close()
	c, err := client.DialContext(ctx, client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS"), Namespace: os.Getenv("TEMPORAL_NAMESPACE"), Logger: devstack.QuietLogger()})
	if err != nil {
		return err
	}
	defer c.Close()
	w := sdk.New(c, taskQueue, sdk.Options{Plugins: []sdk.Plugin{l.plugin}, StickyScheduleToStartTimeout: time.Second})
	w.RegisterWorkflowWithOptions(runJob, workflow.RegisterOptions{Name: jobWorkflow})
	w.RegisterActivityWithOptions(l.holdInActivity, activity.RegisterOptions{Name: holdStep})
	w.RegisterActivityWithOptions(l.visitInWorkflow, activity.RegisterOptions{Name: visitStep})
	if err := w.Start(); err != nil {
		return err
	}
	defer w.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case o := <-received:
			if o.Run != nil {
				go l.holdDirectly(ctx, *o.Run)
			} else {
				close(l.gate(o.Open))
			}
		}
	}
}

func runJob(ctx workflow.Context, j job) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: time.Hour, HeartbeatTimeout: 3 * timing.TakeoverAfter,
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: 100 * time.Millisecond, MaximumInterval: time.Second},
	})
	if j.Form == inActivity {
		return workflow.ExecuteActivity(ctx, holdStep, j).Get(ctx, nil)
	}
	return workflows.Hold(ctx, j.request(), func(ctx workflow.Context) error {
		for _, p := range j.Parts {
			if err := workflow.ExecuteActivity(ctx, visitStep, j.with(p)).Get(ctx, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *loader) visitInWorkflow(ctx context.Context, j job) error {
	lease, err := activities.LeaseFrom(ctx)
	if err != nil {
		return err
	}
	return l.visit(ctx, grantOf(lease, j, j.Parts[0]), j, j.Parts[0])
}

func (l *loader) holdInActivity(ctx context.Context, j job) error {
	return l.hold(ctx, activities.Hold, j)
}

func (l *loader) holdDirectly(ctx context.Context, j job) {
	hold := func(ctx context.Context, r lockengine.Request, work func(context.Context, *activities.Lease) error) error {
		return l.plugin.Hold(ctx, j.ID, r, work)
	}
	for ctx.Err() == nil {
		if err := l.hold(ctx, hold, j); err == nil || errors.Is(err, lockengine.Deadlock) {
			l.tell(news{Ended: j.ID, Code: lockengine.CodeOf(err)})
			return
		}
		task.Sleep(ctx, retryPause)
	}
}

type holdFunc func(context.Context, lockengine.Request, func(context.Context, *activities.Lease) error) error

func (l *loader) hold(ctx context.Context, hold holdFunc, j job) error {
	outer, inner := j, j.with()
	if j.Nested {
		outer, inner = j.with(j.Parts[0]), j.with(j.Parts[1:]...)
	}
	return hold(ctx, outer.request(), func(ctx context.Context, lease *activities.Lease) error {
		for _, p := range outer.Parts {
			if err := l.visit(ctx, grantOf(lease, j, p), j, p); err != nil {
				return err
			}
		}
		if len(inner.Parts) == 0 {
			return nil
		}
		return l.hold(ctx, hold, inner)
	})
}

// grant is what a visit needs of its lease.
type grant struct {
	lease string
	token uint64
	conn  driver.Conn
}

func grantOf(lease *activities.Lease, j job, p part) grant {
	return grant{lease: lease.ID(), token: lease.Token(j.Mode.lockedTable(p)), conn: lease.ClickHouse()}
}

// visit reads, pauses and writes. Its statements ignore the end of ctx, as careless code would.
func (l *loader) visit(ctx context.Context, g grant, j job, p part) (err error) {
	v := visit{
		ID: l.lastID.Add(1), Job: j.ID, Form: j.Form, Worker: l.name, Lease: g.lease, Token: g.token, Part: p, Began: now(),
	}
	defer func() {
		if err != nil {
			v.Error = err.Error()
		}
		l.tell(news{Visit: &v})
	}()
	careless, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	conn := g.conn
	if j.Mode == NoFence || j.Mode == Mutex {
		conn = l.plain
	}
	statement := func() context.Context {
		if j.Mode == NoFence {
			return clickhouse.Context(careless, clickhouse.WithQueryID("tablelock-"+g.lease+"-"+rand.Text()))
		}
		return careless
	}

	members, err := p.Set.members(statement(), conn)
	if err != nil {
		return err
	}
	v.Read, v.Saw = now(), newest(members)
	l.tell(news{Visit: &v})
	time.Sleep(p.Pause)
	if err := l.pass(ctx, j, p); err != nil {
		return err
	}

	v.Sent = now()
	l.tell(news{Visit: &v})
	if p.Abandon > 0 {
		time.AfterFunc(p.Abandon, hangUp)
	}
	if p.ReadOnly {
		members, err = p.Set.members(statement(), conn)
		v.SawAgain = newest(members)
	} else {
		err = p.Set.write(statement(), conn, v, members)
	}
	if err == nil {
		v.Answered = now()
	} else if careless.Err() != nil {
		return nil
	}
	return err
}

// pass waits at a gated part's gate. Only Temporal's steps can be called off there.
func (l *loader) pass(ctx context.Context, j job, p part) error {
	if !p.Gated {
		return nil
	}
	if j.Form == direct {
		ctx = context.WithoutCancel(ctx)
	}
	select {
	case <-l.gate(j.ID):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *loader) gate(job string) chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.gates[job] == nil {
		l.gates[job] = make(chan struct{})
	}
	return l.gates[job]
}

// tell returns once the line is in the pipe, where it outlives this process.
func (l *loader) tell(n news) {
	l.mu.Lock()
	err := json.NewEncoder(os.Stdout).Encode(n)
	l.mu.Unlock()
	if err != nil {
		os.Exit(0)
	}
}
