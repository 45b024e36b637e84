// Command long runs the fault harness on a throwaway stack of its own.
//
// It exits with 0 only if the run had all its grants and faults and went as it
// should: no harm when guarded, and lost updates in a control.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/faults"
	"github.com/tablelock/tablelock/test/kit/testcluster"
)

func main() {
	faults.RunChild()
	plan := faults.Plan{Progress: os.Stderr}
	flag.StringVar(&plan.Scenario, "scenario", faults.Mixed, "mixed, proxy or jepsen; or replicas, replicas-only or proxy-replicas, on the cluster in "+testcluster.URLsVar)
	flag.StringVar((*string)(&plan.Mode), "mode", string(faults.Guarded), "guarded, or a control: no-fence, no-quiet or mutex; for the proxy, no-proxy")
	flag.Uint64Var(&plan.Seed, "seed", rand.Uint64N(1e9), "decides the jobs and the faults")
	flag.IntVar(&plan.Grants, "grants", 5000, "the least number of grants")
	flag.IntVar(&plan.Faults, "faults", 200, "the least number of faults")
	flag.DurationVar(&plan.Limit, "limit", time.Hour, "stop and judge after this long, even with fewer")
	flag.StringVar(&plan.Dir, "dir", "", "where to keep the logs and the history (default: a new temporary folder)")
	flag.Parse()
	if err := run(plan); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func run(plan faults.Plan) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if plan.Dir == "" {
		plan.Dir, err = os.MkdirTemp("", "tablelock-faults-")
	} else {
		err = os.MkdirAll(plan.Dir, 0o700)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Seed %d. The logs and the history go to %s.\n", plan.Seed, plan.Dir)
	replicated := faults.Replicated(plan.Scenario)
	stack, err := devstack.Start(ctx, devstack.Options{NoClickHouse: replicated, Progress: os.Stderr})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stack.Close()) }()
	services := faults.Services{DatabaseURL: stack.DatabaseURL, TemporalAddress: stack.TemporalAddress, TemporalNamespace: "default", Stack: stack}
	if replicated {
		var database *testcluster.Database
		if database, err = testcluster.Borrow(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, database.Close()) }()
		services.Cluster, services.ClickHouseURLs = database.Cluster, database.URLs
		for _, address := range database.Cluster.Native {
			native, err := url.Parse(address)
			if err != nil {
				return err
			}
			services.NativeAddresses = append(services.NativeAddresses, native.Host)
		}
	} else {
		services.ClickHouseURLs, services.NativeAddresses = []string{stack.ClickHouseNodes[0].URL}, []string{stack.ClickHouseNodes[0].NativeAddr}
	}
	report, err := faults.Run(ctx, services, plan)
	if err != nil {
		return err
	}
	if err := report.Print(os.Stdout); err != nil {
		return err
	}
	switch {
	case plan.Mode == faults.Guarded && len(report.Found) > 0:
		return errors.New("a promise was broken")
	case plan.Mode != faults.Guarded && len(report.Found[faults.Lost]) == 0:
		return errors.New("the control lost no update")
	case report.Grants < plan.Grants || report.FaultCount() < plan.Faults:
		return fmt.Errorf("the limit of %s came first", plan.Limit)
	}
	return nil
}
