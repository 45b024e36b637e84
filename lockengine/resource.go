package lockengine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Mode is how a resource is held.
type Mode string

// The modes.
const (
	Exclusive Mode = "X"
	Shared    Mode = "S"
)

// Part is a piece of one table in one mode. With no source and without
// AllParts it is the table itself. Every part implies S on its table.
type Part struct {
	Source string `json:"source,omitempty"`
	// History means the source's history rather than its rows.
	History bool `json:"history,omitempty"`
	// AllParts means the rows and history of every source. It is always shared.
	AllParts bool `json:"all_parts,omitempty"`
	Mode     Mode `json:"mode"`
	// Append marks the shared table of an append. It conflicts with nothing in a queue: see [Gate].
	Append bool `json:"append,omitempty"`
	// BesideAppends marks a whole table whose holder leaves its gate open.
	BesideAppends bool `json:"beside_appends,omitempty"`
	// BesideReads marks a whole table whose holder lets readers in.
	BesideReads bool `json:"beside_reads,omitempty"`
}

func (p Part) isTable() bool      { return p.Source == "" && !p.AllParts }
func (p Part) isWholeTable() bool { return p.isTable() && p.Mode == Exclusive }
func (p Part) isRead() bool       { return !p.isTable() && p.Mode == Shared }
func (p Part) same(q Part) bool   { return p.Source == q.Source && p.History == q.History }

// ExcludesAppends reports whether the part's holder closes the table's [Gate].
func (p Part) ExcludesAppends() bool { return p.isWholeTable() && !p.BesideAppends }

// Conflicts reports whether two requests for these parts of one table must take turns in its queue.
func (p Part) Conflicts(q Part) bool {
	switch {
	case p.Append || q.Append, p.BesideReads && q.isRead(), q.BesideReads && p.isRead():
		return false
	case p.isWholeTable() || q.isWholeTable():
		return true
	case p.isTable() || q.isTable(), p.Mode == Shared && q.Mode == Shared:
		return false
	}
	return p.AllParts || q.AllParts || p.same(q)
}

// covers reports whether everything that conflicts with q also conflicts with p.
func (p Part) covers(q Part) bool {
	switch {
	case p.Append || q.Append:
		return q.Append
	case p.BesideReads && q.Mode == Exclusive && !q.BesideReads:
		return false
	case q.ExcludesAppends():
		return p.ExcludesAppends()
	case p.isWholeTable(), q.isTable() && q.Mode == Shared:
		return true
	case p.AllParts:
		return q.Mode == Shared
	}
	return !q.AllParts && p.same(q) && (p.Mode == Exclusive || q.Mode == Shared)
}

// Resource is one thing that a request locks.
type Resource struct {
	// Table is in its canonical spelling. It is empty for scratch tables.
	Table string `json:"table,omitempty"`
	// Scratch is the transformation whose scratch tables are locked.
	Scratch string `json:"scratch,omitempty"`
	Part
	Kind Kind `json:"kind"`
	// Via says why a table that the caller did not name is locked.
	Via string `json:"via,omitempty"`
}

// Queue returns the queue in which the resource is waited for.
func (r Resource) Queue() QueueKey {
	if r.Scratch != "" {
		return QueueKey(scratchPrefix + r.Scratch)
	}
	return QueueKey(tablePrefix + r.Table)
}

// String names the resource without its mode.
func (r Resource) String() string { return r.Queue().describe(r.Part) }

// QueueKey names a queue: "table/" and a canonical table name, or "scratch/" and
// a transformation. Scratch queues sort first, so that a second test is refused
// before it waits for anything.
type QueueKey string

const (
	tablePrefix   = "table/"
	scratchPrefix = "scratch/"
)

// Table returns the queue's table, or "" for a scratch queue.
func (k QueueKey) Table() string { return k.after(tablePrefix) }

// Scratch returns the queue's transformation, or "" for a table's queue.
func (k QueueKey) Scratch() string { return k.after(scratchPrefix) }

