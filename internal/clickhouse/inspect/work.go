package inspect

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/lockengine"
)

// Statement is a running statement that carries a lease's tag, or any OPTIMIZE.
type Statement struct {
	Location
	QueryID string
	// Lease is empty for an OPTIMIZE that took no lock.
	Lease    string
	Optimize bool
	Seconds  float64
	Threads  []json.Number
}

// TableName is how system tables name a table.
type TableName struct {
	Database string `json:"database"`
	Name     string `json:"name"`
}

// Table returns the table.
func (t TableName) Table() lockengine.Table { return lockengine.Table(t) }

// Mutation is an unfinished mutation, on one replica.
type Mutation struct {
	Location
	TableName
	ID        string `json:"id"`
	Created   int64  `json:"created"`
	Command   string `json:"command"`
	PartsToDo int    `json:"parts_to_do"`
	// Versions end the names of the parts that it writes.
	Versions []json.Number `json:"versions"`
	// Failure is why its latest attempt failed.
	Failure string `json:"failure"`
}

// Key identifies the mutation. Ids alone repeat after a table is recreated, and
// the command's text says nothing about who sent it.
func (m Mutation) Key() string {
	return fmt.Sprintf("%s %s %d %s", m.Table(), m.ID, m.Created, m.Replica)
}

// passingFailure matches the codes of errors that have nothing to do with the
// mutation's command: merges were stopped, or a part could not be fetched from
// another replica, or ZooKeeper, the network or remote storage was away.
var passingFailure = regexp.MustCompile(`^(Poco::Exception\. )?Code: (3|32|33|40|86|159|198|202|209|210|225|232|234|236|242|384|389|499|999|1000)\b|Cancelled mutating parts`)

// IsFailing reports whether its last attempt failed in a way that the next one will too.
func (m Mutation) IsFailing() bool { return m.Failure != "" && !passingFailure.MatchString(m.Failure) }

// Merge is a part being written, by a merge or for a mutation.
type Merge struct {
	Location
	TableName
	Part       string      `json:"part"`
	IsMutation bool        `json:"is_mutation"`
	Thread     json.Number `json:"thread"`
}

// Key identifies the merge.
func (m Merge) Key() string { return fmt.Sprintf("%s %s %s", m.Table(), m.Part, m.Replica) }

// IsFor reports whether the newest mutation that the merge applies is this one.
func (m Merge) IsFor(mutation Mutation) bool {
	version := m.Part[strings.LastIndexByte(m.Part, '_')+1:]
	return m.IsMutation && m.TableName == mutation.TableName && m.Location == mutation.Location && slices.Contains(mutation.Versions, json.Number(version))
}

// Backlog is work that ClickHouse accepted and has yet to deliver.
type Backlog struct {
	// Replica is where it waits. It is empty without a cluster.
	Replica string
	// Table is empty for work that is not one table's.
	Table   string
	Message string
	// Absent means that only the replica's return, or declaring it gone, ends the wait.
	Absent bool
	// Unseen means that the account lacks the right to see whether anything waits.
	Unseen bool
}

// On is the end of a sentence that says where something is.
func (p Location) On() string {
	if p.Replica == "" {
		return ""
	}
	return " on " + p.Replica
}

// Finished reports whether a mutation that is no longer unfinished was carried
// out. A killed one is not listed at all, while a table always lists its newest finished ones.
func (w *Warehouse) Finished(ctx context.Context, m Mutation) (bool, error) {
	// What one replica has finished, the others fetch.
	answers, silent, err := everywhere[struct{}](ctx, w, fmt.Sprintf(
		"SELECT 1 FROM system.mutations WHERE is_done AND database = %s AND table = %s AND mutation_id = %s AND toUInt32(create_time) = %d",
		clickhouse.Quote(m.Database), clickhouse.Quote(m.Name), clickhouse.Quote(m.ID), m.Created))
	return silent[m.Replica] != "" || len(answers) > 0, err
}

// tableWork is a mutation or a merge.
type tableWork interface {
	Table() lockengine.Table
	Key() string
}

func OnTables[W tableWork](tables []lockengine.Table, work []W) []W {
	return Filter(work, func(w W) bool { return slices.Contains(tables, w.Table()) })
}

func KeysOf[W tableWork](work []W) []string {
	var keys []string
	for _, w := range work {
		keys = append(keys, w.Key())
	}
	slices.Sort(keys)
	return keys
}

// Filter returns the items that pass a test, in a new slice.
func Filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}
