package gateway

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	intervalSetting = "http_headers_progress_interval_ms"
	progressHeader  = "X-Clickhouse-Progress"

	// minProgressInterval keeps two days of progress headers within the 10 MiB
	// that Go reads of a response's head.
	minProgressInterval = 5 * time.Second
)

// fenced is the relay's way to ClickHouse. Through a fence a response's progress headers
// arrive together, and a long query's would pass a client's limit, so it keeps only the last.
type fenced struct{ fence http.RoundTripper }

func (f fenced) RoundTrip(req *http.Request) (*http.Response, error) {
	params := req.URL.Query()
	if on, _ := strconv.ParseBool(params.Get("send_progress_in_http_headers")); on {
		ms, _ := strconv.ParseInt(params.Get(intervalSetting), 10, 32)
		params.Set(intervalSetting, strconv.FormatInt(max(ms, minProgressInterval.Milliseconds()), 10))
		req.URL.RawQuery = params.Encode()
	}
	resp, err := f.fence.RoundTrip(req)
	switch {
	case errors.Is(err, lockengine.Unavailable):
		return nil, relay.NetworkError.Errorf("%v", err)
	case lockengine.CodeOf(err) != "":
		return nil, relay.AccessDenied.Errorf("%s: %v", lockengine.CodeOf(err), err)
	case err != nil:
		return nil, err
	}
	if all := resp.Header[progressHeader]; len(all) > 1 {
		resp.Header[progressHeader] = all[len(all)-1:]
	}
	return resp, nil
}
