package dataflow

import (
	"fmt"
	"io"
	"strings"
)

// WriteText writes a report's error, findings, warnings and notes for a terminal, and nothing if it has none.
func (r *Report) WriteText(w io.Writer) error {
	var out strings.Builder
	if r.Error != nil {
		fmt.Fprintf(&out, "%s\n\n", *r.Error)
	}
	for _, f := range r.Findings {
		heading := fmt.Sprintf("%s:%d: %s (%s)", f.File, f.Line, f.Kind, f.Grade)
		if len(f.Via) > 0 {
			heading += fmt.Sprintf(", run from %s by %q", r.Path, strings.Join(f.Via, " / "))
		}
		fmt.Fprintf(&out, "%s\n  %s\n\n", printable(heading), strings.ReplaceAll(f.Explanation, "\n", "\n  "))
	}
	for _, u := range r.Unchecked {
		fmt.Fprintf(&out, "%s:%d: warning: %s\n", printable(u.File), u.Line, u.Reason)
	}
	for _, note := range r.Remarks() {
		fmt.Fprintf(&out, "%s: note: %s\n", printable(r.Path), note)
	}
	if len(r.Unchecked)+len(r.Remarks()) > 0 {
		out.WriteString("\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}
