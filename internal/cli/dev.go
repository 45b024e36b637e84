package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/api/page"
	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/dev/sample"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/proxy"
	"github.com/tablelock/tablelock/internal/server"
	"github.com/tablelock/tablelock/lockengine"
)

func init() { register((*app).dev) }

const (
	defaultDevDir = ".tablelock"
	devAdmin      = "admin@example.com"
)

// devRun is one run of the dev command.
type devRun struct {
	*app
	dir, listen, configPath, logLevel string
	sample                            bool

	cfg   config.Config
	log   *zap.Logger
	stack *devstack.Stack
}

func (a *app) dev() *cobra.Command {
	d := &devRun{app: a}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run tablelock with Temporal, PostgreSQL and ClickHouse on this machine",
		Long: `Runs the whole stack on loopback until it is interrupted, and keeps its data.

A service whose address is in DATABASE_URL, CLICKHOUSE_URL or TEMPORAL_ADDRESS is
used as it is. The others are started, and installed first if need be.

When everything is ready, the file env in the data folder has the variables that
commands and workers need, with a token that has every permission.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := d.run(cmd.Context())
			if interrupted := cmd.Context().Err(); interrupted != nil && errors.Is(err, interrupted) {
				return nil
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&d.dir, "dir", defaultDevDir, "the folder that keeps the data")
	flags.StringVar(&d.listen, "listen", "", "the address to serve on; port 0 picks free ports for everything (default: the file's, or "+config.Default().Listen+")")
	flags.StringVar(&d.configPath, "config", "", "the configuration file (default: "+defaultConfig+", if there is one)")
	flags.StringVar(&d.logLevel, "log-level", "warn", "debug, info, warn or error")
	flags.BoolVar(&d.sample, "sample", false, "keep sample loads running, so that the page has something to show")
	return cmd
}

func (d *devRun) run(ctx context.Context) (err error) {
	if d.cfg, err = loadConfig(d.configPath); err != nil {
		return err
	}
	if d.log, err = d.logger(d.logLevel, "text"); err != nil {
		return err
	}
	d.cfg.Listen = cmp.Or(d.listen, d.cfg.Listen)
	host, port, err := net.SplitHostPort(d.cfg.Listen)
	if err != nil {
		return usagef("--listen must be a host and port, such as %s", config.Default().Listen)
	}
	if d.dir == "" {
		return usagef("--dir is empty; name a folder for the data")
	}

	fmt.Fprintf(d.stderr, "Starting the stack in %s\n", plain(d.dir))
	d.stack, err = devstack.Start(ctx, devstack.Options{
		Dir: d.dir, StandardPorts: port != "0", Progress: d.stderr,
		Given: devstack.Given{
			DatabaseURL: os.Getenv("DATABASE_URL"), ClickHouseURL: os.Getenv("CLICKHOUSE_URL"), TemporalAddress: os.Getenv("TEMPORAL_ADDRESS"),
		},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.stack.Close()) }()
	if d.dir == defaultDevDir {
		// The folder holds passwords, and usually lies in a project.
		if err := devstack.WriteFile(filepath.Join(d.dir, ".gitignore"), []byte("*\n")); err != nil {
			return err
		}
	}
	if port == "0" {
		free, err := d.stack.Port("tablelock", 0)
		if err != nil {
			return err
		}
		d.cfg.Listen = net.JoinHostPort(host, strconv.Itoa(free))
	}
	if err := d.placeProxy(port == "0"); err != nil {
		return err
	}
	return d.serve(ctx)
}

// placeProxy gives each protocol a port on loopback, unless the file names its address.
func (d *devRun) placeProxy(freePorts bool) error {
	p := &d.cfg.Proxy
	p.ClickHouseNative = cmp.Or(p.ClickHouseNative, d.stack.ClickHouseNodes[0].NativeAddr)
	for _, listener := range []struct {
		name     string
		address  *string
		standard int
	}{{"proxy_http", &p.HTTP, 8124}, {"proxy_native", &p.Native, 9001}} {
		if *listener.address == "" || freePorts {
			port, err := d.stack.Port(listener.name, listener.standard)
			if err != nil {
				return err
			}
			*listener.address = net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
		}
	}
	return nil
}

// proxyURLs are the proxy's addresses, with the user of the stack's ClickHouse address.
func proxyURLs(p *proxy.Proxy, opts server.Options) (overHTTP, native string, _ error) {
	account, err := clickhouse.ParseAccount(opts.ClickHouseURL)
	if err != nil {
		return "", "", err
	}
	h, n := account.LoginAt("http", p.HTTP), account.LoginAt("clickhouse", p.Native)
	if database := account.Database(); database != "default" {
		n.Path = "/" + database
	}
	if opts.Config.Proxy.TLS.CertFile != "" {
		h.Scheme, n.RawQuery = "https", "secure=true"
	}
	return h.String(), n.String(), nil
}

func (d *devRun) serve(ctx context.Context) (err error) {
	opts := server.Options{
		Config: d.cfg, Log: d.log, DatabaseURL: d.stack.DatabaseURL, ClickHouseURL: d.stack.ClickHouseNodes[0].URL,
		Temporal: client.Options{HostPort: d.stack.TemporalAddress},
	}
	opts.Config.TemporalUIURL = cmp.Or(d.stack.TemporalUIURL, d.cfg.TemporalUIURL)
	if d.stack.Temporal == nil {
		if opts.Temporal, err = envconfig.LoadDefaultClientOptions(); err != nil {
			return usagef("cannot read Temporal's settings: %v", err)
		}
	}
	if d.sample {
		if err := sample.Configure(&opts.Config, d.stack.Dir()); err != nil {
			return err
		}
	}
	srv, err := server.Start(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, srv.Close()) }()
	select {
	case <-srv.Started(): // A given service may be down for now.
	case <-srv.Failed():
		return nil // Close has the cause
	case <-ctx.Done():
		return nil
	}
	if err := d.announce(ctx, srv, opts); err != nil {
		return err
	}

	if d.sample {
		sampling, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() {
			if err := sample.Run(sampling, srv.Service, srv.Temporal, d.log); err != nil {
				d.log.Error("the sample loads stopped", zap.Error(err))
			}
		})
	}
	return d.keepRunning(ctx, srv)
}

// keepRunning restarts a service that dies, as a deployment would.
func (d *devRun) keepRunning(ctx context.Context, srv *server.Server) error {
	var restart <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			fmt.Fprintln(d.stderr, "Stopping")
			return nil
		case <-srv.Failed():
			return nil // Close has the cause
		case err := <-d.stack.Died():
			fmt.Fprintf(d.stderr, "%v\nStarting it again\n", err)
			restart = time.After(time.Second)
		case <-restart:
			if err := d.stack.Revive(ctx); err != nil {
				return err
			}
		}
	}
}

// devReady is what dev prints once it is ready.
type devReady struct {
	URL           string `json:"url"`
	SignInURL     string `json:"sign_in_url"`
	TemporalUIURL string `json:"temporal_ui_url,omitempty"`
	EnvFile       string `json:"env_file"`
	ProxyHTTP     string `json:"proxy_http"`
	ProxyNative   string `json:"proxy_native"`
	// Given names the variables whose services dev did not start.
	Given []string `json:"given"`
}

func (d *devRun) announce(ctx context.Context, srv *server.Server, opts server.Options) error {
	token, err := d.token(ctx, srv.Service.Directory)
	if err != nil {
		return err
	}
	ready := devReady{URL: srv.URL, TemporalUIURL: opts.Config.TemporalUIURL, ProxyHTTP: srv.Proxy.HTTP, ProxyNative: srv.Proxy.Native, Given: d.stack.Given()}
	if ready.SignInURL, err = page.SignInLink(ctx, srv.Service, srv.URL, token); err != nil {
		return err
	}
	proxyURL, proxyNativeURL, err := proxyURLs(srv.Proxy, opts)
	if err != nil {
		return err
	}
	ready.EnvFile, err = d.stack.WriteEnv([]devstack.Var{
		{Name: "TABLELOCK_URL", Value: srv.URL},
		{Name: "TABLELOCK_TOKEN", Value: token},
		{Name: "TABLELOCK_PROXY_URL", Value: proxyURL},
		{Name: "TABLELOCK_PROXY_NATIVE_URL", Value: proxyNativeURL},
		{Name: "DATABASE_URL", Value: opts.DatabaseURL},
		{Name: "CLICKHOUSE_URL", Value: opts.ClickHouseURL},
		{Name: "TEMPORAL_ADDRESS", Value: d.stack.TemporalAddress},
		{Name: "TEMPORAL_NAMESPACE", Value: cmp.Or(opts.Temporal.Namespace, client.DefaultNamespace)},
	})
	if err != nil {
		return err
	}
	return report(d.app, ready, ready.print)
}

func (r devReady) print(w io.Writer) {
	fmt.Fprintf(w, "\ntablelock is ready at %s\n\n  Sign in      %s\n", r.URL, r.SignInURL)
	if r.TemporalUIURL != "" {
		fmt.Fprintf(w, "  Temporal UI  %s\n", r.TemporalUIURL)
	}
	fmt.Fprintf(w, "  Proxy        %s for HTTP, %s for the native protocol\n", r.ProxyHTTP, r.ProxyNative)
	for _, name := range r.Given {
		fmt.Fprintf(w, "  Using        the service in $%s\n", name)
	}
	fmt.Fprintf(w, "\nIn another shell:\n\n  . %s\n  tablelock locks\n\nCtrl-C stops everything, and keeps the data.\n", plain(devstack.ShellQuote(r.EnvFile)))
}

// token returns the token of earlier runs while it still has every permission,
// so that open shells keep working.
func (d *devRun) token(ctx context.Context, directory *auth.Directory) (string, error) {
	path := filepath.Join(d.stack.Dir(), "token")
	if kept, err := os.ReadFile(path); err == nil {
		owner, err := directory.Authenticate(ctx, string(kept), access.CLI)
		if err == nil && slices.Contains(owner.Roles, auth.AdminRole) {
			return string(kept), nil
		}
		if err != nil && !errors.Is(err, lockengine.Unauthenticated) {
			return "", err
		}
	}
	token, err := directory.Bootstrap(ctx, devAdmin)
	if err != nil {
		return "", err
	}
	return token, devstack.WriteFile(path, []byte(token))
}
