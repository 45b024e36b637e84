package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/testcluster"
)

// Services are where a run takes place. The databases and the namespace must be empty.
type Services struct {
	DatabaseURL                        string
	TemporalAddress, TemporalNamespace string
	// ClickHouseURLs name one node, or the two replicas of Cluster. The processes are spread over them.
	ClickHouseURLs []string
	// NativeAddresses are the hosts and ports of the same nodes' native protocol.
	NativeAddresses []string
	Cluster         testcluster.Cluster
	// Stack runs them. Only a scenario that restarts them needs it.
	Stack *devstack.Stack
}

// timing makes leases last two seconds.
var timing = config.Timing{Heartbeat: 400 * time.Millisecond, StaleAfter: 2 * time.Second, TakeoverAfter: 2 * time.Second}

// patience bounds each wait for progress. It is long because a loaded machine is slow.
const patience = 3 * time.Minute

// rig is the processes of one run, and the harness's own unbroken connections.
type rig struct {
	Services
	// dir holds the processes' logs.
	dir                       string
	servers, workers, proxies []*process
	lives                     atomic.Uint64
	journal                   *journal
	// commands are the processes of `tablelock run` that are alive, by name.
	commands sync.Map
	tables   []string

	// token is an admin's.
	token       string
	postgres    *pgxpool.Pool
	clickHouses []driver.Conn
	temporal    client.Client

	// ctx ends, with the cause, when the run cannot go on.
	ctx  context.Context
	fail context.CancelCauseFunc
}

func startRig(ctx context.Context, s Services, dir string, servers, workers int) (_ *rig, err error) {
	r := &rig{Services: s, dir: dir, journal: newJournal()}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			r.close()
		}
	}()
	if r.postgres, err = pgxpool.New(ctx, s.DatabaseURL); err != nil {
		return nil, err
	}
	for _, address := range s.ClickHouseURLs {
		conn, err := connect(address)
		if err != nil {
			return nil, err
		}
		r.clickHouses = append(r.clickHouses, conn)
	}
	if r.temporal, err = client.NewLazyClient(client.Options{HostPort: s.TemporalAddress, Namespace: s.TemporalNamespace, Logger: devstack.QuietLogger()}); err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "tablelock.yaml")
	text := fmt.Sprintf("timing: {heartbeat: %s, stale_after: %s, takeover_after: %s, change_wait: 100ms, abort_wait: 1s}\n",
		timing.Heartbeat, timing.StaleAfter, timing.TakeoverAfter)
	if len(s.ClickHouseURLs) > 1 {
		text += "clickhouse: {cluster: " + testcluster.Name + "}\n"
	}
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return nil, err
	}
	for i := range servers {
		listen, err := freeAddress()
		if err == nil {
			err = r.add(&r.servers, role{Name: fmt.Sprint("server-", i+1), Config: file, Listen: listen})
		}
		if err != nil {
			return nil, err
		}
	}
	// A worker that started sooner would take the default timing.
	if err := r.awaitRow("a server to share its timing", `SELECT FROM tablelock.settings`); err != nil {
		return nil, err
	}
	for i := range workers {
		if err := r.add(&r.workers, role{Name: fmt.Sprint("worker-", i+1)}); err != nil {
			return nil, err
		}
		r.workers[i].server = r.servers[i%servers]
	}
	db, err := postgres.Open(ctx, s.DatabaseURL)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	r.token, err = auth.New(db).Bootstrap(ctx, "faults@example.com")
	return r, err
}

// freeAddress is on a port that the system never gives to an outgoing connection,
// so that a server finds it free again after a restart.
func freeAddress() (address string, err error) {
	for range 100 {
		var listener net.Listener
		if listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", 10000+rand.IntN(10000))); err == nil {
			return listener.Addr().String(), listener.Close()
		}
	}
	return "", err
}

func (r *rig) add(to *[]*process, as role) (err error) {
	p := &process{rig: r, role: as}
	if p.links, p.env, err = openLinks(r.Services, len(*to)); err != nil {
		return err
	}
	*to = append(*to, p)
	return p.start()
}

func (r *rig) close() {
	r.fail(nil)
	for _, p := range slices.Concat(r.workers, r.proxies, r.servers) {
		p.kill()
		p.links.close()
	}
	if r.temporal != nil {
		r.temporal.Close()
	}
	for _, conn := range r.clickHouses {
		_ = conn.Close() // It has nothing to flush.
	}
	if r.postgres != nil {
		r.postgres.Close()
	}
}

// worker returns nil for any other name.
func (r *rig) worker(name string) *process {
	for _, p := range r.workers {
		if p.role.Name == name {
			return p
		}
	}
	return nil
}

