package cli

import (
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/api/mcp"
	"github.com/tablelock/tablelock/internal/buildinfo"
	"github.com/tablelock/tablelock/internal/model/access"
)

func init() { register((*app).mcp) }

func (a *app) mcp() *cobra.Command {
	return &cobra.Command{
		Use:   "mcp",
		Short: "Serve AI agents over the Model Context Protocol, on stdin and stdout",
		Long: `Lets an agent read locks, abort and release holders, and submit or cancel changes.
It has exactly the rights of TABLELOCK_TOKEN's owner, at the server in TABLELOCK_URL.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := connectAs(access.MCP)
			if err != nil {
				return err
			}
			database, err := callersDatabase()
			if err != nil {
				return err
			}
			// From here on stdout belongs to the protocol.
			a.reported = true
			if err := mcp.New(c, buildinfo.Version(), database).Run(cmd.Context(), &sdk.StdioTransport{}); cmd.Context().Err() == nil {
				return err
			}
			return nil
		},
	}
}
