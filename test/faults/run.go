package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/task"
)

// Plan describes a run. It goes on until it has had its grants, its faults, and
// each kind of fault once.
type Plan struct {
	Scenario       string
	Mode           Mode
	Seed           uint64
	Grants, Faults int
	// Limit, if not zero, ends the run sooner. What was done by then is still judged.
	Limit time.Duration
	// Dir receives the processes' logs and the history.
	Dir string
	// Progress receives a line for each fault.
	Progress io.Writer
}

// Report is the result of a run.
type Report struct {
	Verdict
	Plan Plan
	Took time.Duration
	// Grants counts those under which a worker or a rebuild began its work.
	Grants int
	// Faults counts by kind, Jobs by form and result, and Leases by outcome.
	Faults, Jobs, Leases map[string]int
}

// FaultCount is the number of faults of all kinds.
func (r *Report) FaultCount() (n int) {
	for _, count := range r.Faults {
		n += count
	}
	return n
}

type run struct {
	*rig
	scenario
	began time.Time
	// enough tells the lanes to start no more jobs.
	enough atomic.Bool
	ledger ledger

	mu     sync.Mutex
	report Report
}

// Replicated reports whether a scenario needs two replicas.
func Replicated(scenario string) bool { return scenarios[scenario].replicated }

// Run carries out a plan. Harm is in the report. The error says that the run
// stalled, left a lock behind, or lost a process that it had not killed.
func Run(ctx context.Context, s Services, plan Plan) (*Report, error) {
	chosen, known := scenarios[plan.Scenario]
	switch {
	case !known:
		return nil, fmt.Errorf("unknown scenario %q; it is one of %v", plan.Scenario, slices.Sorted(maps.Keys(scenarios)))
	case chosen.replicated != (len(s.ClickHouseURLs) > 1):
		return nil, fmt.Errorf("the scenario %s does not fit the %d ClickHouse nodes given", plan.Scenario, len(s.ClickHouseURLs))
	case plan.Mode.Removes() == "":
		return nil, fmt.Errorf("unknown mode %q; it is one of %v", plan.Mode, []Mode{Guarded, NoFence, NoQuiet, Mutex, NoProxy})
	case plan.Mode != Guarded && chosen.streams != (plan.Mode == NoProxy):
		return nil, fmt.Errorf("the mode %s is no control for the scenario %s", plan.Mode, plan.Scenario)
	case plan.Grants < 1 || plan.Faults < 1:
		return nil, errors.New("a run needs at least one grant and one fault")
	}
	workers := 3
	if chosen.streams {
		workers = 0
	}
	rig, err := startRig(ctx, s, plan.Dir, 2, workers)
	if err != nil {
		return nil, err
	}
	defer rig.close()
	r := &run{rig: rig, scenario: chosen, began: time.Now(), report: Report{
		Plan: plan, Faults: make(map[string]int), Jobs: make(map[string]int), Leases: make(map[string]int),
	}}
	if err := r.prepare(); err != nil {
		return nil, err
	}
	if err := errors.Join(r.play(), r.saveHistory()); err != nil {
		return nil, err
	}
	r.report.Took, r.report.Grants = time.Since(r.began), r.journal.granted()
	if r.report.Verdict, err = r.verdict(); err != nil {
		return nil, err
	}
	return &r.report, r.countLeases()
}

func (r *run) prepare() error {
	if !r.streams {
		return r.create(r.sets...)
	}
	r.ledger.rows = make(map[uint64]sentRow)
	return errors.Join(r.createStreamTable(), r.addProxy(), r.addProxy())
}

func (r *run) verdict() (Verdict, error) {
	if !r.streams {
		return r.judge(r.sets...)
	}
	stored, err := r.storedRows()
	return r.ledger.judge(stored), err
}

func (r *run) dice(stream int) dice {
	return dice{rand.New(rand.NewPCG(r.report.Plan.Seed, uint64(stream)))}
}

func (r *run) play() error {
	var busy atomic.Int32
	var lanes []func(dice) error
	for i := range r.lanes {
		lanes = append(lanes, func(d dice) error { r.lane(i, d); return nil })
	}
	if r.streams {
		lanes = r.clients()
	}
	for i, lane := range lanes {
		busy.Add(1)
		go func() {
			defer busy.Add(-1)
			if err := lane(r.dice(i)); err != nil {
				r.fail(err)
			}
		}()
	}
	var tracks sync.WaitGroup
	for i, t := range r.tracks {
		tracks.Go(func() {
			if err := r.deal(t, r.dice(len(lanes)+i)); err != nil {
				r.fail(err)
			}
		})
	}
	tracks.Wait()
	r.enough.Store(true)
	if err := cmp.Or(context.Cause(r.ctx), r.await("every job to end", func() bool { return busy.Load() == 0 })); err != nil {
		return err
	}
	return r.settle()
}

