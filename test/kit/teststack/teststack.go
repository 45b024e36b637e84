// Package teststack gives tests a real Temporal, PostgreSQL and ClickHouse.
//
// Each service starts on first use, once per test binary, unless StackVar names
// a running stack. Each test gets databases and a namespace of its own, so tests
// may run in parallel; ClickHouse's system tables are shared, so filter them by
// database. A test fails, and never skips, if a service cannot start.
package teststack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/tablelock/tablelock/internal/dev/devstack"
)

// StackVar is the variable that holds the path of a shared stack's description.
const StackVar = "TABLELOCK_TEST_STACK"

// Long skips a test unless TABLELOCK_TEST_LONG is set. It is for a costly test whose subject others also cover.
func Long(t testing.TB) {
	t.Helper()
	if os.Getenv("TABLELOCK_TEST_LONG") == "" {
		t.Skip("a long test: set TABLELOCK_TEST_LONG=1 to run it")
	}
}

// Timeout bounds every wait in this package. It is long because a loaded machine is slow.
const Timeout = 90 * time.Second

// The ClickHouse users that every test stack has. See Env.ClickHouseURLAs.
const (
	// Writer may do everything, as the stack's own user may.
	Writer = "writer"
	// BlindMonitor has a monitor's rights except SHOW TABLES on the data, so
	// system.mutations is silently empty for it.
	BlindMonitor = "blind_monitor"
	// Reader may only SELECT.
	Reader = "reader"
)

// Users returns the accounts above.
func Users() []devstack.User {
	return []devstack.User{
		{Name: Writer, Password: passwordOf(Writer)},
		{Name: BlindMonitor, Password: passwordOf(BlindMonitor), Grants: []string{"GRANT SELECT ON system.*", "GRANT KILL QUERY ON *.*"}},
		{Name: Reader, Password: passwordOf(Reader), Grants: []string{"GRANT SELECT ON *.*"}},
	}
}

func passwordOf(user string) string { return user + "-test-password" }

// process is what this test binary has to clean up.
var process struct {
	sync.Mutex
	cleanups []func() error
}

func atExit(f func() error) {
	process.Lock()
	defer process.Unlock()
	process.cleanups = append(process.cleanups, f)
}

// Main runs the tests and then stops what they started. Call it from TestMain.
func Main(m *testing.M) {
	status := m.Run()
	var err error
	for _, cleanup := range process.cleanups {
		err = errors.Join(err, cleanup())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "teststack:", err)
		status = 1
	}
	os.Exit(status)
}

var (
	sharedPostgres   = lazily(devstack.Options{NoTemporal: true, NoClickHouse: true})
	sharedTemporal   = lazily(devstack.Options{NoPostgres: true, NoClickHouse: true})
	sharedClickHouse = lazily(devstack.Options{NoPostgres: true, NoTemporal: true, Users: Users()})
)

func lazily(opts devstack.Options) func() (devstack.Addresses, error) {
	return sync.OnceValues(func() (devstack.Addresses, error) {
		if path := os.Getenv(StackVar); path != "" {
			return readAddresses(path)
		}
		opts.Progress = os.Stderr
		stack, err := devstack.Start(context.Background(), opts)
		if err != nil {
			return devstack.Addresses{}, err
		}
		atExit(stack.Close)
		return stack.Addresses, nil
	})
}

func readAddresses(path string) (devstack.Addresses, error) {
	var addresses devstack.Addresses
	data, err := os.ReadFile(path)
	if err != nil {
		return addresses, fmt.Errorf("%s names no running stack: %w", StackVar, err)
	}
	err = json.Unmarshal(data, &addresses)
	return addresses, err
}

// Eventually fails the test unless condition becomes true within Timeout. The
// condition runs on the test's goroutine, so it may use require.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for delay := 5 * time.Millisecond; !condition(); delay = min(2*delay, 300*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain for: %s", Timeout, what)
		}
		time.Sleep(delay)
	}
}
