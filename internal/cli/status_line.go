package cli

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
)

// terminalWidth returns the columns of w, if it is a terminal that can redraw a line.
func terminalWidth(w io.Writer) (columns int, ok bool) {
	file, isFile := w.(*os.File)
	if !isFile || os.Getenv("TERM") == "dumb" {
		return 0, false
	}
	columns, _, err := term.GetSize(int(file.Fd()))
	if columns == 0 {
		columns = 80 // A new pseudo-terminal has no size.
	}
	return columns, err == nil
}

// statusLine tells a person who waits how things stand: in lines that stay, above one that is redrawn.
type statusLine struct {
	w     io.Writer
	said  string
	drawn bool
}

// say writes a line that stays, unless it was the last one.
func (s *statusLine) say(text string) {
	if text != s.said {
		s.said = text
		s.clear()
		sayf(s.w, "tablelock: %s", text)
	}
}

// draw replaces the last line, and reports whether there is a terminal to do it on.
func (s *statusLine) draw(text string) bool {
	columns, ok := terminalWidth(s.w)
	if ok {
		// A line that wrapped could not be erased.
		fmt.Fprintf(s.w, "\r%.*s\x1b[K", columns-1, plain(text))
		s.drawn = true
	}
	return ok
}

func (s *statusLine) clear() {
	if s.drawn {
		fmt.Fprint(s.w, "\r\x1b[K")
		s.drawn = false
	}
}
