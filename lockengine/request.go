package lockengine

import (
	"slices"
	"strings"
	"time"
)

// Kind is a kind of work on a table. It decides the locks.
type Kind string

// The kinds. Each has a constructor of the same name that says what it locks.
const (
	KindDimension    Kind = "dimension"
	KindPeriodicFact Kind = "periodic-fact"
	KindFact         Kind = "fact"
	KindLakeSync     Kind = "lake-sync"
	KindWriteback    Kind = "writeback"
	KindHistory      Kind = "history"
	KindTest         Kind = "test"
	KindSchemaChange Kind = "schema-change"
	KindMetadata     Kind = "metadata"
	KindOptimize     Kind = "optimize"
	KindRead         Kind = "read"
	KindAppend       Kind = "append"
	KindRebuild      Kind = "rebuild"
	// KindWrite is KindFact, or KindDimension with a source.
	KindWrite Kind = "write"
)

// Kinds returns every kind.
func Kinds() []Kind {
	return []Kind{
		KindDimension, KindPeriodicFact, KindFact, KindLakeSync, KindWriteback, KindHistory,
		KindTest, KindSchemaChange, KindMetadata, KindOptimize, KindRead, KindAppend, KindRebuild, KindWrite,
	}
}

// ParseKind returns the kind of that name.
func ParseKind(name string) (Kind, error) {
	var names []string
	for _, k := range Kinds() {
		if string(k) == name {
			return k, nil
		}
		names = append(names, string(k))
	}
	return "", Errorf(Invalid, "unknown kind %.60q; the kinds are %s", name, strings.Join(names, ", "))
}

// Lock is one kind of work on one table.
type Lock struct {
	Kind  Kind   `json:"kind"`
	Table string `json:"table,omitempty"`
	// Source is required by dimension, periodic-fact and history, and narrows a
	// read. Other kinds lock the same with or without it.
	Source string `json:"source,omitempty"`
	// Transformation is required by test.
	Transformation string `json:"transformation,omitempty"`
	// HistoryTable is the physical table that a history run writes, if it has one.
	HistoryTable string `json:"history_table,omitempty"`
}

// Request is everything that one piece of work locks. It gets all of it or none.
type Request struct {
	Locks []Lock `json:"locks"`
	// Wait is how long to wait before failing with [Busy]. Zero means no limit.
	//
	// Deprecated: Use [Request.Within]. A computed wait that comes to zero
	// tries once there, and waits for ever here.
	Wait time.Duration `json:"wait,omitempty"`
	// NoWait fails with [Busy] instead of waiting at all.
	NoWait bool `json:"no_wait,omitempty"`
	// NoViews locks only the tables named, not the ones that their materialized
	// views and Distributed engines write to.
	NoViews bool `json:"no_views,omitempty"`
	// NoRerun fails a retried step with [Interrupted] if an earlier attempt held
	// the lock. Use it for work that doubles rows when it runs twice.
	NoRerun bool `json:"no_rerun,omitempty"`
	// BesideAppends lets appends go on while it holds whole tables. It is for work that only
	// mutates the rows already there.
	BesideAppends bool `json:"beside_appends,omitempty"`
	// BesideReads lets reads go on while it holds whole tables. It is for work that readers cannot see half done.
	BesideReads bool `json:"beside_reads,omitempty"`
	// Step names the work for operators. It defaults to the activity or workflow type.
	Step string `json:"step,omitempty"`
}

// Dimension locks one source's rows of a table. Other sources load beside it.
func Dimension(table, source string) Request {
	return Request{Locks: []Lock{{Kind: KindDimension, Table: table, Source: source}}}
}

// PeriodicFact locks as [Dimension] does.
func PeriodicFact(table, source string) Request {
	return Request{Locks: []Lock{{Kind: KindPeriodicFact, Table: table, Source: source}}}
}

// Fact locks whole tables for a load.
func Fact(tables ...string) Request { return each(KindFact, tables) }

