package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/proxy/httprelay"
	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// upstream is the way to ClickHouse for clients, who bring their own credentials.
type upstream struct {
	account *clickhouse.Account
	host    string
	// tls is nil unless the account's address is an https one.
	tls  *tls.Config
	http *httprelay.Transport
	// native is the configured address. Without one, ClickHouse is asked, and its answer kept in found.
	native string
	found  atomic.Pointer[string]
}

func newUpstream(account *clickhouse.Account, native string) *upstream {
	address := url.URL{Host: account.Host}
	u := &upstream{account: account, host: address.Hostname(), tls: account.AnonymousTLS(), native: native}
	port := address.Port()
	if port == "" {
		port = account.Scheme // The dialer knows the ports of http and https.
	}
	u.http = httprelay.NewTransport(net.JoinHostPort(u.host, port), u.tls)
	return u
}

func (u *upstream) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Header.Set(clickhouse.ProxyHeader, "1")
	req.Host = u.account.Host
	return u.http.RoundTrip(req)
}

func (u *upstream) dialNative(ctx context.Context) (net.Conn, error) {
	if u.native != "" {
		return relay.Dial(ctx, u.native, u.tls)
	}
	address, err := u.findNative(ctx)
	if err != nil {
		return nil, relay.NetworkError.Errorf("cannot ask ClickHouse for its native port, and proxy.clickhouse_native is not set: %v", err)
	}
	conn, err := relay.Dial(ctx, address, u.tls)
	if err != nil {
		u.found.Store(nil)
		return nil, fmt.Errorf("%w; if its native protocol is elsewhere, set proxy.clickhouse_native", err)
	}
	return conn, nil
}

func (u *upstream) findNative(ctx context.Context) (string, error) {
	if found := u.found.Load(); found != nil {
		return *found, nil
	}
	sql := "SELECT toString(tcpPort())"
	if u.tls != nil {
		sql = "SELECT toString(getServerPort('tcp_port_secure'))"
	}
	ports, err := u.account.Column(ctx, sql)
	if err != nil {
		return "", err
	}
	if len(ports) != 1 {
		return "", fmt.Errorf("the answer has %d rows", len(ports))
	}
	address := net.JoinHostPort(u.host, ports[0])
	u.found.Store(&address)
	return address, nil
}
