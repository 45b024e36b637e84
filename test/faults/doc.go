// Package faults tests tablelock's promises against real processes that fail.
//
// Worker processes use the public API to read a set from ClickHouse, add a new
// member and write the whole set back, so any two that overlap lose a member.
// They are careless on purpose, and go on after their context has ended. The
// harness kills and freezes them, breaks their connections, and does the same to
// the servers, the services and the replicas. Some jobs are commands under
// `tablelock run` or queued changes, and some are aborted. It then judges the rows
// and the workers' reports.
//
// The scenarios with streams test the proxy. Ordinary clients insert numbered rows
// while others rebuild the table, and each acknowledged row must be there once.
//
// Servers, proxies and workers are the current binary run again (see child.go).
package faults
