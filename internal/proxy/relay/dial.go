package relay

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// Dial connects to ClickHouse, with TLS unless config is nil.
func Dial(ctx context.Context, address string, config *tls.Config) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: 5 * time.Second}
	if config == nil {
		return dialer.DialContext(ctx, "tcp", address)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", address)
}