// await polls until done. Its error lists the leases that are live.
func (r *rig) await(what string, done func() bool) error {
	for deadline := time.Now().Add(patience); !done(); {
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %s in vain for %s; the live leases are:\n%s", patience, what, r.liveLeases())
		}
		if !task.Sleep(r.ctx, 50*time.Millisecond) {
			return context.Cause(r.ctx)
		}
	}
	return nil
}

func (r *rig) awaitRow(what, query string, args ...any) error {
	return r.await(what, func() (found bool) {
		return r.postgres.QueryRow(r.ctx, "SELECT EXISTS ("+query+")", args...).Scan(&found) == nil && found
	})
}

func (r *rig) liveLeases() string {
	rows, _ := r.postgres.Query(r.ctx, `SELECT concat_ws(' ', id, job, process->>'name', state, outcome, lines, ancestors, blocked, waits)
		FROM tablelock.leases WHERE state <> 'ended' ORDER BY number`) // CollectRows reports the error.
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err.Error()
	}
	return strings.Join(lines, "\n")
}

// workerEnded is the result of a direct job whose process ended first.
const workerEnded lockengine.Code = "worker_ended"

// submit starts a job, on that worker if it is a direct one. The channel
// receives why it failed, or "". It stays silent if the run ends first.
func (r *rig) submit(j job, on *process) <-chan lockengine.Code {
	result := make(chan lockengine.Code, 1)
	switch j.Form {
	case inCommand:
		go r.runCommand(j, on, result)
		return result
	case asChange:
		go r.runChange(j, on.server, result)
		return result
	case inActivity, inWorkflow:
		go r.runWorkflow(j, result)
		return result
	}
	l := on.life.Load()
	l.send(order{Run: &j})
	go func() {
		select {
		case code := <-r.journal.ending(j.ID):
			result <- code
		case <-l.over:
			result <- workerEnded
		}
	}()
	return result
}

// runWorkflow asks again through any outage. Starting a workflow twice only finds the first.
func (r *rig) runWorkflow(j job, result chan<- lockengine.Code) {
	options := client.StartWorkflowOptions{
		ID: j.ID, TaskQueue: taskQueue, WorkflowTaskTimeout: 2 * timing.TakeoverAfter,
		WorkflowIDReusePolicy: enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
	}
	for again := true; again; again = task.Sleep(r.ctx, retryPause) {
		run, err := r.temporal.ExecuteWorkflow(r.ctx, options, jobWorkflow, j)
		if err == nil {
			err = run.Get(r.ctx, nil)
		}
		if err == nil {
			result <- ""
			return
		}
		if _, ended := errors.AsType[*temporal.WorkflowExecutionError](err); ended {
			result <- cmp.Or(lockengine.CodeOf(err), lockengine.Failed)
			return
		}
	}
}

func (r *rig) create(sets ...set) error {
	for _, s := range sets {
		if err := s.create(r.ctx, r.clickHouses); err != nil {
			return err
		}
		if !slices.Contains(r.tables, s.Table) {
			r.tables = append(r.tables, s.Table)
		}
	}
	return nil
}

// settle waits until no lock is left behind and nothing more can land.
func (r *rig) settle() error {
	if err := r.awaitRow("every lock to be released", `SELECT WHERE NOT EXISTS (SELECT FROM tablelock.leases WHERE state <> 'ended'
		UNION ALL SELECT FROM tablelock.entries UNION ALL SELECT FROM tablelock.outbox)`); err != nil {
		return err
	}
	return r.await("ClickHouse to finish", func() bool {
		return !slices.ContainsFunc(r.clickHouses, func(conn driver.Conn) bool {
			var unfinished uint64
			return conn.QueryRow(r.ctx, `SELECT count() FROM (
				SELECT 1 FROM system.processes WHERE current_database = currentDatabase() AND query_kind IN ('Insert', 'Alter')
				UNION ALL SELECT 1 FROM system.mutations WHERE database = currentDatabase() AND NOT is_done)`).Scan(&unfinished) != nil || unfinished > 0
		})
	})
}

// judge reads the sets as they now stand, and compares them with their history.
func (r *rig) judge(sets ...set) (Verdict, error) {
	final := make(map[set]contents)
	for _, s := range sets {
		c, err := r.agreed(s)
		if err != nil {
			return Verdict{}, err
		}
		final[s] = c
	}
	history := r.journal.history()
	if err := r.excuseAborted(history); err != nil {
		return Verdict{}, err
	}
	return judge(history, final), nil
}
