package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/tablelock/tablelock/internal/postgres/query"
)

func (d *doctor) checkVersions(ctx context.Context) Check {
	processes, err := d.locks.DB.Query.LiveProcesses(ctx)
	if err != nil {
		return fail("cannot list the live leases' processes: %v", err).fix("run the command again")
	}
	server := d.settings.Version
	by := make(map[Status][]string)
	for _, p := range append(processes, query.LiveProcessesRow{Name: "this command", Version: d.Version}) {
		status := compare(server, p.Version)
		by[status] = append(by[status], fmt.Sprintf("%s (%s)", p.Name, p.Version))
	}
	switch {
	case len(by[Failed]) > 0:
		return fail("more than one release from the server's %s: %s", server, some(by[Failed])).fix("upgrade the older side, one minor release at a time and servers first")
	case len(by[Warning]) > 0:
		return warn("cannot be compared with the server's %s: %s", server, some(by[Warning])).fix("run released builds, at most one release apart")
	}
	return pass("the server is %s; this command and the live leases' processes (%d) are within one release of it", server, len(processes))
}

// compare passes versions that are at most one minor release apart.
func compare(a, b string) Status {
	if a == b {
		return Passed
	}
	older, isRelease := parseRelease(a)
	newer, alsoRelease := parseRelease(b)
	if older.major > newer.major {
		older, newer = newer, older
	}
	switch {
	case !isRelease || !alsoRelease:
		return Warning
	case older.major == newer.major && max(older.minor-newer.minor, newer.minor-older.minor) <= 1:
		return Passed
	case older.major+1 == newer.major && newer.minor == 0:
		// The numbers do not say which minor release was the last of its major one.
		return Warning
	}
	return Failed
}

type release struct{ major, minor int }

// parseRelease refuses v0.0.0-…, which Go gives to a build with no tag behind it.
func parseRelease(version string) (r release, ok bool) {
	_, err := fmt.Sscanf(version, "v%d.%d.", &r.major, &r.minor)
	return r, err == nil && !strings.HasPrefix(version, "v0.0.0-")
}
