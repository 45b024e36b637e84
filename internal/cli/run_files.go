package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/dataflow"
	"github.com/tablelock/tablelock/internal/cli/dbt"
	"github.com/tablelock/tablelock/lockengine"
)

// runDbtFlags take run's locks from a dbt manifest.
type runDbtFlags struct {
	manifest         string
	include, exclude []string
}

func (f *runDbtFlags) define(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.manifest, "dbt-manifest", "", "lock the models in this dbt manifest `file`, and read their parents")
	flags.StringArrayVarP(&f.include, "select", "s", nil, "the models, as a dbt `selector`; repeats (default all)")
	flags.StringArrayVar(&f.exclude, "exclude", nil, "models to leave out, as a dbt `selector`; repeats")
}

// locks returns the manifest's locks, on at most room tables if that can be done safely.
func (f *runDbtFlags) locks(room int, say func(string, ...any)) ([]lockengine.Lock, error) {
	if f.manifest == "" {
		if f.include != nil || f.exclude != nil {
			return nil, usagef("--select and --exclude need --dbt-manifest")
		}
		return nil, nil
	}
	manifest, err := dbt.Load(f.manifest)
	if err != nil {
		return nil, err
	}
	t, err := manifest.Tables(f.include, f.exclude)
	if err != nil {
		return nil, err
	}
	if len(t.Written)+len(t.Working)+len(t.Read) > room {
		// Only a model's own runs use its working tables, and its lock already keeps those apart.
		say("dbt's temporary and backup tables are not locked, because a request may have at most %d tables", lockengine.MaxTables)
		t.Working = nil
	}
	var locks []lockengine.Lock
	for _, table := range slices.Concat(t.Written, t.Working) {
		locks = append(locks, lockengine.Lock{Kind: lockengine.KindFact, Table: table.String()})
	}
	for _, table := range t.Read {
		locks = append(locks, lockengine.Lock{Kind: lockengine.KindRead, Table: table.String()})
	}
	return locks, nil
}

// runFlowFlags take run's locks from a Kettle or Hop file.
type runFlowFlags struct {
	path, runConfig     string
	params, connections []string
	force               bool
}

func (f *runFlowFlags) define(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.path, "flow", "", "lock the tables that this Kettle or Hop `file` reads and writes")
	flags.StringArrayVar(&f.params, "param", nil, "a parameter or variable of the flow, as `NAME=VALUE`; repeats")
	flags.StringArrayVar(&f.connections, "connection", nil, "lock only the flow's tables on the connection of this `name`; repeats")
	flags.StringVar(&f.runConfig, "run-config", "", "the flow's Hop run configuration, by `name` or as a JSON file")
	flags.BoolVar(&f.force, "force", false, "start a flow that will stall, or that writes tables that cannot be known")
}

// locks returns the flow's locks, with write for the tables that it loads.
// vouched means that the user has named tables too, which covers unknown ones.
func (f *runFlowFlags) locks(write func(table string) lockengine.Lock, vouched bool, say func(string, ...any)) ([]lockengine.Lock, error) {
	if f.path == "" {
		if f.params != nil || f.connections != nil || f.runConfig != "" || f.force {
			return nil, usagef("--param, --connection, --run-config and --force need --flow")
		}
		return nil, nil
	}
	options := dataflow.Options{RunConfig: f.runConfig, Params: map[string]string{}}
	for _, param := range f.params {
		name, value, ok := strings.Cut(param, "=")
		if !ok || name == "" {
			return nil, usagef("--param takes NAME=VALUE") // What was given may be a password.
		}
		options.Params[name] = value
	}
	flow, err := dataflow.CheckFile(f.path, options)
	if err != nil {
		return nil, err
	}
	if err := f.admit(flow, vouched, say); err != nil {
		return nil, err
	}
	var locks []lockengine.Lock
	for _, use := range flow.Tables {
		if !f.uses(use.Connection) {
			continue
		}
		table := lockengine.Table{Database: cmp.Or(use.Schema, use.Database), Name: use.Name}
		name := strings.TrimPrefix(table.SQL(), "``.")
		lock := write(name)
		switch use.Access {
		case dataflow.Write:
		case dataflow.Read:
			lock = lockengine.Lock{Kind: lockengine.KindRead, Table: name}
		case dataflow.Truncate: // It takes every source's rows, whatever --kind says.
			lock = lockengine.Lock{Kind: lockengine.KindFact, Table: name}
		case dataflow.Alter:
			lock = lockengine.Lock{Kind: lockengine.KindSchemaChange, Table: name}
		}
		if !slices.Contains(locks, lock) {
			locks = append(locks, lock)
		}
	}
	return locks, nil
}

func (f *runFlowFlags) uses(connection string) bool {
	return f.connections == nil || connection == "" ||
		slices.ContainsFunc(f.connections, func(name string) bool { return strings.EqualFold(name, connection) })
}

// admit refuses a flow that would hang with its locks held, or write without one.
func (f *runFlowFlags) admit(flow *dataflow.Report, vouched bool, say func(string, ...any)) error {
	for _, name := range f.connections {
		if !slices.ContainsFunc(flow.Tables, func(u dataflow.TableUse) bool { return strings.EqualFold(u.Connection, name) }) &&
			!slices.ContainsFunc(flow.UnknownTables, func(u dataflow.UnknownTable) bool { return strings.EqualFold(u.Connection, name) }) {
			return usagef("%s uses no table on a connection named %q", f.path, name)
		}
	}
	if stalls := flow.CertainStalls(); len(stalls) > 0 && !f.force {
		return lockengine.Errorf(lockengine.Failed, "%s was not started, because it will stall: %s 'tablelock check' shows the fixes, and --force starts it anyway",
			f.path, stalls[0].Summary)
	}
	for _, finding := range flow.Findings {
		say("warning: %s:%d: %s", finding.File, finding.Line, finding.Summary)
	}
	for _, u := range flow.UnknownTables {
		switch {
		case !f.uses(u.Connection):
		case u.Access == dataflow.Read || vouched || f.force:
			say("warning: %s:%d: the tables of %q are not known: %s", u.File, u.Line, u.Step, u.Reason)
		default:
			return usagef("%s:%d: the tables that %q may write are not known: %s; give --param, name them with --table or --lock, or use --force",
				u.File, u.Line, u.Step, u.Reason)
		}
	}
	return nil
}
