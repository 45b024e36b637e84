package cli

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/contrib/envconfig"

	"github.com/tablelock/tablelock/internal/buildinfo"
	"github.com/tablelock/tablelock/internal/doctor"
)

func init() { register((*app).doctor) }

func (a *app) doctor() *cobra.Command {
	opts := doctor.Options{Version: buildinfo.Version()}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Prove that a deployment works, and list writers that take no lock",
		Long: `Tries the connections, ClickHouse's grants, the tag, the fence and a real lock,
and compares versions. It changes no table, and exits with 1 if a check fails.

Run it with the server's DATABASE_URL, CLICKHOUSE_URL and Temporal variables,
or with a worker's and --worker. It needs no token. It also locks through the
proxy at TABLELOCK_PROXY_URL and TABLELOCK_PROXY_NATIVE_URL, if they are set.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if opts.Since < time.Second || opts.Timeout <= 0 {
				return usagef("--since must be at least 1s, and --timeout above zero")
			}
			opts.DatabaseURL, opts.ClickHouseURL = os.Getenv("DATABASE_URL"), os.Getenv("CLICKHOUSE_URL")
			opts.ProxyURL, opts.ProxyNativeURL = os.Getenv("TABLELOCK_PROXY_URL"), os.Getenv("TABLELOCK_PROXY_NATIVE_URL")
			if opts.Temporal, err = envconfig.LoadDefaultClientOptions(); err != nil {
				return usagef("cannot read Temporal's settings: %v", err)
			}
			result := doctor.Run(cmd.Context(), opts)
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			if err := report(a, result, func(w io.Writer) { printChecks(w, result) }); err != nil || result.OK {
				return err
			}
			return exitStatus(1)
		},
	}
	cmd.Flags().BoolVar(&opts.Worker, "worker", false, "check a worker's account, which needs no right to watch others")
	cmd.Flags().DurationVar(&opts.Since, "since", 24*time.Hour, "how far back to look for writers that took no lock")
	cmd.Flags().DurationVar(&opts.Timeout, "timeout", 30*time.Second, "the longest that one check may take")
	return cmd
}

func printChecks(w io.Writer, r doctor.Report) {
	const line = "%-8s %-17s %s"
	for _, c := range r.Checks {
		status := string(c.Status)
		if c.Status == doctor.Failed {
			status = strings.ToUpper(status)
		}
		sayf(w, line, status, c.Name, strings.Join(strings.Fields(c.Message), " "))
		if c.Fix != "" {
			sayf(w, line, "", "", "Fix: "+c.Fix)
		}
	}
	if len(r.Writers) == 0 {
		return
	}
	fmt.Fprintln(w)
	printTable(w, "TABLE\tUSER\tCLIENT\tJOB\tSTATEMENTS\tLAST\tLAST QUERY ID", r.Writers, func(u doctor.Writer) []string {
		return []string{u.Table, u.User, fmt.Sprintf("%.40s", u.Client), u.Job, strconv.Itoa(u.Statements), clock(u.Last), u.QueryID}
	})
}