// LakeSync locks whole tables for a sync.
func LakeSync(tables ...string) Request { return each(KindLakeSync, tables) }

// Writeback locks whole tables for a writeback.
func Writeback(tables ...string) Request { return each(KindWriteback, tables) }

// History locks one source's history of a table, and runs beside that source's
// load. It also shares historyTable, unless that is empty.
func History(table, source, historyTable string) Request {
	return Request{Locks: []Lock{{Kind: KindHistory, Table: table, Source: source, HistoryTable: historyTable}}}
}

// Test locks a transformation's scratch tables and nothing on its target. A
// second test of it fails at once with [TestRunning].
func Test(transformation string) Request {
	return Request{Locks: []Lock{{Kind: KindTest, Transformation: transformation}}}
}

// SchemaChange locks whole tables, and also waits for mutations that no holder started.
func SchemaChange(tables ...string) Request { return each(KindSchemaChange, tables) }

// Metadata shares tables, to edit comments or tags. Only whole-table work keeps it waiting.
func Metadata(tables ...string) Request { return each(KindMetadata, tables) }

// Optimize shares tables for an OPTIMIZE.
func Optimize(tables ...string) Request { return each(KindOptimize, tables) }

// Read shares tables with all their sources, so it never sees a load half done.
func Read(tables ...string) Request { return each(KindRead, tables) }

// Append is for work that only adds rows. It waits for whoever is working on a whole
// table, but not for those who queue for it, nor for readers or the loads of one source.
func Append(tables ...string) Request { return each(KindAppend, tables) }

// Rebuild is for work that copies tables. It keeps out all but reads and appends.
func Rebuild(tables ...string) Request { return each(KindRebuild, tables) }

// ReadSource shares one source's rows and history. Other sources load beside it.
func ReadSource(table, source string) Request {
	return Request{Locks: []Lock{{Kind: KindRead, Table: table, Source: source}}}
}

func each(kind Kind, tables []string) Request {
	var r Request
	for _, table := range tables {
		r.Locks = append(r.Locks, Lock{Kind: kind, Table: table})
	}
	return r
}

// And adds the other requests' locks. An option set only on one of them applies
// to the whole, except NoViews: that takes locks away, so it is kept only if
// every request that has locks sets it.
func (r Request) And(others ...Request) Request {
	for _, o := range others {
		if len(o.Locks) > 0 {
			r.NoViews = o.NoViews && (r.NoViews || len(r.Locks) == 0)
		}
		r.BesideAppends = (r.BesideAppends || len(r.Locks) == 0) && (o.BesideAppends || len(o.Locks) == 0)
		r.BesideReads = (r.BesideReads || len(r.Locks) == 0) && (o.BesideReads || len(o.Locks) == 0)
		r.Locks = slices.Concat(r.Locks, o.Locks)
		r.NoWait = r.NoWait || o.NoWait
		r.NoRerun = r.NoRerun || o.NoRerun
		if r.Wait == 0 {
			r.Wait = o.Wait
		}
		if r.Step == "" {
			r.Step = o.Step
		}
	}
	return r
}

// Within waits at most d. With zero it tries once. Without it, a request waits for ever.
func (r Request) Within(d time.Duration) Request {
	r.Wait, r.NoWait = d, d == 0
	return r
}

// TryOnce sets NoWait.
func (r Request) TryOnce() Request { return r.Within(0) }

// WithoutViews sets NoViews for all of r's locks. Call it after [Request.And].
func (r Request) WithoutViews() Request {
	r.NoViews = true
	return r
}

// WithoutRerun sets NoRerun.
func (r Request) WithoutRerun() Request {
	r.NoRerun = true
	return r
}

// Named sets Step.
func (r Request) Named(step string) Request {
	r.Step = step
	return r
}

// Validate returns an [Invalid] error if the request is malformed or past a limit.
func (r Request) Validate() error {
	_, err := r.Resources("default")
	return err
}
