package scan

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse/querylog"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/lockengine"
)

var sales = []lockengine.Table{{Database: "d", Name: "t"}}

// play has one statement start each second, and end within it. Each is written [client:]VERB[-what][+seconds that it runs on]:
// D deletes, S is an INSERT … SELECT of 10 rows, V inserts 10 of its client's, and R replaces the table with a copy of itself.
func play(t *testing.T, script string) []string {
	d := newDetector(new(Report))
	for i, word := range strings.Fields(script) {
		client, rest, named := strings.Cut(word, ":")
		if !named {
			client, rest = "", word
		}
		rest, longer, _ := strings.Cut(rest, "+")
		verb, what, _ := strings.Cut(rest, "-")
		seconds, _ := strconv.Atoi(longer)
		s := &querylog.Statement{ID: fmt.Sprint(i), Client: client, Written: sales, Start: time.Unix(int64(i), 0), End: time.Unix(int64(i+seconds), 5e8)}
		switch verb {
		case "D":
			s.Deletion = &statement.Deletion{Rows: what}
		case "R":
			s.Replaces, s.Read = true, sales
			fallthrough
		case "S":
			s.Select = "select " + what
			fallthrough
		default:
			s.Inserts, s.RowsWritten = true, 10
		}
		require.NoError(t, d.see(t.Context(), s))
	}
	return found(d.Report)
}

func TestOrdersThatCollide(t *testing.T) {
	const interleaved, retried = "interleaved-loads t 10", "retried-while-running t 10"
	for script, want := range map[string]string{
		// Every order in which the demo's loads can run.
		"D-crm D-crm S-crm D-erp S-erp S-crm": interleaved,
		"D-crm D-crm D-erp S-crm S-erp S-crm": interleaved,
		"D-crm D-crm D-erp S-erp S-crm S-crm": interleaved,
		"D-crm D-erp D-crm S-crm S-erp S-crm": interleaved,
		"D-crm D-erp D-crm S-erp S-crm S-crm": interleaved,
		"D-crm D-erp S-erp D-crm S-crm S-crm": interleaved,

		"D S D S D D S S D S":             interleaved,
		"D D S+2 S":                       interleaved,
		"a:D b:D a:S b:S":                 interleaved,
		"a:D b:D b:S a:S":                 interleaved,
		"a:D a:S-1+2 b:D b:S-2":           interleaved,
		"a:D a:V b:D b:V a:V b:V a:V":     "interleaved-loads t 20",
		"D S-slow+5 D S-again":            retried,
		"D S+5 D S":                       retried,
		"S+5 V S":                         retried,
		"V+1 R+2 V V V":                   "insert-before-swap t 30",
		"a:D b:D a:V b:V a:D a:V a:V b:D": interleaved,
	} {
		assert.Equal(t, []string{want}, play(t, script), script)
	}
}

func TestOrdersThatDoNot(t *testing.T) {
	for why, script := range map[string]string{
		"loads in turn":                     "D S D S a:D a:V a:V b:D b:V b:V",
		"two sources side by side":          "D-crm D-erp S-crm S-erp D-erp D-crm S-crm S-erp",
		"the demo's locked run":             "D-crm D-erp S-erp S-crm D-crm S-crm",
		"a retry after the delete":          "D D S",
		"a retry that sends batches":        "D D V V V",
		"a retry by another client":         "a:D b:D b:V b:V",
		"a retry, and then the next days":   "D-1 D-1 S D-2 S D-3 S",
		"parallel uploads":                  "V+3 V+3 V",
		"a stream beside a periodic purge":  "D V+2 D V V+2 D V",
		"another source's slow insert":      "D-erp D-crm S-crm S-erp+5 D-crm S-crm",
		"another client's other source":     "a:D-crm a:D-erp a:V b:D-erp b:V a:V",
		"a frequent load beside a rare one": "D-x S-x D-x S-x D-y S-1 S-2 D-y S-1 S-2",
		"an insert repeated after it ended": "S S S",
		"inserts around a REPLACE TABLE":    "V R V",
	} {
		assert.Empty(t, play(t, script), why)
	}
}

func TestWhatIsRememberedDoesNotGrowWithTheLog(t *testing.T) {
	d := newDetector(new(Report))
	for i := range 26_000 {
		at, scratch := time.Unix(int64(i), 0), []lockengine.Table{{Database: "d", Name: fmt.Sprint("scratch_", i)}}
		for _, s := range []*querylog.Statement{
			{Written: scratch, Read: sales, Inserts: true, Select: "fill", RowsWritten: 1},
			{Written: sales, Client: fmt.Sprint(i), Logged: statement.Logged{Deletion: &statement.Deletion{Rows: fmt.Sprint(i)}}},
			{Written: sales, Read: scratch, Inserts: true, Select: fmt.Sprint(i), RowsWritten: 1},
			{Written: scratch, Logged: statement.Logged{Drops: true}},
		} {
			s.Start, s.End = at, at
			require.NoError(t, d.see(t.Context(), s))
		}
	}
	loaded := d.tables[querylog.Store{Table: sales[0]}]
	assert.Less(t, len(d.tables), 20_000)
	assert.Less(t, len(d.copies)+len(d.copies[sales[0]])+len(loaded.copies)+len(loaded.running), 20_000)
	assert.LessOrEqual(t, max(len(loaded.deletions), len(loaded.byClient), len(loaded.selects)), mostRemembered)
	assert.Empty(t, d.Collisions)
}
