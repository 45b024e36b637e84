// Package doctor proves a deployment by trying what tablelock relies on. It
// runs only SELECTs in ClickHouse, and locks no table of the user's.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/holder"
)

// Options says where the services are, as they are given to a server or a worker.
type Options struct {
	DatabaseURL, ClickHouseURL string
	Temporal                   client.Options
	// ProxyURL and ProxyNativeURL are a client's addresses of a proxy. Either may be empty.
	ProxyURL, ProxyNativeURL string
	// Worker leaves out the checks of what only a server's account needs.
	Worker bool
	// Since is how far back to look for writers that took no lock.
	Since time.Duration
	// Timeout bounds each check.
	Timeout time.Duration
	// Version is this program's.
	Version string
}

// Status is how a check came out.
type Status string

// The statuses.
const (
	Passed  Status = "passed"
	Warning Status = "warning" // locks are safe, but something is weaker or unknown
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Check is the result of one check.
type Check struct {
	Name    string `json:"name"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	// Fix says what to do about a failure or a warning.
	Fix string `json:"fix,omitempty"`
}

// Report is the result of all checks.
type Report struct {
	// OK means that none failed.
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
	// Writers changed a managed table without holding its lock.
	Writers []Writer `json:"unlocked_writers"`
}

// doctor gathers what the first checks find, for the later ones.
type doctor struct {
	Options
	report   Report
	temporal client.Client
	account  *clickhouse.Account
	login    clickhouse.Login
	settings lease.Settings
	locks    *holder.Client
}

// Run makes every check whose premises hold.
func Run(ctx context.Context, opts Options) Report {
	d := &doctor{Options: opts, report: Report{OK: true, Writers: []Writer{}}}
	defer d.close()
	for _, c := range []struct {
		name       string
		check      func(context.Context) Check
		needs      []string
		serverOnly bool
	}{
		{"postgresql", d.checkPostgres, nil, false},
		{"temporal", d.checkTemporal, nil, false},
		{"clickhouse", d.checkClickHouse, nil, false},
		{"server", d.checkServer, []string{"postgresql", "clickhouse"}, false},
		{"rights", d.checkRights, []string{"server"}, true},
		{"replicas", d.checkReplicas, []string{"server", "rights"}, true},
		{"tag", d.checkTag, []string{"server", "rights"}, true},
		{"fence", d.checkFence, []string{"server"}, false},
		{"lock_worker", d.checkLockWorker, []string{"temporal"}, false},
		{"lock", d.checkLock, []string{"server", "temporal", "lock_worker"}, false},
		{"proxy_http", d.checkProxy("TABLELOCK_PROXY_URL", d.ProxyURL), []string{"lock"}, false},
		{"proxy_native", d.checkProxy("TABLELOCK_PROXY_NATIVE_URL", d.ProxyNativeURL), []string{"lock"}, false},
		{"versions", d.checkVersions, []string{"server"}, false},
		{"unlocked_writers", d.checkWriters, []string{"server"}, true},
	} {
		var result Check
		switch unmet := d.firstUnmet(c.needs); {
		case c.check == nil:
			continue
		case c.serverOnly && d.Worker:
			result = Check{Status: Skipped, Message: "only a server needs this"}
		case unmet != "":
			result = Check{Status: Skipped, Message: "it needs the check " + unmet + " to pass"}
		default:
			bounded, cancel := context.WithTimeout(ctx, d.Timeout)
			result = c.check(bounded)
			cancel()
		}
		result.Name = c.name
		d.report.Checks, d.report.OK = append(d.report.Checks, result), d.report.OK && result.Status != Failed
	}
	return d.report
}

func (d *doctor) firstUnmet(needs []string) string {
	for _, c := range d.report.Checks {
		if slices.Contains(needs, c.Name) && (c.Status == Failed || c.Status == Skipped) {
			return c.Name
		}
	}
	return ""
}

func (d *doctor) close() {
	if d.locks != nil {
		d.locks.Close()
	}
	if d.temporal != nil {
		d.temporal.Close()
	}
	if d.account != nil {
		d.account.Close()
	}
}

func pass(format string, args ...any) Check {
	return Check{Status: Passed, Message: fmt.Sprintf(format, args...)}
}

func warn(format string, args ...any) Check {
	return Check{Status: Warning, Message: fmt.Sprintf(format, args...)}
}

func fail(format string, args ...any) Check {
	return Check{Status: Failed, Message: fmt.Sprintf(format, args...)}
}

func (c Check) fix(format string, args ...any) Check {
	c.Fix = fmt.Sprintf(format, args...)
	return c
}

// some lists the first few names, and counts the rest.
func some(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

const pollEvery = 100 * time.Millisecond
