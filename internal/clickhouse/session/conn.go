package session

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// Open returns a clickhouse-go connection whose every statement goes through the fence.
func (f *Fence) Open() (driver.Conn, error) {
	return ch.Open(&ch.Options{
		Protocol:      ch.HTTP,
		Addr:          []string{f.Account.Host},
		MaxOpenConns:  64,
		MaxIdleConns:  8,
		TransportFunc: func(*http.Transport) (http.RoundTripper, error) { return driverTransport{f}, nil },
	})
}

// The driver begins each connection by asking for the server's version and time
// zone. Every lease has connections of its own, so that would add a query to each,
// and the answer is reused for a while. If the driver's wording changes, the
// question is simply sent each time.
const (
	helloSQL   = "SELECT displayName(), version(), revision(), serverTimezone(), toUInt8(getSetting('readonly'))"
	helloLasts = time.Minute
)

type hello struct {
	at     time.Time
	header http.Header
	body   []byte
}

// hellos has the last answer for each user and address.
var hellos sync.Map

type driverTransport struct{ *Fence }

func (t driverTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !isHello(req) {
		return t.Fence.RoundTrip(req)
	}
	key := t.Account.String() + "?" + t.Account.Settings.Encode()
	known, _ := hellos.Load(key)
	h, _ := known.(hello)
	if time.Since(h.at) > helloLasts {
		resp, err := t.Fence.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusOK {
			return resp, err
		}
		defer resp.Body.Close()
		h = hello{at: time.Now(), header: resp.Header}
		if h.body, err = io.ReadAll(resp.Body); err != nil {
			return nil, err
		}
		hellos.Store(key, h)
	}
	return &http.Response{StatusCode: http.StatusOK, Header: h.header.Clone(), Body: io.NopCloser(bytes.NewReader(h.body)), ContentLength: int64(len(h.body)), Request: req}, nil
}

func isHello(req *http.Request) bool {
	if req.ContentLength != int64(len(helloSQL)) || req.GetBody == nil {
		return false
	}
	body, err := req.GetBody()
	if err != nil {
		return false
	}
	text, err := io.ReadAll(body)
	return err == nil && string(text) == helloSQL
}
