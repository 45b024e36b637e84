package gateway

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	progressSetting  = "send_progress_in_http_headers"
	intervalSetting  = "http_headers_progress_interval_ms"
	progressHeader   = "X-Clickhouse-Progress"
	clickhouseHeader = "X-Clickhouse-"

	// minProgressInterval keeps two days of progress headers within the 10 MiB
	// that Go reads of a response's head.
	minProgressInterval = 5 * time.Second
)

// forward streams one request to the fence and its answer back, both at once.
func (g *Gateway) forward(w http.ResponseWriter, r *http.Request, params url.Values) {
	_ = http.NewResponseController(w).EnableFullDuplex() // It fails only for HTTP/2, which is not served.
	transport := g.fence
	if on, _ := strconv.ParseBool(params.Get(progressSetting)); on {
		ms, _ := strconv.ParseInt(params.Get(intervalSetting), 10, 32)
		asked := time.Duration(ms) * time.Millisecond
		params.Set(intervalSetting, strconv.FormatInt(max(asked, minProgressInterval).Milliseconds(), 10))
		if r.ProtoAtLeast(1, 1) {
			transport = keepAwake{next: g.fence, client: w, every: max(asked, time.Second)}
		}
	}
	proxy := httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.URL.RawQuery = params.Encode()
			pr.Out.Header.Del("Expect") // This server has answered it.
		},
		ModifyResponse: func(resp *http.Response) error {
			moveClickHouseHeaders(w.Header(), resp.Header)
			return nil
		},
		FlushInterval: -1,
		ErrorHandler:  refuse,
		ErrorLog:      silent,
	}
	proxy.ServeHTTP(w, r)
}

// moveClickHouseHeaders restores the spelling that scripts grep for. Of the
// progress headers it keeps the last: they arrive together, and a long query's
// would pass a client's limit on headers.
func moveClickHouseHeaders(to, from http.Header) {
	for name, values := range from {
		if name == progressHeader {
			values = values[len(values)-1:]
		}
		if rest, ok := strings.CutPrefix(name, clickhouseHeader); ok {
			to["X-ClickHouse-"+rest] = values
			delete(from, name)
		}
	}
}

// keepAwake stands in for progress headers, which clients ask for so that a
// long statement does not trip their read timeout. A proxy sees no header until
// the last has come, so it sends interim responses meanwhile. They have the
// status 100, the only one that Python's client skips.
type keepAwake struct {
	next   http.RoundTripper
	client http.ResponseWriter
	every  time.Duration
}

func (k keepAwake) RoundTrip(req *http.Request) (*http.Response, error) {
	answered := make(chan struct{})
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(answered)
	wg.Go(func() {
		for {
			select {
			case <-answered:
				return
			case <-time.After(k.every):
				k.client.WriteHeader(http.StatusContinue)
			}
		}
	})
	return k.next.RoundTrip(req)
}
