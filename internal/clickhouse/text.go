package clickhouse

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Column returns the first column of a query, which must hold strings. It adds
// nothing to the SQL, and keeps the query out of the query log.
func (a *Account) Column(ctx context.Context, sql string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*queryTimeout)
	defer cancel()
	params := url.Values{"default_format": {"JSONCompactEachRow"}, "log_queries": {"0"}}
	maps.Copy(params, a.inDatabase())
	body, err := a.post(ctx, sql, params)
	if hasCode(err, codeConstraint, codeReadOnly) {
		params.Del("log_queries")
		body, err = a.post(ctx, sql, params)
	}
	if err != nil {
		return nil, err
	}
	var column []string
	for dec := json.NewDecoder(strings.NewReader(body)); dec.More(); {
		var row [1]string
		if err := dec.Decode(&row); err != nil {
			return nil, fmt.Errorf("reading ClickHouse's answer: %w", err)
		}
		column = append(column, row[0])
	}
	return column, nil
}

// Send posts body through a holder's fence exactly as it is, and returns the
// number of rows written. The request is never repeated: an error that is not an
// Exception leaves it unknown whether ClickHouse ran it.
func Send(ctx context.Context, fence http.RoundTripper, params url.Values, body io.Reader) (written int64, err error) {
	all := url.Values{"wait_end_of_query": {"1"}}
	maps.Copy(all, params)
	// Without a GetBody, net/http cannot send the request a second time.
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://clickhouse/?"+all.Encode(), io.NopCloser(body))
	if err != nil {
		return 0, err
	}
	resp, err := fence.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<16))
		if code, _ := strconv.Atoi(resp.Header.Get("X-ClickHouse-Exception-Code")); code != 0 {
			return 0, &Exception{Code: code, Message: exceptionText(message)}
		}
		return 0, fmt.Errorf("ClickHouse's address answered %s", resp.Status)
	}
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0, err
	}
	var summary struct {
		Written int64 `json:"written_rows,string"`
	}
	_ = json.Unmarshal([]byte(resp.Header.Get("X-ClickHouse-Summary")), &summary) // The count is only for show.
	return summary.Written, nil
}

// GoesOn reports whether err only says that ClickHouse stopped waiting for some
// replica. The statement is still carried out.
func GoesOn(err error) bool {
	return hasCode(err, codeTimeout) && strings.Contains(err.Error(), "distributed_ddl_task_timeout") ||
		hasCode(err, codeUnfinished) && strings.Contains(err.Error(), "asynchronously")
}

// Finished reports whether a mutation that is no longer unfinished was carried
// out. A killed one is not listed at all, while a table always lists its newest finished ones.
func (w *Warehouse) Finished(ctx context.Context, m Mutation) (bool, error) {
	// What one replica has finished, the others fetch.
	answers, silent, err := everywhere[struct{}](ctx, w, fmt.Sprintf(
		"SELECT 1 FROM system.mutations WHERE is_done AND database = %s AND table = %s AND mutation_id = %s AND toUInt32(create_time) = %d",
		Quote(m.Database), Quote(m.Name), Quote(m.ID), m.Created))
	return silent[m.Replica] != "" || len(answers) > 0, err
}
