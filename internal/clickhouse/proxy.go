package clickhouse

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/lockengine"
)

// ProxyHeader is on every answer of tablelock's proxy, and on every request that it passes on.
const ProxyHeader = "X-Tablelock-Proxy"

// direct refuses the account if a proxy gave that answer.
func (a *Account) direct(resp *http.Response) error {
	if resp.Header.Get(ProxyHeader) == "" {
		return nil
	}
	return &reach.Refusal{
		Cause: lockengine.Errorf(lockengine.Invalid, "%s is a tablelock proxy, where tablelock would wait for its own locks", a.Host),
		Fix:   "give CLICKHOUSE_URL the address of ClickHouse itself",
	}
}

// AnonymousTLS is how the account checks ClickHouse's certificate, or nil if it uses no TLS.
// It has no certificate of its own, since ClickHouse can take one as a login.
func (a *Account) AnonymousTLS() *tls.Config {
	if a.Scheme != "https" {
		return nil
	}
	config := a.transport.TLSClientConfig.Clone()
	config.Certificates = nil
	return config
}

// CheckDirect fails if the account's address is known to lead to a proxy. An outage is no failure.
func (a *Account) CheckDirect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, a.Scheme+"://"+a.Host+"/ping", nil)
	if err != nil {
		return err
	}
	if resp, err := a.transport.RoundTrip(req); err == nil {
		defer resp.Body.Close()
		return a.direct(resp)
	}
	return nil
}

// LoginAt returns the account's user and password at a listener of this machine.
func (a *Account) LoginAt(scheme, listener string) *url.URL {
	if host, port, _ := net.SplitHostPort(listener); net.ParseIP(host).IsUnspecified() {
		listener = net.JoinHostPort("localhost", port)
	}
	return &url.URL{Scheme: scheme, User: url.UserPassword(a.User, a.password), Host: listener}
}
