package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tablelock/tablelock/lockengine"
)

// runLockFlags are the flags of run that say what to lock.
type runLockFlags struct {
	kind, source, transformation, historyTable string
	tables, locks                              []string
	dbt                                        runDbtFlags
	flow                                       runFlowFlags
}

func (f *runLockFlags) define(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.kind, "kind", "", "the `kind` of work on each --table: "+strings.Join(kindNames(), ", ")+" (default fact)")
	flags.StringArrayVar(&f.tables, "table", nil, "a `table` to lock, as database.name; repeats")
	flags.StringVar(&f.source, "source", "", "the `source` whose rows of each --table are loaded or read")
	flags.StringVar(&f.historyTable, "history-table", "", "the physical `table` that --kind history writes")
	flags.StringVar(&f.transformation, "transformation", "", "the transformation's `name`; --kind test locks its scratch tables")
	flags.StringArrayVar(&f.locks, "lock", nil, "a lock with a kind of its own, as `KIND:TABLE[:SOURCE]`; repeats")
	_ = cmd.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(kindNames(), cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	f.dbt.define(cmd)
	f.flow.define(cmd)
}

func kindNames() []string {
	var names []string
	for _, kind := range lockengine.Kinds() {
		names = append(names, string(kind))
	}
	return names
}

// collect returns every lock that the flags ask for, checked. Tables without a
// database get the given one, or are left to the server if that is empty.
// Only a flow or a dbt selection can turn out to need none.
func (f *runLockFlags) collect(database string, say func(string, ...any)) ([]lockengine.Lock, error) {
	locks, err := f.named()
	if err != nil {
		return nil, err
	}
	ofFlow, err := f.flow.locks(f.write, len(locks) > 0, say)
	if err != nil {
		return nil, err
	}
	ofModels, err := f.dbt.locks(lockengine.MaxTables-len(locks)-len(ofFlow), say)
	if err != nil {
		return nil, err
	}
	// No load writes a system table, so a file that reads one needs neither a lock nor a permission for it.
	ofFiles := slices.DeleteFunc(slices.Concat(ofFlow, ofModels), func(l lockengine.Lock) bool {
		table, err := lockengine.ParseTable(l.Table, database)
		return err == nil && table.IsSystem() && l.Kind == lockengine.KindRead
	})
	if locks = append(locks, ofFiles...); len(locks) == 0 {
		if f.flow.path != "" || f.dbt.manifest != "" {
			return []lockengine.Lock{}, nil
		}
		return nil, usagef("nothing to lock; give --table, --lock, --dbt-manifest or --flow")
	}
	if err := (lockengine.Request{Locks: locks}).Validate(); err != nil {
		return nil, err
	}
	for i := range locks {
		for _, name := range []*string{&locks[i].Table, &locks[i].HistoryTable} {
			if table, err := lockengine.ParseTable(*name, database); err == nil {
				*name = table.String()
			}
		}
	}
	return locks, nil
}

// write is the lock that --kind and its companions describe, on one table.
func (f *runLockFlags) write(table string) lockengine.Lock {
	return f.withTransformation(lockengine.Lock{
		Kind: cmp.Or(lockengine.Kind(f.kind), lockengine.KindFact), Table: table, Source: f.source, HistoryTable: f.historyTable,
	})
}

func (f *runLockFlags) withTransformation(l lockengine.Lock) lockengine.Lock {
	if l.Kind == lockengine.KindTest {
		l.Transformation = f.transformation
	}
	return l
}

// named returns the locks of --table and --lock.
func (f *runLockFlags) named() ([]lockengine.Lock, error) {
	var locks []lockengine.Lock
	for _, table := range f.tables {
		locks = append(locks, f.write(table))
	}
	switch {
	case len(f.tables) > 0:
	case f.kind == string(lockengine.KindTest):
		locks = append(locks, f.write(""))
	case f.flow.path != "":
	case f.kind != "" || f.source != "" || f.historyTable != "":
		return nil, usagef("--kind, --source and --history-table describe a --table or a --flow, and there is neither")
	}
	for _, text := range f.locks {
		lock, err := parseLockFlag(text)
		if err != nil {
			return nil, err
		}
		locks = append(locks, f.withTransformation(lock))
	}
	return locks, nil
}

// parseLockFlag reads KIND:TABLE[:SOURCE]. A source may hold colons, and so may a quoted table.
func parseLockFlag(text string) (lockengine.Lock, error) {
	kind, rest, ok := strings.Cut(text, ":")
	if !ok {
		return lockengine.Lock{}, usagef("--lock %q is not KIND:TABLE[:SOURCE], such as read:lake.orders", text)
	}
	lock := lockengine.Lock{Kind: lockengine.Kind(kind), Table: rest}
	for i, c := range rest {
		if c != ':' {
			continue
		}
		if _, err := lockengine.ParseTable(rest[:i], "default"); err == nil || i == 0 {
			lock.Table, lock.Source = rest[:i], rest[i+1:]
			return lock, lockengine.CheckName("source in --lock "+text, lock.Source)
		}
	}
	return lock, nil
}
