package lockengine

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"
)

// TestTranscripts runs the scripts in testdata. Rewrite their results with -rewrite.
//
// Each input queue of a "run" is one of:
//
//	NAME asks KIND:TABLE[:SOURCE]... [once] [in PARENT]
//	NAME releases      (or withdraws; they are the same operation)
//	NAME ends          (it is Releasing)
//	untangle           (apply remedies until no cycle is left)
//
// The result lists the grants and refusals, and then each queue that is not empty.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		w := newWorld()
		var out strings.Builder
		w.observe = func(l *Queue, _ Op, events []Event) {
			for _, e := range events {
				switch e.Kind {
				case Granted:
					fmt.Fprintf(&out, "%s gets %s, token %d\n", e.Entry.Lease, l.Key, e.Entry.Token)
				case Refused:
					fmt.Fprintf(&out, "%s is refused, %s: %s\n", e.Entry.Lease, e.Refusal.Code, e.Refusal.Message)
				}
			}
		}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			out.Reset()
			for command := range strings.Lines(d.Input) {
				runCommand(t, w, strings.Fields(command), &out)
			}
			for _, l := range w.sortedLines() {
				printLine(&out, l)
			}
			return strings.ReplaceAll(out.String(), " since 0001-01-01 00:00:00 UTC", "")
		})
	})
}

func runCommand(t *testing.T, w *world, words []string, out *strings.Builder) {
	t.Helper()
	switch name := words[0]; {
	case name == "untangle":
		for r := w.nextRemedy(); r != nil; r = w.nextRemedy() {
			if r.Move == nil {
				fmt.Fprintf(out, "%s fails, %s\n", r.Lease, r.Failure)
			} else {
				fmt.Fprintf(out, "%s moves past %v, with %d giving the table back\n", r.Lease, r.Move.Past, len(r.Move.Yield))
			}
			w.remedy(r)
		}
	case words[1] == "ends":
		w.note(w.leases[name], PhaseReleasing)
	case words[1] == "asks":
		var r Request
		parent, who := "", Who{Job: name}
		for i, word := range words[2:] {
			switch fields := append(strings.Split(word, ":"), ""); {
			case word == "once":
				r = r.TryOnce()
			case words[i+1] == "in":
				parent = word
			case fields[0] == "test":
				r = r.And(Test(fields[1]))
			case word != "in":
				r.Locks = append(r.Locks, Lock{Kind: Kind(fields[0]), Table: fields[1], Source: fields[2]})
				who.Class = map[Kind]Class{KindSchemaChange: ClassChange, KindOptimize: ClassOptimize}[Kind(fields[0])]
			}
		}
		require.NoError(t, w.ask(name, r, parent, who))
	default:
		require.Contains(t, []string{"releases", "withdraws"}, words[1])
		w.release(name)
	}
}

func printLine(out *strings.Builder, l *Queue) {
	if len(l.Holders)+len(l.Waiters) == 0 {
		return
	}
	var holders []string
	for _, h := range l.Holders {
		holders = append(holders, h.Lease)
	}
	fmt.Fprintf(out, "== %s: %s\n", l.Key, strings.Join(holders, ", "))
	for i, w := range l.Waiters {
		fmt.Fprintf(out, "   %d. %s, %s (%s)\n", i+1, w.Lease, l.Reason(i).Code, l.Reason(i).Message)
	}
}
