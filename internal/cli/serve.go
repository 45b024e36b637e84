package cli

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/server"
)

func init() { register((*app).serve) }

func (a *app) serve() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the API, the page and the lock worker against existing services",
		Long: `Runs until it is interrupted. Any number of servers may run at once.
It runs the proxy too, if the configuration gives that an address.

It reads DATABASE_URL, CLICKHOUSE_URL (an HTTP address) and Temporal's standard
variables, such as TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE and TEMPORAL_API_KEY.
It waits for a service that is down, and exits if one refuses those settings.

Every call needs a token. 'tablelock user bootstrap EMAIL' makes the first.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context(), a) },
	}
	f.define(cmd)
	cmd.Flags().StringVar(&f.listen, "listen", "", "the address to serve on (default: the file's, or "+config.Default().Listen+")")
	return cmd
}

// serveFlags serve both serve and proxy.
type serveFlags struct {
	path, listen, level, format string
	onlyProxy                   bool
}

func (f *serveFlags) define(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.path, "config", "", "the configuration file (default: "+defaultConfig+", if there is one)")
	cmd.Flags().StringVar(&f.level, "log-level", "info", "debug, info, warn or error")
	cmd.Flags().StringVar(&f.format, "log-format", "json", "json or text")
}

func (f *serveFlags) run(ctx context.Context, a *app) (err error) {
	opts := server.Options{DatabaseURL: os.Getenv("DATABASE_URL"), ClickHouseURL: os.Getenv("CLICKHOUSE_URL"), OnlyProxy: f.onlyProxy, Monitored: f.listen != ""}
	if opts.Config, err = loadConfig(f.path); err != nil {
		return err
	}
	if f.onlyProxy && !opts.Config.Proxy.Enabled() {
		return usagef(`the proxy has no address; put one in %s, as in: proxy: {http: ":8124", native: ":9001"}`, cmp.Or(f.path, defaultConfig))
	}
	opts.Config.Listen = cmp.Or(f.listen, opts.Config.Listen)
	if opts.Log, err = a.logger(f.level, f.format); err != nil {
		return err
	}
	if opts.Temporal, err = envconfig.LoadDefaultClientOptions(); err != nil {
		return usagef("cannot read Temporal's settings: %v", err)
	}
	s, err := server.Start(ctx, opts)
	if errors.Is(err, context.Canceled) {
		return nil // It was told to stop while it waited for PostgreSQL.
	} else if err != nil {
		return err
	}
	if !f.onlyProxy {
		if found, err := s.Service.Directory.HasAdmin(ctx); err == nil && !found {
			opts.Log.Warn("there is no admin yet; make one with 'tablelock user bootstrap EMAIL'")
		}
	}
	select {
	case <-ctx.Done():
	case <-s.Failed():
	}
	return s.Close()
}

const defaultConfig = "tablelock.yaml"

// loadConfig reads the file at path, or with no path the working folder's, if it has one.
func loadConfig(path string) (config.Config, error) {
	if path != "" {
		return config.Load(path)
	}
	if _, err := os.Stat(defaultConfig); os.IsNotExist(err) {
		return config.Default(), nil
	}
	return config.Load(defaultConfig)
}

// logger writes to stderr.
func (a *app) logger(level, format string) (*zap.Logger, error) {
	least, err := zapcore.ParseLevel(level)
	if err != nil {
		return nil, usagef("--log-level must be debug, info, warn or error")
	}
	fields := zap.NewProductionEncoderConfig()
	fields.EncodeTime, fields.EncodeDuration = zapcore.RFC3339NanoTimeEncoder, zapcore.StringDurationEncoder
	var encoder zapcore.Encoder
	switch format {
	case "json":
		encoder = zapcore.NewJSONEncoder(fields)
	case "text":
		encoder = zapcore.NewConsoleEncoder(fields)
	default:
		return nil, usagef("--log-format must be json or text")
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(a.stderr)), least)), nil
}
