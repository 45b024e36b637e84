// Package integration tests the locks from end to end, on real Temporal,
// PostgreSQL and ClickHouse. It has only tests.
package integration
