package cli

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/rest"
)

var formatOfExtension = map[string]string{".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}

func (a *app) changeUpload() *cobra.Command {
	var flags sendFlags
	var format, delimiter string
	cmd := &cobra.Command{
		Use:   "upload TABLE FILE",
		Short: "Add rows from CSV, TSV or JSON lines to a table",
		Long: `Streams a file into a table under its lock. CSV and TSV begin with a line of
column names. FILE may be - for stdin.`,
		Example: "  gunzip -c customers.csv.gz | tablelock change upload dwh.customers - --format csv",
		Args:    nonEmpty(2),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			if format == "" {
				format = formatOfExtension[strings.ToLower(filepath.Ext(args[1]))]
			}
			params := &rest.UploadRowsParams{
				ID: new(flags.newID()), Table: args[0], Format: rest.UploadRowsParamsFormat(format), Delimiter: optional(delimiter),
			}
			database, err := flags.database.get()
			if err != nil {
				return err
			}
			if params.Database = optional(database); !params.Format.Valid() {
				return usagef("give --format csv, tsv or jsonl")
			}
			rows, err := a.openInput(args[1])
			if err != nil {
				return err
			}
			defer rows.Close()
			resp, err := c.UploadRowsWithBodyWithResponse(ctx, params, rest.BytesType, rows)
			if err != nil {
				return mayHaveArrived(ctx, "upload", *params.ID, err)
			}
			return a.conclude(ctx, c, resp.JSON200, true)
		}),
	}
	cmd.Flags().StringVar(&format, "format", "", "csv, tsv or jsonl (default: by the file's extension)")
	cmd.Flags().StringVar(&delimiter, "delimiter", "", "what separates the values of CSV (default: a comma)")
	flags.addID(cmd)
	flags.database.add(cmd)
	return cmd
}
