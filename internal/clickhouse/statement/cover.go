package statement

import (
	"slices"

	"github.com/tablelock/tablelock/lockengine"
)

// Uncovered returns those of the statement's locks that holding these resources does not make needless.
func (n Needs) Uncovered(held []lockengine.Resource) []lockengine.Lock {
	return slices.DeleteFunc(slices.Clone(n.Request.Locks), func(l lockengine.Lock) bool { return n.Covers(held, l) })
}

// Covers reports whether the held resources stand in for a lock that the statement needs.
//
// SQL does not say which source's rows it touches, so the holder of a source is trusted to
// keep to it: that lock covers INSERT, UPDATE and DELETE, and a read of one source covers reading.
func (n Needs) Covers(held []lockengine.Resource, l lockengine.Lock) bool {
	return slices.ContainsFunc(held, func(r lockengine.Resource) bool {
		switch {
		case r.Table != l.Table:
			return false
		case r.BesideReads:
			return l.Kind == lockengine.KindRead || l.Kind == lockengine.KindMetadata || l.Kind == lockengine.KindOptimize
		case r.Mode == lockengine.Exclusive && r.Source == "":
			return true
		case l.Kind == lockengine.KindRead:
			return r.Kind == lockengine.KindRead || r.Mode == lockengine.Exclusive && r.Table == n.rowsOf
		case r.Kind == lockengine.KindRead:
			return l.Kind == lockengine.KindMetadata // A read's release waits for no write to end.
		case l.Kind == lockengine.KindMetadata, l.Kind == lockengine.KindOptimize:
			return true
		case r.Mode == lockengine.Exclusive, r.Kind == lockengine.KindHistory:
			return n.rowsOf != ""
		}
		return l.Kind == lockengine.KindAppend && r.Kind == lockengine.KindAppend
	})
}