func (r *run) lane(n int, d dice) {
	for i := 1; !r.enough.Load(); i++ {
		j := r.job(d, fmt.Sprintf("job-%d-%d", n, i), r.report.Plan.Mode)
		select {
		case <-r.ctx.Done():
			return
		case code := <-r.submit(j, pick(d, r.workers)):
			r.count(r.report.Jobs, fmt.Sprintf("%s, %s", j.Form, cmp.Or(code, "done")))
			if code == workerEnded {
				task.Sleep(r.ctx, retryPause)
			}
		}
	}
}

func (r *run) count(in map[string]int, what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	in[what]++
}

// deal strikes until the plan is met. Work must go on after each fault, with no operator.
func (r *run) deal(t track, d dice) error {
	plan := r.report.Plan
	gap := 1
	if t.share > 0 {
		gap = int(float64(plan.Grants) / float64(plan.Faults) / t.share)
	}
	var deck []fault
	for dealt, due, last := 0, max(gap, 1), "the start"; ; dealt++ {
		for granted := r.journal.granted(); granted < due; granted = r.journal.granted() {
			if err := r.await("a grant after "+last, func() bool { return r.journal.granted() > granted }); err != nil {
				return err
			}
		}
		if plan.Limit > 0 && time.Since(r.began) > plan.Limit || dealt >= len(t.faults) && r.met() {
			return nil
		}
		if len(deck) == 0 {
			deck = slices.Clone(t.faults)
			d.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		f, struck, granted := deck[0], time.Now(), r.journal.granted()
		deck, last = deck[1:], fmt.Sprintf("the fault %q", f.name)
		r.announce(f, granted)
		if err := f.strike(r.rig, d); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		due = max(granted+gap, r.journal.granted()+1)
		task.Sleep(r.ctx, t.every-time.Since(struck))
	}
}

func (r *run) met() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.journal.granted() >= r.report.Plan.Grants && r.report.FaultCount() >= r.report.Plan.Faults
}

func (r *run) announce(f fault, granted int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report.Faults[f.name]++
	fmt.Fprintf(r.report.Plan.Progress, "%s  %5d grants  fault %d: %s\n", time.Now().Format("15:04:05.000"), granted, r.report.FaultCount(), f.name)
}

func (r *run) saveHistory() error {
	text, err := json.MarshalIndent(r.journal.history(), "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(r.dir, "history.json"), text, 0o600)
}

func (r *run) countLeases() error {
	rows, _ := r.postgres.Query(r.ctx, `SELECT outcome, count(*) FROM tablelock.leases GROUP BY 1`) // ForEachRow reports the error.
	var outcome string
	var n int
	_, err := pgx.ForEachRow(rows, []any{&outcome, &n}, func() error {
		r.report.Leases[outcome] = n
		return nil
	})
	return err
}

// Print writes the figures, and the first few cases of each harm.
func (r *Report) Print(w io.Writer) error {
	fmt.Fprintf(w, "Scenario %s, seed %d, %s. The mode %s removes %s.\n\n", r.Plan.Scenario, r.Plan.Seed, r.Took.Round(time.Second), r.Plan.Mode, r.Plan.Mode.Removes())
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Grants\t%d\nAcknowledged writes\t%d\nUnacknowledged writes\t%d\n  that landed\t%d\n", r.Grants, r.Acknowledged, r.Unacknowledged, r.Landed)
	section := func(title string, counts map[string]int) {
		fmt.Fprintln(table, title)
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(table, "  %s\t%d\n", name, counts[name])
		}
	}
	section(fmt.Sprintf("Faults\t%d", r.FaultCount()), r.Faults)
	section("Jobs\t", r.Jobs)
	section("Leases, attempts included; none is left behind\t", r.Leases)
	fmt.Fprintln(table, "Harm\t")
	for _, h := range Harms {
		fmt.Fprintf(table, "  %s\t%d\n", h, len(r.Found[h]))
	}
	for _, h := range Harms {
		for _, text := range r.Found[h][:min(len(r.Found[h]), 3)] {
			fmt.Fprintf(table, "%s: %s\n", h, text)
		}
	}
	return table.Flush()
}
