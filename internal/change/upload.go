package change

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"strings"

	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/locks"
	"github.com/tablelock/tablelock/internal/statement"
	"github.com/tablelock/tablelock/internal/turn"
	"github.com/tablelock/tablelock/lockengine"
)

// Upload streams rows into a table, from this process, and answers as Submit
// does. It reads none unless it gets the table, or if the id was used before.
func (s *Service) Upload(ctx context.Context, p auth.Principal, u Upload, rows io.Reader) (Change, error) {
	id, err := turn.ID(u.ID)
	if err != nil {
		return Change{}, err
	}
	table, err := lockengine.ParseTable(u.Table, s.database(u.Database))
	if err != nil {
		return Change{}, err
	}
	format, settings, err := u.dialect()
	if err != nil {
		return Change{}, err
	}
	name := table.String()
	r, fresh, err := s.admit(ctx, p, id, Options{}, []string{string(KindUpload), name, format}, func() (*record, work, error) {
		return &record{
			Change:  Change{Kind: KindUpload, Class: statement.NotQueueable, Label: statement.Shorten("Import rows into " + name), Tables: []string{name}},
			request: lockengine.SchemaChange(name).And(lockengine.Fact(name)), attempt: uuid.NewString(),
		}, work{}, nil
	})
	if fresh && err == nil {
		err = s.attempt(ctx, r, func(ctx context.Context, h *locks.Holding, done *progress) (err error) {
			done.rows, err = u.send(ctx, h, settings, "INSERT INTO "+table.SQL()+" FORMAT "+format, rows)
			return err
		})
		// Only this call has the rows, so nobody else can try again.
		after, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		if err != nil {
			_ = s.fail(after, failure{ID: id, Cause: turn.Cause(err, lockengine.Interrupted)}) // Otherwise its workflow ends it.
		}
		_, _ = s.workflows.Wake(after, id) // So does the sweep.
	}
	return s.answer(ctx, p, r, Options{}, err)
}

// skipAdvice is ClickHouse's, and an uploader cannot follow it.
const skipAdvice = "Set the 'input_format_skip_unknown_fields' parameter explicitly to ignore and proceed"

func (u Upload) send(ctx context.Context, h *locks.Holding, settings url.Values, insert string, rows io.Reader) (int64, error) {
	var delimiter byte
	if u.Format == CSV {
		delimiter = cmp.Or(u.Delimiter, ",")[0]
	}
	source := newRowReader(rows, delimiter)
	if _, err := source.text.Peek(1); errors.Is(err, io.EOF) {
		return 0, lockengine.Errorf(lockengine.Failed, "the file is empty")
	}
	written, err := turn.Send(ctx, h, settings, insert, source)
	if source.invalid.Load() {
		return 0, lockengine.Errorf(lockengine.Failed, "the file is not UTF-8 text; save it as UTF-8. Of a very large one, the first rows may have been written")
	}
	if refusal, ok := errors.AsType[*lockengine.Error](err); ok {
		refusal.Message = strings.Replace(refusal.Message, skipAdvice,
			"The first line must name only columns of the table. If they are not separated by commas, give the delimiter", 1)
	}
	return written, err
}

// dialect returns ClickHouse's name for the format, and settings under which a
// column or value that does not fit is an error instead of being dropped.
func (u Upload) dialect() (string, url.Values, error) {
	settings := url.Values{
		"input_format_skip_unknown_fields": {"0"}, "input_format_with_names_use_header": {"1"},
		"input_format_allow_errors_num": {"0"}, "input_format_allow_errors_ratio": {"0"},
	}
	if u.Format != JSONLines {
		// Otherwise ClickHouse guesses which of 01/02/2024 is the month, and spreadsheets write both.
		settings.Set("date_time_input_format", "basic")
	}
	switch delimiter := cmp.Or(u.Delimiter, ","); {
	case len(delimiter) != 1 || delimiter[0] > '~' || u.Delimiter != "" && u.Format != CSV:
		return "", nil, lockengine.Errorf(lockengine.Invalid, "a delimiter is one ASCII character, and only CSV has one")
	case u.Format == CSV:
		settings.Set("format_csv_delimiter", delimiter)
		settings.Set("input_format_csv_allow_cr_end_of_line", "1")
		if delimiter == "\t" {
			settings.Set("input_format_csv_allow_whitespace_or_tab_as_delimiter", "1")
		}
		return "CSVWithNames", settings, nil
	case u.Format == TSV:
		settings.Set("input_format_tsv_skip_trailing_empty_lines", "1")
		settings.Set("input_format_tsv_crlf_end_of_line", "1")
		return "TSVWithNames", settings, nil
	case u.Format == JSONLines:
		return "JSONEachRow", settings, nil
	}
	return "", nil, lockengine.Errorf(lockengine.Invalid, "unknown format %.40q; the formats are %s, %s and %s", u.Format, CSV, TSV, JSONLines)
}
