package cli

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
)

// openInput opens a file, or stdin for "-".
func (a *app) openInput(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(a.stdin), nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, usagef("%s is a folder, not a file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, usagef("%v", err)
	}
	return f, nil
}

// sqlFile is a file of statements, and the database that they are for.
type sqlFile struct {
	content  []byte
	database *string
}

func (f sqlFile) body() io.Reader { return bytes.NewReader(f.content) }

func (a *app) readSQLFile(path string, flag databaseFlag) (sqlFile, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return sqlFile{}, usagef("%s is a folder. tablelock applies one file, and keeps no record of which ran. "+
			"To apply those that are pending, run your migration tool under 'tablelock run': see “Migration tools” in docs/guides/recipes.md", path)
	}
	database, err := flag.get()
	if err != nil {
		return sqlFile{}, err
	}
	f, err := a.openInput(path)
	if err != nil {
		return sqlFile{}, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, schemachange.MaxFileBytes+1))
	if err != nil {
		return sqlFile{}, usagef("%v", err)
	}
	if len(content) > schemachange.MaxFileBytes {
		return sqlFile{}, lockengine.Errorf(lockengine.TooLarge,
			"%s is over the limit of %d MiB; for rows, use 'tablelock change upload'", path, schemachange.MaxFileBytes>>20)
	}
	return sqlFile{content, optional(database)}, nil
}

const fileHelp = `FILE may be - for stdin. The rollback section of a file for goose, dbmate,
sql-migrate or tern is skipped.`

func (a *app) changeBatch() *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   "batch FILE",
		Short: "Apply a file of independent statements, each tried once",
		Long: `Tries each statement once, without waiting. One that fails or finds its table
busy does not stop the rest, and makes the command exit 1.

` + fileHelp,
		Args: nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			file, err := a.readSQLFile(args[0], flags.database)
			if err != nil {
				return err
			}
			if flags.dryRun || maySwap.Match(file.content) {
				switch resp, err := c.DryRunBatchWithBodyWithResponse(ctx, &rest.DryRunBatchParams{Database: file.database}, rest.BytesType, file.body()); {
				case flags.dryRun && err != nil:
					return err
				case flags.dryRun:
					return a.reportBatchPreview(resp.JSON200)
				case err == nil:
					a.warn(warningsOf(resp.JSON200))
				}
			}
			id := flags.newID()
			resp, err := resend(ctx, "batch", id, func() (*rest.RunBatchResponse, error) {
				return c.RunBatchWithBodyWithResponse(ctx, &rest.RunBatchParams{ID: &id, Database: file.database}, rest.BytesType, file.body())
			})
			if err != nil {
				return err
			}
			result := resp.JSON200
			if err := report(a, result, func(w io.Writer) { printBatch(w, result) }); err != nil || result.Failed == 0 {
				return err
			}
			return lockengine.Errorf(lockengine.Failed, "%d of %d statements were not applied", result.Failed, len(result.Items))
		}),
	}
	flags.addID(cmd)
	flags.addSQL(cmd)
	return cmd
}

func (a *app) reportBatchPreview(preview *rest.BatchPreview) error {
	if err := report(a, preview, func(w io.Writer) { printBatchPreview(w, preview) }); err != nil || preview.Refused == 0 {
		return err
	}
	return lockengine.Errorf(lockengine.Failed, "%d of %d statements would be refused", preview.Refused, len(preview.Items))
}

func (a *app) changeMigrate() *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   "migrate FILE",
		Short: "Apply a file of dependent statements under one lock",
		Long: `Locks all the file's tables once, runs its statements in order, and stops at the
first failure, saying what was applied. The command stays until the migration
ends, unless it was queued without --wait.

` + fileHelp,
		Args: nonEmpty(1),
		RunE: withClient(func(ctx context.Context, c *rest.Client, args []string) error {
			file, err := a.readSQLFile(args[0], flags.database)
			if err != nil {
				return err
			}
			params := &rest.MigrateParams{ID: new(flags.newID()), Queue: &flags.queue, Database: file.database}
			if args[0] != "-" {
				params.Name = new(strings.ToValidUTF8(filepath.Base(args[0]), "\uFFFD"))
			}
			if flags.dryRun || maySwap.Match(file.content) {
				dry := &rest.DryRunMigrationParams{Name: params.Name, Database: file.database}
				switch resp, err := c.DryRunMigrationWithBodyWithResponse(ctx, dry, rest.BytesType, file.body()); {
				case flags.dryRun && err != nil:
					return err
				case flags.dryRun:
					return a.reportPreview(resp.JSON200)
				case err == nil:
					a.warn(resp.JSON200.Warnings)
				}
			}
			if !flags.deadline.at.IsZero() {
				params.Deadline = &flags.deadline.at
			}
			resp, err := resend(ctx, "migration", *params.ID, func() (*rest.MigrateResponse, error) {
				return c.MigrateWithBodyWithResponse(ctx, params, rest.BytesType, file.body())
			})
			if err != nil {
				return err
			}
			return a.conclude(ctx, c, resp.JSON200, flags.wait)
		}),
	}
	flags.addQueueing(cmd)
	flags.addSQL(cmd)
	return cmd
}
