package upload

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// connection runs statements in the holder's one session, where its temporary tables are.
type connection struct {
	holding   *holder.Holding
	warehouse *inspect.Warehouse
}

func (s connection) exec(ctx context.Context, settings url.Values, sql string, rows io.Reader) error {
	_, err := queued.Send(ctx, s.holding, settings, sql, rows)
	return err
}

// texts returns the first column of a query, which must hold strings. It fails as exec does.
func (s connection) texts(ctx context.Context, sql string) ([]string, error) {
	answer := &recorder{next: s.holding.Transport}
	params := url.Values{"session_id": {s.holding.ID}, "default_format": {"JSONCompactColumns"}, "http_write_exception_in_output_format": {"0"}}
	_, err := session.Send(ctx, answer, params, strings.NewReader(sql))
	if refusal, ok := errors.AsType[*clickhouse.Exception](err); ok {
		return nil, lockengine.Errorf(lockengine.Failed, "%s", statement.Scrub(refusal.Message, sql))
	}
	var columns [][]string
	if err == nil {
		err = json.Unmarshal(answer.body.Bytes(), &columns)
	}
	if err != nil || len(columns) == 0 {
		return nil, err
	}
	return columns[0], nil
}

// recorder keeps the body of an answer, which clickhouse.Send reads and drops.
type recorder struct {
	next http.RoundTripper
	body bytes.Buffer
}

func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.next.RoundTrip(req)
	if err == nil {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(resp.Body, &r.body), resp.Body}
	}
	return resp, err
}

// server finds the ranges by trying them: a date beyond its type's comes back as the nearest within it.
func (s connection) server(ctx context.Context) (server, error) {
	found, err := clickhouse.Query[server](ctx, s.warehouse.Account(), `
		WITH ['0001-01-01', '9999-01-01'] AS ends
		SELECT timezone() AS zone, arrayMap(d -> toYear(toDate32(d)), ends) AS date32, arrayMap(d -> toYear(toDateTime64(d, 0, 'UTC')), ends) AS datetime64
		SETTINGS date_time_overflow_behavior = 'saturate'`)
	if err == nil && len(found) != 1 {
		err = errors.New("ClickHouse does not name its time zone")
	}
	if err != nil {
		return server{}, err
	}
	return found[0], nil
}

// Sets of ClickHouse's errors, by the names that end their messages.
var (
	// refusedAtOnce come before an insert has read a row.
	refusedAtOnce = regexp.MustCompile(`\((ACCESS_DENIED|NOT_IMPLEMENTED|READONLY|SETTING_CONSTRAINT_VIOLATION|UNKNOWN_TABLE)\)`)
	// overLimit say nothing about the rows that a query read.
	overLimit = regexp.MustCompile(`\((ACCESS_DENIED|MEMORY_LIMIT_EXCEEDED|TIMEOUT_EXCEEDED|TOO_SLOW|TOO_MANY_ROWS|TOO_MANY_BYTES|TOO_MANY_ROWS_OR_BYTES)\)`)
)

func hasCode(err error, codes *regexp.Regexp) bool {
	return err != nil && codes.MatchString(err.Error())
}
