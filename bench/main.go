// Command bench measures tablelock against a plain Temporal mutex, the floor that
// Temporal sets, and PostgreSQL's advisory locks, all on one stack of its own.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

// scale sizes the measures.
type scale struct {
	rounds, cycles, waiters, sources int
	flood, window                    time.Duration
	clients, shortQueue, longQueue   int
	tables, held, releasing, wide    int
	fewWaiters, manyWaiters, calls   int
	rebuildRows                      int
}

var (
	usual = scale{
		rounds: 3, cycles: 30, waiters: 50, sources: 64, flood: 10 * time.Second, window: 2 * time.Second,
		clients: 32, shortQueue: 50, longQueue: 500, tables: 1000, held: 200, releasing: 100, wide: 200,
		fewWaiters: 300, manyWaiters: 2600, calls: 50, rebuildRows: 100_000_000,
	}
	full = scale{
		rounds: 5, cycles: 50, waiters: 50, sources: 64, flood: time.Minute, window: 5 * time.Second,
		clients: 32, shortQueue: 100, longQueue: 1000, tables: 10_000, held: 1000, releasing: 200, wide: 1000,
		fewWaiters: 500, manyWaiters: 4300, calls: 100, rebuildRows: 100_000_000,
	}
	// quick only shows that every measure runs.
	quick = scale{
		rounds: 1, cycles: 3, waiters: 3, sources: 3, flood: time.Second, window: time.Second,
		clients: 2, shortQueue: 4, longQueue: 8, tables: 14, held: 3, releasing: 4, wide: 10,
		fewWaiters: 2, manyWaiters: 4, calls: 2, rebuildRows: 1000,
	}
)

var measures = []struct {
	name string
	run  func(*bench, context.Context) error
}{
	{"uncontended", (*bench).uncontended},
	{"gap", (*bench).gap},
	{"sources", (*bench).sources},
	{"replicas", (*bench).replicas},
	{"cost", (*bench).cost},
	{"idle", (*bench).idle},
	{"monitoring", (*bench).monitoring},
	{"wide", (*bench).wideRequest},
	{"queue", (*bench).longQueue},
	{"growth", (*bench).growth},
	{"flood", (*bench).flood},
	{"tables", (*bench).manyTables},
	{"upload", (*bench).upload},
	{"appends", (*bench).appends},
	{"proxy", (*bench).proxy},
	{"memory", (*bench).proxyMemory},
	{"rebuild", (*bench).rebuild},
}

func main() {
	if os.Getenv(serverVar) != "" {
		exit(serve())
	}
	asJSON := flag.Bool("json", false, "print the targets as JSON")
	small := flag.Bool("quick", false, "run tiny sizes, whose figures mean nothing")
	large := flag.Bool("full", false, "run large sizes, which take half an hour")
	only := flag.String("only", "", "run the measures that match this `pattern`: uncontended, gap, sources, replicas, cost, idle, monitoring, wide, queue, growth, flood, tables, upload, appends, proxy; and memory and rebuild, which run only when named or with -full")
	profile := flag.String("cpuprofile", "", "write CPU profiles to `PREFIX`.client.pprof and PREFIX.server.pprof")
	flag.Parse()
	size := usual
	if *small {
		size = quick
	} else if *large {
		size = full
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	r, err := run(ctx, size, *only, *profile)
	stop()
	// What was measured before an error or an interrupt still counts.
	exit(errors.Join(err, r.print(os.Stdout, *asJSON)))
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(ctx context.Context, size scale, only, profile string) (*report, error) {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return new(report), err
	}
	b, err := start(ctx, size, profile, "")
	defer b.close()
	for _, m := range measures {
		if err == nil && pattern.MatchString(m.name) && (m.name != "memory" && m.name != "rebuild" || only != "" || size != usual) {
			fmt.Fprintf(os.Stderr, "%s: measuring %s\n", time.Now().Format(time.TimeOnly), m.name)
			if err = m.run(b, ctx); err != nil {
				err = fmt.Errorf("%s: %w", m.name, err)
			}
		}
	}
	return &b.report, err
}
