package main

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"

	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/lockengine"
)

// contender takes one round's samples.
type contender struct {
	name  string
	round func(context.Context) (samples, error)
}

// interleave lets the contenders take turns, so that they share the machine's
// moods, and returns each one's median.
func (b *bench) interleave(ctx context.Context, contenders ...contender) ([]float64, error) {
	all := make([]samples, len(contenders))
	for range b.rounds {
		for i, c := range contenders {
			s, err := c.round(ctx)
			if err != nil {
				return nil, err
			}
			all[i] = append(all[i], s...)
		}
	}
	medians := make([]float64, len(contenders))
	for i, c := range contenders {
		medians[i] = b.latency(c.name, all[i])
	}
	return medians, nil
}

// timed repeats f, and leaves out the first time, which starts workflows and connections.
func (b *bench) timed(f func() error) (samples, error) {
	var s samples
	for range b.cycles + 1 {
		began := time.Now()
		if err := f(); err != nil {
			return nil, err
		}
		s = append(s, time.Since(began))
	}
	return s[1:], nil
}

func (b *bench) hold(ctx context.Context, j job) error {
	return b.locks.Hold(ctx, holder.Request{Request: j.request()}, nil, func(ctx context.Context, h *holder.Holding) error {
		return b.jobs.work(ctx, h.Conn, j.Lock)
	})
}

func (b *bench) cyclesOn(ctx context.Context, table string) (samples, error) {
	defer b.jobs.take(table)
	return b.timed(func() error { return b.hold(ctx, job{Lock: table}) })
}

// apart times cycles that cannot share a signal with the one before, as those of cyclesOn do.
func (b *bench) apart(ctx context.Context, table string) (s samples, err error) {
	defer b.jobs.take(table)
	for i := 0; i <= b.cycles/5 && err == nil; i++ {
		if err = b.settled(ctx, 0); err == nil {
			began := time.Now()
			err = b.hold(ctx, job{Lock: table})
			s = append(s, time.Since(began))
		}
	}
	return s, cmp.Or(err, b.settled(ctx, 0))
}

// table creates a table, so that ClickHouse has something to look at.
func (b *bench) table(ctx context.Context) (string, error) {
	name := b.name()
	return name, b.plain.Exec(ctx, "CREATE TABLE "+name+" (k UInt64, v UInt64) ENGINE = MergeTree ORDER BY k AS SELECT 1, 1")
}

func (b *bench) uncontended(ctx context.Context) error {
	table, err := b.table(ctx)
	if err != nil {
		return err
	}
	p50, err := b.interleave(ctx,
		contender{"acquire, work, release: tablelock", func(ctx context.Context) (samples, error) { return b.cyclesOn(ctx, table) }},
		contender{"acquire, work, release: baseline", func(ctx context.Context) (samples, error) {
			j := job{Lock: b.name(), Loads: b.cycles + 1, Baseline: true, Inline: true}
			err := b.runJobs(ctx, j)
			return between(b.jobs.take(j.Lock)), err
		}},
		contender{"acquire, work, release: advisory lock", func(ctx context.Context) (samples, error) {
			return b.timed(func() error {
				return pgx.BeginFunc(ctx, b.locks.DB.Pool(), func(tx pgx.Tx) error {
					if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock(1)"); err != nil {
						return err
					}
					return b.plain.Exec(ctx, "SELECT 1")
				})
			})
		}},
		contender{"acquire, work, release: tablelock, after a pause", func(ctx context.Context) (samples, error) { return b.apart(ctx, table) }})
	if err == nil {
		b.atMost("uncontended acquire and release / baseline", p50[0]/p50[1], 0.8)
	}
	return err
}

// gap is the time from the end of one holder's statement to the end of the next
// one's, less the statement itself. So it includes getting the next session ready.
func (b *bench) gap(ctx context.Context) error {
	table, err := b.table(ctx)
	if err != nil {
		return err
	}
	statement, err := b.timed(func() error { return b.plain.Exec(ctx, "SELECT 1") })
	if err != nil {
		return err
	}
	own := time.Duration(b.latency("the work alone", statement) * float64(time.Millisecond))
	ours, theirs := cpuUse{Name: "gap: tablelock"}, cpuUse{Name: "gap: baseline"}
	gaps := func(ctx context.Context, j job, use *cpuUse) (samples, error) {
		s, err := b.queueAndRun(ctx, j, use)
		for i := range s {
			s[i] -= own
		}
		return s, err
	}
	p50, err := b.interleave(ctx,
		contender{"gap: tablelock", func(ctx context.Context) (samples, error) { return gaps(ctx, job{Lock: table, Loads: 1}, &ours) }},
		contender{"gap: baseline", func(ctx context.Context) (samples, error) {
			return gaps(ctx, job{Lock: b.name(), Loads: 1, Baseline: true}, &theirs)
		}},
		contender{"floor", b.floor},
		contender{"one fence", b.fence},
		contender{"one quiet check", func(ctx context.Context) (samples, error) {
			return b.timed(func() error {
				_, err := b.locks.Warehouse.Check(ctx, []lockengine.Table{{Database: b.locks.ClickHouse().Database(), Name: table}})
				return err
			})
		}})
	if err == nil {
		b.cpu(ours)
		b.cpu(theirs)
		b.atMost("gap between holders / baseline", p50[0]/p50[1], 0.65)
		b.atMost("gap between holders / (floor + fence + quiet check)", p50[0]/(p50[2]+p50[3]+p50[4]), 2)
	}
	return err
}

