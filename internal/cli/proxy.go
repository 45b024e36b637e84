package cli

import "github.com/spf13/cobra"

func init() { register((*app).proxy) }

func (a *app) proxy() *cobra.Command {
	f := serveFlags{onlyProxy: true}
	cmd := &cobra.Command{
		Use:   "proxy",
		Short: "Run only the proxy, through which any ClickHouse client takes locks",
		Long: `Runs until it is interrupted, on the addresses in the keys proxy.http and
proxy.native. Any number of proxies may run at once, beside at least one server.

It reads the same variables as 'tablelock serve'. CLICKHOUSE_URL says where
ClickHouse is. Its account is never lent: each client logs in as its own user.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context(), a) },
	}
	f.define(cmd)
	cmd.Flags().StringVar(&f.listen, "listen", "", "the address for /healthz, /readyz and /metrics (default: none)")
	return cmd
}
