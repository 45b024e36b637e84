package faults

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/tablelock/tablelock/lockengine"
)

// Mode says which protections the workers go without. The product has no switch
// for that, so each control is a way of misusing it.
type Mode string

// The modes. All but Guarded are controls, and must lose updates.
const (
	Guarded Mode = "guarded"
	NoFence Mode = "no-fence"
	NoQuiet Mode = "no-quiet"
	Mutex   Mode = "mutex"
	// NoProxy is the control of the scenarios with streams, and the others are those of the rest.
	NoProxy Mode = "no-proxy"
)

// Removes says what the mode takes out, and how. It is empty for an unknown mode.
func (m Mode) Removes() string {
	return map[Mode]string{
		Guarded: "nothing",
		NoFence: "the fence: workers use a plain connection and tag their statements by hand",
		NoQuiet: "the wait for mutations: workers lock a stand-in for the table that they write",
		Mutex:   "the fence and the whole quiet check: workers lock a stand-in, and use a plain untagged connection",
		NoProxy: "the proxy: the streams go straight to ClickHouse",
	}[m]
}

// form is a way to hold a lock.
type form string

const (
	direct     form = "direct"   // the plugin's Hold
	inActivity form = "activity" // activities.Hold
	inWorkflow form = "workflow" // workflows.Hold, with an activity for each part
	inCommand  form = "run"      // `tablelock run`, with one part
	asChange   form = "change"   // a queued change, which reads and writes a mutated set in one statement
)

// job is one request, and what is done under it. It is tried until it succeeds.
type job struct {
	ID   string
	Form form
	Mode Mode
	// Parts are on different tables.
	Parts []part
	// Nested asks for each part while holding the one before, which can deadlock.
	Nested bool
}

// part is a job's work on one set.
type part struct {
	Set set
	// Whole locks the set's table, and not only its source.
	Whole bool
	// ReadOnly reads twice under a shared lock.
	ReadOnly bool
	// Pause lies between the read and the write.
	Pause time.Duration
	// Gated makes that pause last until the harness opens the job's gate.
	Gated bool
	// Slow is how long ClickHouse takes over the write.
	Slow time.Duration
	// SlowURL holds an insert up inside ClickHouse until that address answers.
	SlowURL string
	// Abandon hangs up on the write after that long, and reports success.
	Abandon time.Duration
}

// lockedTable is the name under which a part's table is locked.
func (m Mode) lockedTable(p part) string {
	if m == NoQuiet || m == Mutex {
		return p.Set.Table + "_stand_in"
	}
	return p.Set.Table
}

func (j job) request() lockengine.Request {
	var all lockengine.Request
	for _, p := range j.Parts {
		switch table := j.Mode.lockedTable(p); {
		case p.ReadOnly && p.Whole:
			all = all.And(lockengine.Read(table))
		case p.ReadOnly:
			all = all.And(lockengine.ReadSource(table, p.Set.Source))
		case p.Whole:
			all = all.And(lockengine.Fact(table))
		default:
			all = all.And(lockengine.Dimension(table, p.Set.Source))
		}
	}
	return all
}

// with returns the same job with other parts.
func (j job) with(parts ...part) job {
	j.Parts = parts
	return j
}

// instant is a reading of the clock that all processes of a machine share. Zero is never.
type instant int64

func now() instant {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return instant(t.Nano())
}

// visit is one try at one part. A worker reports it again after each step, and
// before it sends the write, so a kill can hide no write from the harness.
type visit struct {
	// ID is also the member that the visit adds.
	ID     uint64
	Job    string
	Form   form
	Worker string
	Lease  string
	Token  uint64
	Part   part

	// Began is after the grant. Read is when the first read had been answered.
	Began, Read instant
	// Saw is the newest member at that read, and SawAgain at a reader's second.
	Saw, SawAgain uint64
	// Sent is just before the second statement, and Answered is after its success.
	Sent, Answered instant
	Error          string `json:",omitempty"`
}

func (v visit) wrote() bool        { return !v.Part.ReadOnly && v.Sent != 0 }
func (v visit) acknowledged() bool { return v.wrote() && v.Answered != 0 }

// order is a line on a worker's stdin.
type order struct {
	Run *job `json:",omitempty"`
	// Open names a job whose gate opens.
	Open string `json:",omitempty"`
}

// news is a line on a worker's stdout.
type news struct {
	Visit *visit `json:",omitempty"`
	// Ended names a direct job, and Code says why it failed.
	Ended string          `json:",omitempty"`
	Code  lockengine.Code `json:",omitempty"`
}
