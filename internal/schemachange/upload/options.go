package upload

import (
	"slices"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

// Format is a format of uploaded rows.
type Format string

// The formats. CSV and TSV have a header: a line of column names.
const (
	CSV       Format = "csv"
	TSV       Format = "tsv"
	JSONLines Format = "jsonl"
)

// Options say how to read a file. Only Format is required. Without the others,
// a file that could be read in two ways is refused.
type Options struct {
	Format Format
	// Delimiter separates the values of CSV. If it is empty, the header decides.
	Delimiter string
	// Escapes is "backslash" for TSV as ClickHouse writes it, and "none" for a spreadsheet's.
	Escapes string
	// DateOrder is "dmy" or "mdy", for dates that end with the year.
	DateOrder string
	// DecimalSeparator is "." or ",". Once it is given, numbers may have thousands separators.
	DecimalSeparator string
	// SkipLines is the number of lines to ignore at the top of the file.
	SkipLines int
	// SkipUnknownColumns ignores the columns that the table does not take.
	SkipUnknownColumns bool
}

// Validate fails with the code invalid.
func (o Options) Validate() error {
	var problem string
	switch d := o.Delimiter; {
	case !slices.Contains([]Format{CSV, TSV, JSONLines}, o.Format):
		return lockengine.Errorf(lockengine.Invalid, "unknown format %.40q; the formats are %s, %s and %s", o.Format, CSV, TSV, JSONLines)
	case d != "" && (len(d) > 1 || d[0] > '~' || strings.ContainsAny(d, "\"\r\n") || o.Format != CSV):
		problem = "a delimiter is one ASCII character other than a quote or line break, and only CSV has one"
	case o.Escapes != "" && (o.Escapes != "backslash" && o.Escapes != "none" || o.Format != TSV):
		problem = "escapes are backslash or none, and only TSV has them"
	case !slices.Contains([]string{"", "dmy", "mdy"}, o.DateOrder):
		problem = "the date order is dmy or mdy"
	case !slices.Contains([]string{"", ".", ","}, o.DecimalSeparator):
		problem = "the decimal separator is a point or a comma"
	case o.SkipLines < 0:
		problem = "the number of lines to skip cannot be negative"
	default:
		return nil
	}
	return lockengine.Errorf(lockengine.Invalid, "%s", problem)
}
