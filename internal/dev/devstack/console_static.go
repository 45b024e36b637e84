//go:build static

package devstack

import "errors"

// Loading a library makes the whole program depend on glibc, so a build that
// must run without it leaves the embedded engine out.
func (e engine) console(...string) error {
	return errors.New("a static build of tablelock cannot load ClickHouse; use the ordinary build, or put clickhouse on PATH")
}
