package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"

	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/server"
)

// relayVar makes this program a relay in front of ClickHouse, and says which.
const relayVar = "TABLELOCK_BENCH_RELAY"

// relayApplication names a proxy's connections in pg_stat_activity.
const relayApplication = "bench-proxy"

// nativeVar holds ClickHouse's native address.
const nativeVar = "TABLELOCK_BENCH_NATIVE"

const (
	realProxy = "proxy"
	bareRelay = "bare relay"
)

func init() {
	switch os.Getenv(relayVar) {
	case realProxy:
		exit(serveProxy())
	case bareRelay:
		exit(serveBare())
	}
}

// route is a way to ClickHouse.
type route struct {
	name, http, native string
	pid                int
}

// startRelay runs one in a process of its own, until stop.
func (b *bench) startRelay(ctx context.Context, which string) (r route, stop func(), _ error) {
	self, err := os.Executable()
	if err != nil {
		return r, nil, err
	}
	cmd := exec.CommandContext(ctx, self) // It is this program.
	cmd.Env = append(os.Environ(), relayVar+"="+which, "PGAPPNAME="+relayApplication, nativeVar+"="+b.stack.ClickHouseNodes[0].NativeAddr,
		"DATABASE_URL="+b.stack.DatabaseURL, "CLICKHOUSE_URL="+b.clickHouseURL(), "TEMPORAL_ADDRESS="+b.stack.TemporalAddress)
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return r, nil, err
	}
	r, stop = route{name: which, pid: cmd.Process.Pid}, func() { _ = errors.Join(stdin.Close(), cmd.Wait()) }
	if _, err := fmt.Fscanln(stdout, &r.http, &r.native); err != nil {
		stop()
		return r, nil, fmt.Errorf("the %s did not start: %w", which, err)
	}
	return r, stop, nil
}

// serveProxy prints its addresses, and serves until stdin closes.
func serveProxy() error {
	cfg := config.Default()
	cfg.Proxy.HTTP, cfg.Proxy.Native = "127.0.0.1:0", "127.0.0.1:0"
	s, err := server.Start(context.Background(), server.Options{
		OnlyProxy: true, Config: cfg, DatabaseURL: os.Getenv("DATABASE_URL"), ClickHouseURL: os.Getenv("CLICKHOUSE_URL"),
		Temporal: client.Options{HostPort: os.Getenv("TEMPORAL_ADDRESS")},
	})
	if err != nil {
		return err
	}
	fmt.Println(s.Proxy.HTTP, s.Proxy.Native)
	_, _ = io.Copy(io.Discard, os.Stdin)
	return s.Close()
}

// serveBare is the least that any proxy must do: httputil.ReverseProxy, and io.Copy between two sockets.
func serveBare() error {
	target, parseErr := url.Parse(os.Getenv("CLICKHOUSE_URL"))
	web, webErr := net.Listen("tcp", "127.0.0.1:0")
	native, nativeErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(parseErr, webErr, nativeErr); err != nil {
		return err
	}
	reverse := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host})
	reverse.Transport = &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}
	go func() { _ = http.Serve(web, reverse) }()
	pipe := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from)
	}
	go func() {
		for {
			front, err := native.Accept()
			if err != nil {
				return
			}
			if back, err := net.Dial("tcp", os.Getenv(nativeVar)); err == nil {
				go pipe(back, front)
				go pipe(front, back)
			}
		}
	}()
	fmt.Println(web.Addr(), native.Addr())
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}
