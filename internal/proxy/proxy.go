// Package proxy puts the relays of both protocols and a locker in front of one ClickHouse.
package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/proxy/httprelay"
	"github.com/tablelock/tablelock/internal/proxy/locker"
	"github.com/tablelock/tablelock/internal/proxy/native"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/lockengine"
)

// grace is how long running statements get to end at shutdown.
const grace = 15 * time.Second

// Proxy listens on the configured addresses.
type Proxy struct {
	// HTTP and Native are the addresses that it has bound. One may be empty.
	HTTP, Native string

	config                       config.Config
	clickHouse                   *upstream
	httpListener, nativeListener net.Listener

	// These are set by Serve.
	locker *locker.Locker
	waits  *waits
	http   *httprelay.Server
	native *native.Server
}

// Listen binds the addresses, with TLS unless certificate is nil. The account says where
// ClickHouse is, and is never lent to a client. Connections are not answered until Serve.
func Listen(ctx context.Context, cfg config.Config, certificate *tls.Config, account *clickhouse.Account) (_ *Proxy, err error) {
	p := &Proxy{config: cfg, clickHouse: newUpstream(account, cfg.Proxy.ClickHouseNative)}
	if p.httpListener, p.HTTP, err = bind(ctx, "proxy.http", cfg.Proxy.HTTP, certificate); err != nil {
		return nil, err
	}
	if p.nativeListener, p.Native, err = bind(ctx, "proxy.native", cfg.Proxy.Native, certificate); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func bind(ctx context.Context, key, address string, certificate *tls.Config) (net.Listener, string, error) {
	if address == "" {
		return nil, "", nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, "", lockengine.Errorf(lockengine.Failed, "%v; choose another address for %s", err, key)
	}
	if certificate != nil {
		listener = tls.NewListener(listener, certificate)
	}
	return listener, listener.Addr().String(), nil
}

// Serve starts answering, with locks from that client, and registers its metrics. ctx bounds only the start.
func (p *Proxy) Serve(ctx context.Context, locks *holder.Client, registry prometheus.Registerer) (err error) {
	settings := p.config.Proxy
	opts := locker.Options{Holder: locks, Log: locks.Log, MaxWait: settings.MaxWait}
	if len(settings.Tables) > 0 {
		opts.Locks = p.config.ProxyLocks
	}
	if p.locker, err = locker.New(ctx, opts); err != nil {
		return err
	}
	p.waits = limitWaits(p.locker, settings.MaxWaiting)
	metered, collectors := newMeter(p.waits)
	registry.MustRegister(collectors...)
	if p.httpListener != nil {
		p.http = httprelay.NewServer(httprelay.Relay{Locker: metered, ClickHouse: p.clickHouse}, settings.MaxConnections)
		p.http.Handler = marked(p.http.Handler)
		go func() { _ = p.http.Serve(p.httpListener) }() // It ends only when it is closed.
	}
	if p.nativeListener != nil {
		p.native = native.Serve(p.nativeListener, native.Options{Locker: metered, Dial: p.clickHouse.dialNative, MaxConnections: settings.MaxConnections})
	}
	return nil
}

// marked lets tablelock's own clients see that they have reached a proxy, and refuses what another proxy sends.
func marked(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(clickhouse.ProxyHeader, "1")
		if r.Header.Get(clickhouse.ProxyHeader) != "" {
			httprelay.Refuse(w, r, relay.BadArguments.Errorf("the proxy's CLICKHOUSE_URL leads to a proxy; give it ClickHouse's own address"))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Close refuses the statements that wait, gives those that run a while to end, and releases every lease.
func (p *Proxy) Close() {
	if p.waits != nil {
		p.waits.stop()
		p.drain()
		p.locker.Close()
	}
	for _, listener := range []net.Listener{p.httpListener, p.nativeListener} {
		if listener != nil {
			_ = listener.Close()
		}
	}
	p.clickHouse.http.Close()
}

func (p *Proxy) drain() {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	var both sync.WaitGroup
	defer both.Wait()
	if p.http != nil {
		both.Go(func() { p.http.Stop(ctx) })
	}
	if p.native != nil {
		both.Go(func() { p.native.Shutdown(ctx) })
	}
}
