package cli

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/schemachange/upload"
)

var formatOfExtension = map[string]upload.Format{
	".csv": upload.CSV, ".tsv": upload.TSV, ".tab": upload.TSV, ".jsonl": upload.JSONLines, ".ndjson": upload.JSONLines,
}

func (a *app) changeUpload() *cobra.Command {
	var flags sendFlags
	var options upload.Options
	cmd := &cobra.Command{
		Use:   "upload TABLE FILE",
		Short: "Add rows from CSV, TSV or JSON lines to a table",
		Long: `Adds a file's rows to a table under its lock. CSV and TSV begin with a line of
column names. FILE may be - for stdin.

Each value is stored as written, or the upload fails with its line and column.
Rows are stored only once all of them have been checked.`,
		Example: "  gunzip -c customers.csv.gz | tablelock change upload dwh.customers - --format csv",
		Args:    nonEmpty(2),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			if options.Format == "" {
				options.Format = formatOfExtension[strings.ToLower(filepath.Ext(args[1]))]
			}
			if !rest.UploadRowsParamsFormat(options.Format).Valid() {
				return usagef("give --format csv, tsv or jsonl")
			}
			if err := options.Validate(); err != nil {
				return err
			}
			database, err := flags.database.get()
			if err != nil {
				return err
			}
			if info, err := os.Stat(args[1]); err == nil && info.Size() > upload.MaxBytes {
				return upload.ErrTooLarge
			}
			rows, err := a.openInput(args[1])
			if err != nil {
				return err
			}
			defer rows.Close()
			params := &rest.UploadRowsParams{
				ID: new(flags.newID()), Table: args[0], Database: optional(database), Format: rest.UploadRowsParamsFormat(options.Format),
				Delimiter: optional(options.Delimiter), Escapes: optional(rest.UploadRowsParamsEscapes(options.Escapes)),
				DateOrder: optional(rest.UploadRowsParamsDateOrder(options.DateOrder)), DecimalSeparator: optional(options.DecimalSeparator),
				SkipLines: &options.SkipLines, SkipUnknownColumns: &options.SkipUnknownColumns,
			}
			resp, err := c.UploadRowsWithBodyWithResponse(ctx, params, rest.BytesType, rows)
			if err != nil {
				return mayHaveArrived(ctx, "upload", *params.ID, err)
			}
			for _, note := range resp.JSON200.Notes {
				sayf(a.stderr, "Note: %s.", note)
			}
			return a.conclude(ctx, c, resp.JSON200, true)
		}),
	}
	f := cmd.Flags()
	f.StringVar((*string)(&options.Format), "format", "", "csv, tsv or jsonl (default: by the file's extension)")
	f.StringVar(&options.Delimiter, "delimiter", "", "what separates the values of CSV (default: the comma, semicolon, tab or | in the header)")
	f.StringVar(&options.Escapes, "escapes", "", "for TSV: backslash as ClickHouse writes it, or none as a spreadsheet does (default: by the file)")
	f.StringVar(&options.DateOrder, "date-order", "", "dmy or mdy, for dates such as 03/04/2024")
	f.StringVar(&options.DecimalSeparator, "decimal-separator", "", "a comma or a point; once it is given, numbers may have thousands separators")
	f.IntVar(&options.SkipLines, "skip-lines", 0, "ignore this many lines at the top of the file")
	f.BoolVar(&options.SkipUnknownColumns, "skip-unknown-columns", false, "ignore the columns that the table does not take")
	flags.addID(cmd)
	flags.database.add(cmd)
	return cmd
}
