package httprelay

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// ClickHouse's headers, as net/http spells them.
const (
	clickhouseHeader  = "X-Clickhouse-"
	userHeader        = "X-Clickhouse-User"
	keyHeader         = "X-Clickhouse-Key"
	databaseHeader    = "X-Clickhouse-Database"
	certificateHeader = "X-Clickhouse-Ssl-Certificate-Auth"
	exceptionHeader   = "X-Clickhouse-Exception-Code"
	progressHeader    = "X-Clickhouse-Progress"
	forwardedHeader   = "X-Forwarded-For"
)

const (
	defaultSessionTimeout = time.Minute
	ownQueryTimeout       = 30 * time.Second
	maxOwnResult          = 16 << 20
)

// What the proxy's own queries take from a client's request: who it is and where it works, but no setting.
var (
	identityHeaders = []string{"Authorization", userHeader, keyHeader, databaseHeader, "X-Clickhouse-Quota", forwardedHeader, "User-Agent"}
	identityParams  = []string{"user", "password", "role", "quota_key", "database", "session_id", "session_timeout", "session_check"}
)

func (x *exchange) client() relay.Client {
	r, params := x.request, x.params
	basicUser, _, _ := r.BasicAuth()
	credentials := []string{r.Header.Get("Authorization"), r.Header.Get(userHeader), r.Header.Get(keyHeader), params.Get("user"), params.Get("password")}
	c := relay.Client{
		Address:        r.RemoteAddr,
		User:           cmp.Or(r.Header.Get(userHeader), basicUser, params.Get("user"), "default"),
		Login:          relay.Login(append(credentials, params["role"]...)...),
		Session:        params.Get("session_id"),
		SessionTimeout: defaultSessionTimeout,
		Query:          x.queryAsClient,
	}
	if seconds, err := strconv.ParseUint(params.Get("session_timeout"), 10, 31); err == nil {
		c.SessionTimeout = time.Duration(seconds) * time.Second
	}
	return c
}

func (x *exchange) queryAsClient(ctx context.Context, sql string) ([][]string, error) {
	// A query that is abandoned would keep the client's session locked.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ownQueryTimeout)
	defer cancel()
	params := url.Values{"default_format": {"TabSeparated"}, "wait_end_of_query": {"1"}}
	for _, name := range identityParams {
		params[name] = x.params[name]
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "/?"+params.Encode(), strings.NewReader(sql))
	if err != nil {
		return nil, err
	}
	all := x.headers()
	for _, name := range identityHeaders {
		if values, ok := all[name]; ok {
			req.Header[name] = values
		}
	}
	resp, err := x.ClickHouse.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxOwnResult))
	if code, _ := strconv.Atoi(resp.Header.Get(exceptionHeader)); code != 0 {
		return nil, &relay.Exception{Code: code, Status: resp.StatusCode, Message: strings.TrimSpace(string(text))}
	}
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %s", resp.Status)
	}
	return parseTSV(string(text)), err
}

func parseTSV(text string) (rows [][]string) {
	for line := range strings.Lines(text) {
		row := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		for i := range row {
			row[i] = relay.Unescape(row[i])
		}
		rows = append(rows, row)
	}
	return rows
}