// queueAndRun lines up a holder and its waiters, and only then lets them work.
func (b *bench) queueAndRun(ctx context.Context, j job, use *cpuUse) (samples, error) {
	open := b.jobs.gate(j.Lock)
	defer open()
	wait, err := b.startJobs(ctx, slices.Repeat([]job{j}, b.waiters+1)...)
	if err != nil {
		return nil, err
	}
	if err := until(ctx, func() (bool, error) {
		if j.Baseline {
			signals, _ := b.countEvents(ctx, j.Lock, enums.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED) // It may not have started.
			return signals > b.waiters, nil
		}
		n, err := b.count(ctx, "SELECT count(*) FROM tablelock.entries")
		return n > b.waiters, err
	}); err != nil {
		return nil, err
	}
	err = b.spend(use, b.waiters+1, func() error {
		open()
		return wait()
	})
	return between(b.jobs.take(j.Lock)), err
}

func (b *bench) floor(ctx context.Context) (samples, error) {
	listener, err := pgx.Connect(ctx, b.stack.DatabaseURL)
	if err != nil {
		return nil, err
	}
	defer listener.Close(ctx)
	if _, err := listener.Exec(ctx, "LISTEN "+floorChannel); err != nil {
		return nil, err
	}
	id := b.name()
	return b.timed(func() error {
		_, err := b.temporal.SignalWithStartWorkflow(ctx, id, "ask", nil, client.StartWorkflowOptions{TaskQueue: rivalQueue}, Floor)
		if err == nil {
			_, err = listener.WaitForNotification(ctx)
		}
		return err
	})
}

// fence times opening and closing one session.
func (b *bench) fence(ctx context.Context) (samples, error) {
	login, err := b.locks.Warehouse.Login(ctx)
	if err != nil {
		return nil, err
	}
	return b.timed(func() error {
		s, err := session.Open(ctx, b.locks.ClickHouse(), login, uuid.NewString())
		return cmp.Or(err, session.Close(ctx, b.locks.ClickHouse(), s))
	})
}

func (b *bench) sources(ctx context.Context) error {
	table, err := b.table(ctx)
	if err != nil {
		return err
	}
	each := func(j job) []job {
		jobs := slices.Repeat([]job{j}, b.scale.sources)
		for i := range jobs {
			jobs[i].Source = strconv.Itoa(i)
		}
		return jobs
	}
	contenders := []struct {
		name string
		run  func() (lock string, err error)
	}{
		{"baseline", func() (string, error) {
			lock := b.name()
			return lock, b.runJobs(ctx, each(job{Lock: lock, Loads: 1, Baseline: true})...)
		}},
		{"tablelock, workflow steps", func() (string, error) { return table, b.runJobs(ctx, each(job{Lock: table, Loads: 4})...) }},
		{"tablelock, direct callers", func() (string, error) {
			var callers errgroup.Group
			for _, j := range each(job{Lock: table}) {
				callers.Go(func() (err error) {
					for i := 0; i < 12 && err == nil; i++ {
						err = b.hold(ctx, j)
					}
					return err
				})
			}
			return table, callers.Wait()
		}},
	}
	grants, took := make([]int, len(contenders)), make([]time.Duration, len(contenders))
	for range b.rounds {
		for i, c := range contenders {
			began := time.Now()
			lock, err := c.run()
			if err != nil {
				return err
			}
			grants[i], took[i] = grants[i]+len(b.jobs.take(lock)), took[i]+time.Since(began)
		}
	}
	var rates []float64
	for i, c := range contenders {
		rates = append(rates, b.rate("grants, different sources: "+c.name, grants[i], took[i]))
	}
	b.atLeast("different sources, direct callers / baseline", rates[2]/rates[0], 10)
	b.atLeast("different sources, workflow steps / baseline", rates[1]/rates[0], 2)
	return nil
}
