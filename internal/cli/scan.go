package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/scan"
)

func init() { register((*app).scan) }

func (a *app) scan() *cobra.Command {
	var opts scan.Options
	since := lookback{"7d", 7 * 24 * time.Hour}
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Find collisions that have already happened, in ClickHouse's query log",
		Long: `Finds inserts between a table's copy and its swap, interleaved delete-and-insert
loads, copies taken during a mutation, and inserts retried while they still ran.

It needs only CLICKHOUSE_URL, for a user who may read. It changes nothing.

The status is 1 if it found a collision, and 0 if it found none. It is 2 if it
found none, but the log was empty or could not all be read.`,
		Example: "  CLICKHOUSE_URL=http://reader:password@localhost:8123 tablelock scan --since 30d",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			address := strings.TrimSpace(os.Getenv("CLICKHOUSE_URL"))
			if address == "" {
				return usagef("CLICKHOUSE_URL is not set; set it to an address such as http://user:password@host:8123")
			}
			account, err := clickhouse.ParseAccount(address)
			if err != nil {
				return err
			}
			defer account.Close()
			opts.Since, opts.Progress = since.Duration, scanProgress(a.stderr)
			found, err := scan.Run(cmd.Context(), account, opts)
			if cmd.Context().Err() != nil {
				return usagef("the scan was interrupted")
			} else if err != nil {
				return err
			}
			switch err := report(a, found, func(w io.Writer) { printScan(w, found) }); {
			case err != nil:
				return err
			case len(found.Collisions) > 0:
				return exitStatus(1)
			case len(found.Gaps) > 0:
				return exitStatus(2)
			}
			return nil
		},
	}
	cmd.Flags().Var(&since, "since", "how far back to look, such as 12h or 30d")
	cmd.Flags().StringVar(&opts.Database, "database", "", "only statements that name a table of this database")
	cmd.Flags().StringVar(&opts.Cluster, "cluster", "", "read every replica of this cluster (default: the largest that the node is in)")
	cmd.Flags().BoolVar(&opts.OneNode, "one-node", false, "read only the node at CLICKHOUSE_URL")
	cmd.MarkFlagsMutuallyExclusive("cluster", "one-node")
	return cmd
}

func grouped[N int | int64 | uint64](n N) string {
	return message.NewPrinter(language.English).Sprint(n)
}

func counted[N int | int64 | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return grouped(n) + " " + noun
}

// scanProgress rewrites one line on a terminal. Elsewhere it writes a line for each tenth.
func scanProgress(w io.Writer) func(done, total int64) {
	_, redraw := terminalWidth(w)
	shown := int64(-1)
	return func(done, total int64) {
		line := fmt.Sprintf("Read %s of %s log rows (%d%%)", grouped(done), grouped(total), 100*done/total)
		switch tenth := 10 * done / total; {
		case redraw && done == total:
			fmt.Fprint(w, "\r\x1b[K")
		case redraw:
			fmt.Fprint(w, "\r"+line)
		case tenth > shown:
			shown = tenth
			fmt.Fprintln(w, line)
		}
	}
}

func printScan(w io.Writer, r *scan.Report) {
	var rows uint64
	for _, c := range r.Collisions {
		atRisk := counted(c.Rows, "row") + " at risk"
		if rows += c.Rows; c.Rows == 0 {
			atRisk = "an unknown number of rows at risk"
		}
		sayf(w, "%s  %s  %s: %s", clock(c.At), c.Table, c.Kind, atRisk)
		sayf(w, "  %s", c.Kind.Summary())
		sayf(w, "  Users:     %s", strings.Join(c.Users, ", "))
		ids := strings.Join(c.QueryIDs, " ")
		if more := c.Statements - len(c.QueryIDs); more > 0 {
			ids += fmt.Sprintf(" and %s more", grouped(more))
		}
		sayf(w, "  Query ids: %s", ids)
		for _, l := range c.Locks {
			sayf(w, "  Lock:      %s around %s", strings.TrimSuffix(fmt.Sprintf("%s:%s:%s", l.Kind, l.Table, l.Source), ":"), l.Around)
		}
		fmt.Fprintln(w)
	}
	for _, n := range r.Nodes {
		if !n.Last.IsZero() {
			sayf(w, "The query log of %s reaches from %s to %s.", n.Name, clock(n.First), clock(n.Last))
		}
	}
	for _, gap := range r.Gaps {
		sayf(w, "Not checked: %s.", strings.TrimSuffix(gap, "."))
	}
	among := fmt.Sprintf("among %s since %s", counted(r.Statements, "write"), clock(r.Since))
	switch n := len(r.Collisions); {
	case r.LeftOut > 0:
		sayf(w, "%s collisions %s. These are the latest %s.", grouped(n+r.LeftOut), among, grouped(n))
	case n > 0:
		sayf(w, "%s %s, with %s at risk.", counted(n, "collision"), among, counted(rows, "row"))
	case len(r.Gaps) > 0:
		sayf(w, "No collision was seen %s, but that does not mean that there was none.", among)
	default:
		sayf(w, "No collision %s.", among)
	}
}