func (k QueueKey) after(prefix string) string {
	if name, ok := strings.CutPrefix(string(k), prefix); ok {
		return name
	}
	return ""
}

// String names what the queue is for.
func (k QueueKey) String() string { return k.describe(Part{}) }

func (k QueueKey) describe(p Part) string {
	switch {
	case k.Scratch() != "":
		return "the scratch tables of " + k.Scratch()
	case p.History:
		return fmt.Sprintf("the history of %s [%s]", k.Table(), p.Source)
	case p.Source != "":
		return fmt.Sprintf("%s [%s]", k.Table(), p.Source)
	}
	return k.Table()
}

// maxLocks bounds a request whose tables are few but whose sources are many.
const maxLocks = 5 * MaxTables

// Resources checks the request and returns what it locks, as [Normalize] does.
func (r Request) Resources(defaultDatabase string) ([]Resource, error) {
	switch {
	case len(r.Locks) == 0:
		return nil, Errorf(Invalid, "the request names no table")
	case len(r.Locks) > maxLocks:
		return nil, Errorf(Invalid, "the request has %d locks; the limit is %d, on at most %d tables", len(r.Locks), maxLocks, MaxTables)
	case r.Wait < 0:
		return nil, Errorf(Invalid, "the time to wait is negative (%s)", r.Wait)
	case r.Step != "":
		if err := CheckName("step name", r.Step); err != nil {
			return nil, err
		}
	}
	var all []Resource
	for _, lock := range r.Locks {
		resources, err := lock.Resources(defaultDatabase)
		if err != nil {
			return nil, err
		}
		all = append(all, resources...)
	}
	for i, resource := range all {
		all[i].BesideAppends = resource.BesideAppends || r.BesideAppends && resource.isWholeTable()
		all[i].BesideReads = resource.BesideReads || r.BesideReads && resource.isWholeTable()
	}
	return Normalize(all)
}

// Resources checks the lock and returns what its kind takes.
func (l Lock) Resources(defaultDatabase string) ([]Resource, error) {
	if err := l.check(); err != nil {
		return nil, err
	}
	if l.Kind == KindTest && l.Table == "" {
		return l.On(Table{}), nil
	}
	table, err := ParseTable(l.Table, defaultDatabase)
	if err != nil {
		return nil, err
	}
	resources := l.On(table)
	if l.HistoryTable != "" {
		physical, err := ParseTable(l.HistoryTable, defaultDatabase)
		if err != nil {
			return nil, err
		}
		resources = append(resources, Resource{Table: physical.String(), Part: Part{Mode: Shared}, Kind: l.Kind})
	}
	return resources, nil
}

func (l Lock) check() error {
	if _, err := ParseKind(string(l.Kind)); err != nil {
		return err
	}
	needsSource := l.Kind == KindDimension || l.Kind == KindPeriodicFact || l.Kind == KindHistory
	switch {
	case needsSource && l.Source == "":
		return Errorf(Invalid, "a %s lock on %.80q needs a source; to lock the whole table, use the kind fact", l.Kind, l.Table)
	case l.Kind == KindTest && l.Transformation == "":
		return Errorf(Invalid, "a test lock needs the name of its transformation")
	case l.Kind != KindHistory && l.HistoryTable != "":
		return Errorf(Invalid, "only a history lock can name a history table, and this one is %s", l.Kind)
	}
	if l.Source != "" {
		if err := CheckName("source", l.Source); err != nil {
			return err
		}
	}
	if l.Transformation != "" {
		return CheckName("transformation name", l.Transformation)
	}
	return nil
}

