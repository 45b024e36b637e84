package lease

import (
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// WorkingPrefix begins the name of each table and view that a rebuild or backfill makes for itself.
const WorkingPrefix = "_tablelock_"

// IsWorking reports whether a table is one of those. No lock follows a view to it.
func IsWorking(t lockengine.Table) bool { return strings.HasPrefix(t.Name, WorkingPrefix) }
