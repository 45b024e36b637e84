package session

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/tablelock/tablelock/internal/clickhouse"
)

// Send posts body through a holder's fence exactly as it is, and returns the
// number of rows written. The request is never repeated: an error that is not an
// Exception leaves it unknown whether ClickHouse ran it.
func Send(ctx context.Context, fence http.RoundTripper, params url.Values, body io.Reader) (written int64, err error) {
	return send(ctx, fence, params, body, io.Discard)
}

func send(ctx context.Context, fence http.RoundTripper, params url.Values, body io.Reader, answer io.Writer) (written int64, err error) {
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
			return 0, &clickhouse.Exception{Code: code, Message: clickhouse.ExceptionText(message)}
		}
		return 0, fmt.Errorf("ClickHouse's address answered %s", resp.Status)
	}
	if _, err := io.Copy(answer, resp.Body); err != nil {
		return 0, err
	}
	var summary struct {
		Written int64 `json:"written_rows,string"`
	}
	_ = json.Unmarshal([]byte(resp.Header.Get("X-ClickHouse-Summary")), &summary) // The count is only for show.
	return summary.Written, nil
}
