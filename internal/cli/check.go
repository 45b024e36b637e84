package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/dataflow"
)

func init() { register(checkCommand) }

type checkFlags struct {
	options  dataflow.Options
	params   []string
	fix, svg string
	sarif    bool
}

// checkResult is the JSON that check prints.
type checkResult struct {
	Files []*dataflow.Report `json:"files"`
	Fix   *checkFix          `json:"fix,omitempty"`
}

func checkCommand(a *app) *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Find deadlocks in Pentaho Kettle and Apache Hop files",
		Long: `Find deadlocks in Pentaho Kettle and Apache Hop files before they run.

Reads .ktr, .kjb, .hpl and .hwf files, and walks folders for them. Needs no server.
Exits 1 if it finds a certain stall, and 2 if a file could not be checked.`,
		Example: `  tablelock check etl/
  tablelock check load.ktr --param COPIES=4 --svg load.svg
  tablelock check etl/ --fix fixed/`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error { return f.run(cmd.Context(), a, paths) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.params, "param", nil, "give a parameter or variable a value, as `NAME=VALUE` (repeats)")
	flags.StringVar(&f.options.RunConfig, "run-config", "", "Hop run configuration, by `NAME` or as a JSON file (default: the project's)")
	flags.Int64Var(&f.options.RowSetSize, "rowset-size", 0, "`ROWS` that each hop holds (default: as the files say)")
	flags.StringVar(&f.fix, "fix", "", "write copies with Blocking steps added into `DIR`")
	flags.StringVar(&f.svg, "svg", "", "draw one flow into `PATH`, if that ends in .svg, or else each flow into that folder")
	flags.BoolVar(&f.sarif, "sarif", false, "print SARIF 2.1.0 on stdout")
	return cmd
}

func (f *checkFlags) parse(a *app) error {
	if f.sarif && a.json {
		return usagef("--sarif and --json both print on stdout; choose one")
	}
	if f.options.RowSetSize < 0 {
		return usagef("--rowset-size must be positive")
	}
	f.options.Params = map[string]string{}
	for _, param := range f.params {
		name, value, ok := strings.Cut(param, "=")
		if !ok || name == "" {
			return usagef("--param takes NAME=VALUE") // what was given may be a password
		}
		f.options.Params[name] = value
	}
	return nil
}

func (f *checkFlags) run(ctx context.Context, a *app, paths []string) error {
	if err := f.parse(a); err != nil {
		return err
	}
	reports, err := dataflow.CheckPaths(ctx, paths, f.options)
	if err != nil {
		return err
	}
	if len(reports) == 0 {
		return usagef("there is no .ktr, .kjb, .hpl or .hwf file in %q", strings.Join(paths, ", "))
	}
	result := checkResult{Files: reports}
	if f.svg != "" {
		if err := writePictures(f.svg, paths, reports); err != nil {
			return err
		}
	}
	if f.fix != "" {
		if result.Fix, err = writeFixes(ctx, f.fix, paths, reports, f.options); err != nil {
			return err
		}
	}
	if f.sarif {
		err = dataflow.WriteSARIF(a.stdout, reports)
	} else {
		err = report(a, result, result.writeText)
	}
	if err != nil {
		return err
	}
	return result.status()
}

func (r checkResult) status() error {
	var status error
	for _, file := range r.Files {
		if file.Error != nil {
			return exitStatus(2)
		}
		if len(file.CertainStalls()) > 0 {
			status = exitStatus(1)
		}
	}
	return status
}

func (r checkResult) writeText(w io.Writer) {
	var certain, others, unreadable int
	// A transformation is checked alone and through each job that runs it.
	shown := map[[2]string]bool{}
	repeats := func(file, text string) bool {
		defer func() { shown[[2]string{file, text}] = true }()
		return shown[[2]string{file, text}]
	}
	for _, file := range r.Files {
		unseen := *file
		unseen.Findings = slices.DeleteFunc(slices.Clone(file.Findings), func(f dataflow.Finding) bool { return repeats(f.File, f.Explanation) })
		unseen.Unchecked = slices.DeleteFunc(slices.Clone(file.Unchecked), func(u dataflow.Unchecked) bool { return repeats(u.File, u.Reason) })
		_ = unseen.WriteText(w) // the exit status still tells the result
		certain += len(unseen.CertainStalls())
		others += len(unseen.Findings) - len(unseen.CertainStalls()) + len(unseen.Unchecked)
		if file.Error != nil {
			unreadable++
		}
	}
	if r.Fix != nil {
		r.Fix.writeText(w)
	}
	fmt.Fprintf(w, "Checked %s: %s, %s", checkCount(len(r.Files)-unreadable, "file"), checkCount(certain, "certain stall"), checkCount(others, "warning"))
	if unreadable > 0 {
		fmt.Fprintf(w, "; %s could not be checked", checkCount(unreadable, "file"))
	}
	fmt.Fprintln(w, ".")
}

func checkCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