// On returns what a valid lock of this kind and source takes on any one table.
func (l Lock) On(table Table) []Resource {
	on := func(p Part) Resource { return Resource{Table: table.String(), Part: p, Kind: l.Kind} }
	if l.Kind == KindWrite {
		if l.Kind = KindFact; l.Source != "" {
			l.Kind = KindDimension
		}
	}
	switch l.Kind {
	case KindAppend:
		return []Resource{on(Part{Mode: Shared, Append: true})}
	case KindRebuild:
		return []Resource{on(Part{Mode: Exclusive, BesideAppends: true, BesideReads: true})}
	case KindTest:
		return []Resource{{Scratch: l.Transformation, Part: Part{Mode: Exclusive}, Kind: l.Kind}}
	case KindDimension, KindPeriodicFact:
		return []Resource{on(Part{Source: l.Source, Mode: Exclusive})}
	case KindHistory:
		return []Resource{on(Part{Source: l.Source, History: true, Mode: Exclusive})}
	case KindMetadata, KindOptimize:
		return []Resource{on(Part{Mode: Shared})}
	case KindRead:
		if l.Source == "" {
			return []Resource{on(Part{AllParts: true, Mode: Shared})}
		}
		return []Resource{on(Part{Source: l.Source, Mode: Shared}), on(Part{Source: l.Source, History: true, Mode: Shared})}
	default:
		return []Resource{on(Part{Mode: Exclusive})}
	}
}

// Normalize sorts resources by queue, drops those that add nothing to another,
// and checks the limit on tables. Of two equal ones the earlier stays.
func Normalize(resources []Resource) ([]Resource, error) {
	sorted := slices.Clone(resources)
	slices.SortStableFunc(sorted, func(a, b Resource) int { return cmp.Compare(a.Queue(), b.Queue()) })
	var kept []Resource
	queues, start := 0, 0
	for i, r := range sorted {
		if i == 0 || r.Queue() != sorted[i-1].Queue() {
			queues, start = queues+1, len(kept)
		}
		if !slices.ContainsFunc(kept[start:], func(k Resource) bool { return k.subsumes(r) }) {
			kept = append(kept[:start+len(slices.DeleteFunc(kept[start:], r.subsumes))], r)
		}
		if len(kept)-start > MaxParts {
			return nil, Errorf(Invalid, "the request locks more than %d sources and histories of %s; lock the whole table instead", MaxParts, r.Queue())
		}
	}
	if queues > MaxTables {
		return nil, Errorf(Invalid, "the request locks %d tables; the limit is %d", queues, MaxTables)
	}
	return kept, nil
}

// subsumes is covers for two resources on one queue. The kind has effects of its
// own: a schema change waits for unowned mutations, and only a read may leave
// without waiting for mutations. Neither may be lost by merging.
func (r Resource) subsumes(o Resource) bool {
	losesChange := o.Kind == KindSchemaChange && r.Kind != KindSchemaChange
	losesWriter := o.Kind != KindRead && r.Kind == KindRead
	return r.covers(o.Part) && !losesChange && !losesWriter
}

// Covered reports whether holding have already excludes everything that want would.
func Covered(have, want []Resource) bool {
	parts := make(map[QueueKey][]Part)
	for _, r := range have {
		parts[r.Queue()] = append(parts[r.Queue()], r.Part)
	}
	return !slices.ContainsFunc(want, func(r Resource) bool { return !anyCovers(parts[r.Queue()], r.Part) })
}

func anyCovers(parts []Part, q Part) bool {
	return slices.ContainsFunc(parts, func(p Part) bool { return p.covers(q) })
}

// Claim is what one request needs from one queue.
type Claim struct {
	Line  QueueKey `json:"line"`
	Parts []Part   `json:"parts"`
}

// Claims groups normalized resources by queue, in the order in which the queues must be joined.
func Claims(resources []Resource) []Claim {
	var claims []Claim
	for _, r := range resources {
		if len(claims) == 0 || claims[len(claims)-1].Line != r.Queue() {
			claims = append(claims, Claim{Line: r.Queue()})
		}
		last := &claims[len(claims)-1]
		last.Parts = append(last.Parts, r.Part)
	}
	return claims
}
