package change

// Online asks for a change that copies a table's rows while inserts go on. One of Rebuild and Backfill is set.
type Online struct {
	Rebuild *Rebuild `json:"rebuild,omitempty"`
	// Backfill is the CREATE MATERIALIZED VIEW of a view whose target is also to get the rows already there.
	Backfill string `json:"backfill,omitempty"`
	// Database completes table names that have none. If empty, it is the server's.
	Database string `json:"database,omitempty"`
	// Force starts in spite of the plan's obstacles.
	Force bool `json:"force,omitempty"`
}

// Rebuild gives a table a new definition. What it leaves empty stays as it is.
type Rebuild struct {
	Table       string `json:"table"`
	OrderBy     string `json:"order_by,omitempty"`
	PartitionBy string `json:"partition_by,omitempty"`
	Engine      string `json:"engine,omitempty"`
	// Like is an empty table whose whole definition is taken, before the three above.
	Like string `json:"like,omitempty"`
	// HoldSwap keeps the copy current until someone asks for the swap.
	HoldSwap bool `json:"hold_swap,omitempty"`
}

// Plan is what a rebuild or backfill would do.
type Plan struct {
	// Definition is the CREATE statement of the rebuilt table, or of the view.
	Definition string   `json:"definition"`
	Steps      []string `json:"steps"`
	// Rows are those to copy, as of now.
	Rows int64 `json:"rows"`
	// BytesNeeded and BytesFree are for each replica's disks. The second is that of the fullest.
	BytesNeeded int64 `json:"bytes_needed"`
	BytesFree   int64 `json:"bytes_free"`
	// Dependents are sentences, one for each thing that reads or feeds the table.
	Dependents []string `json:"dependents"`
	// Obstacles keep it from starting, unless it is forced.
	Obstacles []string `json:"obstacles"`
}

// PlanNote is the DryRunNote of a rebuild or backfill.
const PlanNote = "No table was made and no row was copied. If ClickHouse refuses the definition or a row, the change fails and leaves the table as it is."

// Phase is how far a rebuild or backfill has come.
type Phase string

// The phases, in order.
const (
	Preparing  Phase = "preparing"   // making the working tables
	Starting   Phase = "starting"    // taking the snapshot, with inserts paused
	Copying    Phase = "copying"     // the snapshot's rows
	CatchingUp Phase = "catching_up" // the rows inserted since
	Ready      Phase = "ready"       // the copy is kept current until someone asks for the swap
	Swapping   Phase = "swapping"    // putting the copy in place; it can no longer be cancelled
	CleaningUp Phase = "cleaning_up" // dropping the working tables
)

// Progress is that of a rebuild or backfill, from when it runs or is paused. It stays as it last was.
type Progress struct {
	Phase Phase `json:"phase"`
	// Paused means that no further piece is copied. Inserts are still captured.
	Paused bool `json:"paused"`
	// HoldSwap means that the swap waits to be asked for.
	HoldSwap bool `json:"hold_swap"`
	// Cancelling means that it has been cancelled, and has yet to clean up.
	Cancelling bool `json:"cancelling"`
	// RowsTotal grows with the inserts.
	RowsDone  int64 `json:"rows_done"`
	RowsTotal int64 `json:"rows_total"`
	// RowsPerSecond and SecondsLeft are zero unless it is copying.
	RowsPerSecond int64 `json:"rows_per_second"`
	SecondsLeft   int64 `json:"seconds_left"`
	// OldTable keeps the rows and definition from before the swap.
	OldTable string `json:"old_table,omitempty"`
}
