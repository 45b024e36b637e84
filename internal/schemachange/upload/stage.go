package upload

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// lineColumn holds each row's line in the file.
const lineColumn = "_upload_line"

// stage is a temporary table with the columns and defaults of a real one.
type stage struct {
	connection
	table *table
	name  string
	// unchecked is set if the rows reach a table on which they could not be tried.
	unchecked bool
}

// newStage fails with the code failed if ClickHouse refuses to create it.
func newStage(ctx context.Context, conn connection, t *table) (*stage, error) {
	s := &stage{connection: conn, table: t, name: "_upload_" + strings.ToLower(rand.Text())}
	definitions := []string{lineColumn + " UInt64"}
	for _, c := range t.columns {
		kind, expression := c.DefaultKind, c.Default
		if kind == "EPHEMERAL" {
			kind = "DEFAULT" // The real insert needs its value.
		}
		if c.fromText != "" {
			definitions = append(definitions, c.carrier()+" Nullable(String)")
			otherwise := cmp.Or(expression, "defaultValueOfTypeName("+clickhouse.Quote(c.Type)+")")
			// if() would convert the missing texts too, and fail on them.
			kind, expression = "DEFAULT", fmt.Sprintf("arrayConcat(arrayMap(x -> %s(assumeNotNull(x), %s), arrayFilter(x -> isNotNull(x), [%s])), [CAST(%s, %[2]s)])[1]",
				c.fromText, clickhouse.Quote(c.Type), c.carrier(), otherwise)
		}
		definitions = append(definitions, fmt.Sprintln(quoteName(c.Name), c.Type, kind, expression))
	}
	// Whoever made the real table has allowed its types.
	settings := url.Values{
		"allow_suspicious_low_cardinality_types": {"1"}, "allow_suspicious_fixed_string_types": {"1"}, "allow_suspicious_variant_types": {"1"}, "flatten_nested": {"0"},
	}
	// Without merges the same file is read back in the same blocks, which deduplication numbers.
	const engine = "MergeTree ORDER BY tuple() SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0, parts_to_delay_insert = 100000, parts_to_throw_insert = 100000"
	return s, s.exec(ctx, settings, fmt.Sprintf("CREATE TEMPORARY TABLE %s (%s) ENGINE = %s", s.name, strings.Join(definitions, ", "), engine), nil)
}

func insertRows(table, columns string) string {
	return fmt.Sprintf("INSERT INTO %s (%s) FORMAT RowBinaryWithDefaults", table, columns)
}

// forRows adds the settings that an encoder's rows need.
func forRows(settings url.Values) url.Values {
	settings.Set("input_format_binary_read_json_as_string", "1")
	settings.Set("input_format_defaults_for_omitted_fields", "1")
	return settings
}

func (s *stage) fill(ctx context.Context, file *encoder) error {
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	columns, err := file.open(reading)
	if err != nil {
		return err
	}
	var names []string
	for _, c := range columns {
		if c.fromText != "" {
			names = append(names, c.carrier())
		} else {
			names = append(names, quoteName(c.Name))
		}
	}
	rows, send := io.Pipe()
	inserted := make(chan error, 1)
	go func() {
		err := s.exec(ctx, forRows(url.Values{}), insertRows(s.name, strings.Join(append(names, lineColumn), ", ")), rows)
		stop(err)
		_ = rows.Close()
		inserted <- err
	}()
	// The insert ends normally even after a bad row, which leaves the session free to drop the table.
	err = file.writeTo(send, true)
	_ = send.Close()
	if refusal := <-inserted; refusal != nil && (err == nil || errors.Is(err, io.ErrClosedPipe)) {
		return refusal
	}
	return err
}

func (s *stage) commit(ctx context.Context, settings url.Values) error {
	id := s.name
	settings.Set("query_id", id)
	settings.Set("max_threads", "1")
	settings.Set("max_insert_threads", "1")
	if !s.unchecked {
		// check has applied the limit. These blocks may be cut elsewhere, and must not fail on it halfway.
		settings.Set("throw_on_max_partitions_per_insert_block", "0")
	}
	columns := nameList(filter(s.table.columns, (*column).insertable))
	err := s.exec(ctx, settings, fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %s", s.table.SQL(), columns, s.name), nil)
	if errors.Is(err, lockengine.Unavailable) {
		err = s.outcome(ctx, lease.Tag(s.holding.ID)+"-"+id, err)
	}
	return mayBePartial(err, s.table)
}

// outcome follows a statement whose connection broke. ClickHouse goes on with
// it, and releasing the lock now would kill it halfway. If its end cannot be learned, outcome returns broken.
func (s *stage) outcome(ctx context.Context, queryID string, broken error) error {
	// ClickHouse writes its log every 7.5 s by default.
	const patience = 20 * time.Second
	type row struct {
		Exception string `json:"message"`
	}
	account, where := s.warehouse.Account(), " WHERE query_id = "+clickhouse.Quote(queryID)
	for seen := time.Now(); time.Since(seen) < patience && task.Sleep(ctx, 250*time.Millisecond); {
		if running, _ := clickhouse.Query[row](ctx, account, "SELECT '' AS message FROM system.processes"+where); len(running) > 0 {
			seen = time.Now()
			continue
		}
		ended, _ := clickhouse.Query[row](ctx, account, "SELECT exception AS message FROM system.query_log"+where+" AND event_date >= yesterday() AND type != 'QueryStart'")
		switch {
		case len(ended) == 0:
		case ended[0].Exception == "":
			return nil
		default:
			return lockengine.Errorf(lockengine.Failed, "%s", ended[0].Exception)
		}
	}
	return broken
}

// discard frees the disk early. If it fails, the table goes with the session.
func (s *stage) discard(ctx context.Context) {
	_ = s.exec(ctx, url.Values{"max_table_size_to_drop": {"0"}}, "DROP TEMPORARY TABLE IF EXISTS "+s.name, nil)
}
