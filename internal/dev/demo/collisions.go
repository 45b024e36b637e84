package demo

import (
	"context"
	"fmt"

	"github.com/tablelock/tablelock/lockengine"
)

// collision is a set of jobs that damage a table when they overlap. Its SQL
// names no database: each trial has one of its own.
type collision struct {
	name, title string
	setup       []string
	jobs        []job
	// direct makes the jobs overlap. It is the same with and without locks.
	direct func(context.Context, *trial) error
	// table is judged against want, a query for the ids that it should end with.
	table, want string
}

// job is one Temporal workflow with one step.
type job struct {
	name string
	lock lockengine.Request
	sql  []string
	// unchanged marks a writer that knows nothing of locks. It has no lock, and is only given another address.
	unchanged bool
	// doomedSQL, if set, is what the first attempt runs, in a process that will be killed.
	doomedSQL []string
}

// pause, among a job's statements, stops it until the director lets it go on.
const pause = "pause"

func collisions() []collision {
	return []collision{rebuild(), reload(), mutation(), killedClient(), unchangedWriter()}
}

// overlap starts the first job, and runs the others while it stands at its pause.
func overlap(ctx context.Context, t *trial) error {
	first, others := t.jobs[0], t.jobs[1:]
	return inOrder(ctx,
		t.start(first),
		t.until("the first job to pause", t.isPaused),
		t.start(others...),
		t.untilDoneOrWaiting(others...),
		t.resume,
	)
}

func rebuild() collision {
	var batches []string
	for i := 1; i <= 6; i++ {
		batches = append(batches, fmt.Sprintf("INSERT INTO sales SELECT number FROM numbers(%d, 800)", 800*i))
	}
	return collision{
		name:  "rebuild",
		title: "Inserts during a rebuild and EXCHANGE TABLES",
		setup: []string{"CREATE TABLE sales (id UInt64) ENGINE = MergeTree ORDER BY id AS SELECT number FROM numbers(800)"},
		jobs: []job{{
			name: "rebuild",
			lock: lockengine.SchemaChange("sales", "sales_new"),
			sql: []string{
				"CREATE TABLE sales_new AS sales",
				"INSERT INTO sales_new SELECT * FROM sales",
				pause,
				"EXCHANGE TABLES sales AND sales_new",
				"DROP TABLE sales_new",
			},
		}, {
			name: "append",
			lock: lockengine.Fact("sales"),
			sql:  batches,
		}},
		direct: overlap,
		table:  "sales", want: "SELECT number FROM numbers(5600)",
	}
}

func unchangedWriter() collision {
	c := rebuild()
	c.name, c.title = "unchanged-writer", "A rebuild beside a writer that knows nothing of locks, and is only pointed at the proxy"
	c.jobs[1] = job{name: "stream", sql: c.jobs[1].sql, unchanged: true}
	return c
}

func reload() collision {
	load := func(name, source, ids string, between ...string) job {
		sql := append([]string{"DELETE FROM customers WHERE source = '" + source + "'"}, between...)
		return job{
			name: name,
			lock: lockengine.Dimension("customers", source),
			sql:  append(sql, "INSERT INTO customers SELECT number, '"+source+"' FROM "+ids),
		}
	}
	return collision{
		name:  "reload",
		title: "Two delete-and-insert loads of one source, beside a load of another",
		setup: []string{
			"CREATE TABLE customers (id UInt64, source String) ENGINE = MergeTree PARTITION BY source ORDER BY id",
			"INSERT INTO customers SELECT number, 'CRM' FROM numbers(100000)",
		},
		jobs: []job{
			load("crm-nightly", "CRM", "numbers(100000)", pause),
			load("crm-by-hand", "CRM", "numbers(100000)"),
			load("erp-nightly", "ERP", "numbers(100000, 20000)"),
		},
		direct: overlap,
		table:  "customers", want: "SELECT number FROM numbers(120000)",
	}
}

func mutation() collision {
	return collision{
		name:  "mutation",
		title: "REPLACE PARTITION while an earlier job's ALTER DELETE still runs",
		setup: []string{
			"CREATE TABLE staging (id UInt64) ENGINE = MergeTree ORDER BY id AS SELECT number FROM numbers(1000000)",
			"CREATE TABLE events AS staging",
		},
		jobs: []job{{
			name: "clean",
			lock: lockengine.Fact("staging"),
			sql:  []string{"ALTER TABLE staging DELETE WHERE id % 8 < 5"},
		}, {
			name: "publish",
			lock: lockengine.Read("staging").And(lockengine.Fact("events")),
			sql:  []string{"ALTER TABLE events REPLACE PARTITION tuple() FROM staging"},
		}},
		direct: func(ctx context.Context, t *trial) error {
			clean, publish := t.jobs[0], t.jobs[1]
			return inOrder(ctx,
				t.exec("SYSTEM STOP MERGES staging"), // stands in for a table large enough to take minutes
				t.start(clean),
				t.untilDone(clean),
				t.start(publish),
				t.untilDoneOrWaiting(publish),
				t.exec("SYSTEM START MERGES staging"),
			)
		},
		table: "events", want: "SELECT number FROM numbers(1000000) WHERE number % 8 >= 5",
	}
}

func killedClient() collision {
	// The slow insert writes its rows once the table gate has a row. Until then
	// it runs, and can be killed, like any long statement.
	const slowInsert = `INSERT INTO orders SELECT arrayJoin(range(400)) FROM (
		SELECT number FROM system.numbers WHERE sleep(0.05) + joinGet('gate', 'open', toUInt8(number % 1)) = 1 LIMIT 1
	) SETTINGS max_block_size = 1, max_threads = 1`
	const running = `SELECT count() FROM system.processes WHERE current_database = currentDatabase() AND query_kind = 'Insert'`
	return collision{
		name:  "killed-client",
		title: "A worker is killed during INSERT … SELECT, and its step is retried",
		setup: []string{
			"CREATE TABLE orders (id UInt64) ENGINE = MergeTree ORDER BY id",
			"CREATE TABLE gate (k UInt8, open UInt8) ENGINE = Join(ANY, LEFT, k)",
		},
		jobs: []job{{
			name:      "load",
			lock:      lockengine.Fact("orders"),
			doomedSQL: []string{"TRUNCATE TABLE orders", slowInsert},
			sql:       []string{"TRUNCATE TABLE orders", "INSERT INTO orders SELECT number FROM numbers(400)"},
		}},
		direct: func(ctx context.Context, t *trial) error {
			load := t.jobs[0]
			return inOrder(ctx,
				t.startAndKill(load, t.until("the insert to start", t.counts(running, 1))),
				t.untilDone(load),
				t.exec("INSERT INTO gate SELECT 0, 1"),
				t.until("the insert to end", t.counts(running, 0)),
			)
		},
		table: "orders", want: "SELECT number FROM numbers(400)",
	}
}
