package schemachange

import (
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/schemachange/upload"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// BusyError is the refusal of a change whose table stayed busy. It unwraps to
// an error with the code busy or no_workflow, the table and the reason.
type BusyError struct {
	Err *lockengine.Error
	// Offer is nil if the change cannot be queued.
	Offer *change.Offer
}

func (e *BusyError) Error() string { return e.Err.Message }

func (e *BusyError) Unwrap() error { return e.Err }

// Options are the choices that come with a change that may be queued.
type Options struct {
	// Queue accepts the offer, should there be one.
	Queue bool `json:"queue,omitempty"`
	// Deadline cancels the change if it is still waiting then.
	Deadline time.Time `json:"deadline,omitzero"`
}

// Submission is one SQL statement to apply.
type Submission struct {
	// ID is made by the client: up to 100 letters, digits, '-', '_' and '.'.
	// Submitting it again gives the same change. If empty, one is made.
	ID  string `json:"id,omitempty"`
	SQL string `json:"sql"`
	// Database completes table names that have none. If empty, it is the server's.
	Database string `json:"database,omitempty"`
	Options
	// Maintenance marks an OPTIMIZE as the maintenance page's.
	Maintenance bool `json:"maintenance,omitempty"`
	// TellWait answers during the first wait, with the status waiting, if the table is busy. The wait goes on.
	TellWait bool `json:"-"`
}

// OnlineSubmission is a rebuild or a backfill. It is queued at once, without an offer.
type OnlineSubmission struct {
	// ID is as in Submission.
	ID string
	change.Online
	// Deadline cancels it if it is still waiting then.
	Deadline time.Time
}

// File is a file of statements, for a batch or a migration.
type File struct {
	ID string
	// Name labels a migration. It is optional.
	Name string
	// Content is the file's bytes as they are.
	Content []byte
	// Database is as in Submission.
	Database string
	// Options apply to a migration, which can be queued if it writes one table
	// and each of its statements can be.
	Options
}

// The formats of uploaded rows.
const (
	CSV       = upload.CSV
	TSV       = upload.TSV
	JSONLines = upload.JSONLines
)

// Upload describes rows to add to a table.
type Upload struct {
	ID    string
	Table string
	// Database is as in Submission.
	Database string
	// Size is the file's length, if that is known before it is read.
	Size int64

	// The rest are as in upload.Options.
	Format                                          upload.Format
	Delimiter, Escapes, DateOrder, DecimalSeparator string
	SkipLines                                       int
	SkipUnknownColumns                              bool
}

// Filter picks changes to list. Its zero value picks the newest 100.
type Filter struct {
	Table  string
	Status change.Status
	// Mine leaves out other people's, for someone who may see them.
	Mine bool
	// Limit is at most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// Page is some changes, newest first.
type Page struct {
	Changes []change.Change `json:"changes"`
	Next    string          `json:"next,omitempty"`
}

func (f File) read(p access.Principal) (id string, script statement.Script, err error) {
	if err := p.RequireEditAny(); err != nil {
		return "", script, err
	}
	if len(f.Content) > MaxFileBytes {
		return "", script, lockengine.Errorf(lockengine.TooLarge, "the file has %d bytes; the limit is %d", len(f.Content), MaxFileBytes)
	}
	if script, err = statement.Split(f.Content, MaxStatements); err != nil {
		return "", script, err
	}
	id, err = queued.ID(f.ID)
	return id, script, err
}
