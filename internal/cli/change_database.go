package cli

import (
	"cmp"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/lockengine"
)

// databaseFlag is --database.
type databaseFlag struct{ cmd *cobra.Command }

func (f *databaseFlag) add(cmd *cobra.Command) {
	f.cmd = cmd
	cmd.Flags().String("database", "", "the `database` of tables named without one (default: that of CLICKHOUSE_URL, or else the server's)")
}

// get returns the database to send, or "" to leave it to the server. An empty
// flag, as from an unset variable, is refused: the change would land elsewhere.
func (f databaseFlag) get() (string, error) {
	if flag := f.cmd.Flag("database"); flag.Changed {
		return flag.Value.String(), lockengine.CheckName("database", flag.Value.String())
	}
	return callersDatabase()
}

// callersDatabase returns the database that CLICKHOUSE_URL names, if it names
// one. Nothing connects to the address, so it may be a native one too.
func callersDatabase() (string, error) {
	address := strings.TrimSpace(os.Getenv("CLICKHOUSE_URL"))
	// Under 'tablelock run' it may have been pointed at the gateway, whose address names no database.
	if gateway := os.Getenv("TABLELOCK_CLICKHOUSE_URL"); gateway != "" && address == gateway {
		address = os.Getenv("TABLELOCK_CLICKHOUSE_UPSTREAM")
	}
	u, err := url.Parse(address)
	if err != nil {
		// The parser's own message would repeat the password.
		return "", usagef("cannot read the database in CLICKHOUSE_URL; percent-encode its special characters, or give --database")
	}
	database := cmp.Or(u.Query().Get("database"), strings.Trim(u.Path, "/"))
	if database == "" || u.Host == "" {
		return "", nil
	}
	return database, lockengine.CheckName("database in CLICKHOUSE_URL", database)
}

// inCallersDatabase completes a table's name, or leaves that to the server.
func inCallersDatabase(name string) (string, error) {
	database, err := callersDatabase()
	if table, parseErr := lockengine.ParseTable(name, database); parseErr == nil {
		return table.String(), nil
	} else if name == "" {
		return "", nil
	}
	return name, err
}
