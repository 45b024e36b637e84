package cli

import (
	"fmt"
	"io"
	"strconv"

	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

// field writes one named fact, or nothing if it is empty.
func field(w io.Writer, name, value string) {
	if value != "" {
		sayf(w, "%-11s %s", name+":", value)
	}
}

func fields(w io.Writer, name string, values []string) {
	for _, value := range values {
		field(w, name, value)
	}
}

func causeFields(w io.Writer, reason *lockengine.Reason, cause *lockengine.Error) {
	if reason != nil {
		field(w, "Reason", reason.Message)
	}
	if cause != nil {
		field(w, "Error", cause.Message)
	}
}

func withLongWait[S ~string](status S, long bool) string {
	if long {
		return string(status) + " (long wait)"
	}
	return string(status)
}

func (a *app) reportChange(c *rest.Change) error {
	return report(a, c, func(w io.Writer) {
		field(w, "Change", c.Label)
		field(w, "Status", withLongWait(c.Status, c.LongWait))
		progressFields(w, c)
		field(w, "ID", c.ID)
		field(w, "Tables", listed(c.Tables))
		field(w, "Database", c.Database)
		field(w, "Person", c.Person)
		field(w, "Job", c.Job)
		field(w, "Submitted", clock(c.SubmittedAt))
		field(w, "Deadline", clock(c.Deadline))
		field(w, "Ended", clock(c.EndedAt))
		if c.Offer != nil {
			field(w, "Offer ends", clock(c.Offer.ExpiresAt))
		}
		if c.Kind == change.KindUpload {
			field(w, "Rows", strconv.FormatInt(c.Rows, 10))
		}
		skippedFields(w, c.Skipped)
		if !a.warned {
			fields(w, "Warning", c.Warnings)
		}
		if c.Online != "" {
			fields(w, "Note", c.Notes)
		}
		causeFields(w, c.Reason, c.Error)
		switch {
		case c.Kind == change.KindMigration:
			fmt.Fprintln(w)
			printTable(w, "LINE\tAPPLIED\tSTATEMENT", c.Statements, func(s change.Statement) []string {
				return []string{strconv.Itoa(s.Line), yesNo(s.Applied), s.SQL}
			})
		case c.Online != "" && len(c.Statements) > 0:
			printDefinition(w, c.Statements[0].SQL)
		case len(c.Statements) > 0:
			field(w, "SQL", c.Statements[0].SQL)
		}
	})
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}

func skippedFields(w io.Writer, sections []change.Skipped) {
	for _, skipped := range sections {
		field(w, "Skipped", skipped.String())
	}
}

func (a *app) reportPreview(p *rest.Preview) error {
	return report(a, p, func(w io.Writer) {
		printPreview(w, p)
		fmt.Fprintf(w, "\n%s\n", change.DryRunNote)
	})
}

func printPreview(w io.Writer, p *rest.Preview) {
	field(w, "Change", p.Label)
	field(w, "Class", string(p.Class))
	lockFields(w, p)
	field(w, "Can queue", yesNo(p.CanQueue))
	waitFields(w, p)
	fields(w, "Warning", p.Warnings)
	skippedFields(w, p.Skipped)
	if len(p.Statements) > 0 {
		fmt.Fprintln(w)
		printTable(w, "LINE\tSTATEMENT", p.Statements, func(s change.Statement) []string { return []string{strconv.Itoa(s.Line), s.SQL} })
	}
}

func lockFields(w io.Writer, p *rest.Preview) {
	for _, r := range p.Resources {
		lock := string(r.Mode) + " on " + r.String()
		if r.Kind == lockengine.KindRebuild {
			lock += ", beside reads and inserts"
		}
		if r.Via != "" {
			lock += " (" + r.Via + ")"
		}
		field(w, "Locks", lock)
	}
	field(w, "Reads", listed(p.Reads))
}

func waitFields(w io.Writer, p *rest.Preview) {
	for _, reason := range p.WaitsFor {
		field(w, "Waits for", reason.Message)
	}
	if len(p.WaitsFor) == 0 {
		field(w, "Waits for", "nothing")
	}
}

func printBatchPreview(w io.Writer, batch *rest.BatchPreview) {
	for _, item := range batch.Items {
		field(w, "Line", strconv.Itoa(item.Line))
		if item.Preview != nil {
			printPreview(w, item.Preview)
		} else {
			field(w, "Change", item.Label)
			causeFields(w, nil, item.Error)
		}
		fmt.Fprintln(w)
	}
	skippedFields(w, batch.Skipped)
	fmt.Fprintln(w, change.DryRunNote)
	fmt.Fprintf(w, "%d would be tried, %d refused.\n", len(batch.Items)-batch.Refused, batch.Refused)
}

func printBatch(w io.Writer, result *rest.BatchResult) {
	printTable(w, "LINE\tCHANGE\tRESULT", result.Items, func(item change.BatchItem) []string {
		return []string{strconv.Itoa(item.Line), item.Label, withCause(item.Status, item.Error)}
	})
	fmt.Fprintln(w)
	skippedFields(w, result.Skipped)
	fmt.Fprintf(w, "%d applied, %d failed.\n", result.Applied, result.Failed)
}
