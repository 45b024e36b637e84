package faults

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// set is one source's list of members in one table. The write that lands last
// decides the members, and each write also leaves a stamp that none overwrites.
type set struct {
	Table, Source string
	// Mutated keeps the set in one row, which mutations rewrite after their
	// statement has returned. Otherwise each write inserts a row.
	Mutated bool
}

func (s set) String() string { return s.Table + "[" + s.Source + "]" }

// stamp is the trace of a write that landed.
type stamp struct{ ID, Saw, Token uint64 }

// contents is what ClickHouse has for a set. Stamps are in the order of landing.
type contents struct {
	Members []uint64
	Stamps  []stamp
}

func connect(address string) (driver.Conn, error) {
	options, err := clickhouse.ParseDSN(address)
	if err != nil {
		return nil, err
	}
	options.MaxOpenConns = 32
	return clickhouse.Open(options)
}

func engineFor(replicas []driver.Conn) string {
	if len(replicas) > 1 {
		return "ReplicatedMergeTree('/tablelock/faults/{database}/{table}', '{replica}')"
	}
	return "MergeTree"
}

// create makes the set's table on every replica, unless it is there.
func (s set) create(ctx context.Context, replicas []driver.Conn) error {
	engine := engineFor(replicas)
	// Block numbers are given out at commit, so they order the rows as they landed.
	table := "(source String, members Array(UInt64), stamp Array(UInt64)) ENGINE = " + engine + " ORDER BY source SETTINGS enable_block_number_column = 1"
	if s.Mutated {
		table = "(source String, members Array(UInt64), stamps Array(Array(UInt64))) ENGINE = " + engine + " ORDER BY source"
	}
	var err error
	for _, conn := range replicas {
		err = errors.Join(err, conn.Exec(ctx, "CREATE TABLE IF NOT EXISTS "+s.Table+" "+table))
	}
	if err != nil || !s.Mutated {
		return err
	}
	if err = replicas[0].Exec(ctx, "INSERT INTO "+s.Table+" SELECT ?, [], []", s.Source); err != nil || len(replicas) == 1 {
		return err
	}
	return replicas[1].Exec(ctx, "SYSTEM SYNC REPLICA "+s.Table)
}

func (s set) members(ctx context.Context, conn driver.Conn) (members []uint64, err error) {
	err = conn.QueryRow(ctx, "SELECT argMax(members, _block_number) FROM "+s.Table+" WHERE source = ?", s.Source).Scan(&members)
	return members, err
}

// write replaces the members with those that v read, and v itself.
func (s set) write(ctx context.Context, conn driver.Conn, v visit, read []uint64) error {
	members, trace := array(append(read, v.ID)...), array(v.ID, v.Saw, v.Token)
	if s.Mutated {
		return conn.Exec(ctx, s.mutation(members, trace, v.Part.Slow))
	}
	from := "system.one"
	if v.Part.SlowURL != "" {
		from = "url('" + v.Part.SlowURL + "', LineAsString)"
	}
	return conn.Exec(ctx, fmt.Sprintf("INSERT INTO %s SELECT '%s', %s, %s FROM %s WHERE %s SETTINGS function_sleep_max_microseconds_per_block = 0",
		s.Table, s.Source, members, trace, from, slowly(v.Part.Slow)))
}

func (s set) mutation(members, trace string, slow time.Duration) string {
	return fmt.Sprintf("ALTER TABLE %s UPDATE members = %s, stamps = arrayPushBack(stamps, %s) WHERE source = '%s' AND %s SETTINGS allow_nondeterministic_mutations = 1",
		s.Table, members, trace, s.Source, slowly(slow))
}

// addition is a mutation that adds a member to whatever is there. It repeats the last token, as it does not know its own.
func (s set) addition(id uint64, slow time.Duration) string {
	return s.mutation(fmt.Sprintf("arrayPushBack(members, toUInt64(%d))", id), fmt.Sprintf("[toUInt64(%d), members[-1], stamps[-1][3]]", id), slow)
}

// slowly is a condition that holds, after that long.
func slowly(slow time.Duration) string {
	if slow == 0 {
		return "1"
	}
	return fmt.Sprintf("NOT sleep(%.3f)", slow.Seconds())
}

func array(numbers ...uint64) string {
	texts := make([]string, len(numbers))
	for i, n := range numbers {
		texts[i] = strconv.FormatUint(n, 10)
	}
	return "CAST('[" + strings.Join(texts, ",") + "]', 'Array(UInt64)')"
}

func (s set) contents(ctx context.Context, conn driver.Conn) (c contents, err error) {
	stamps := "arraySort((s, n) -> n, groupArray(stamp), groupArray(_block_number))"
	if s.Mutated {
		stamps = "any(stamps)"
	}
	var traces [][]uint64
	if err := conn.QueryRow(ctx, "SELECT "+stamps+" FROM "+s.Table+" WHERE source = ?", s.Source).Scan(&traces); err != nil {
		return c, err
	}
	for _, t := range traces {
		c.Stamps = append(c.Stamps, stamp{ID: t[0], Saw: t[1], Token: t[2]})
	}
	c.Members, err = s.members(ctx, conn)
	return c, err
}

// newest returns the member that was added last, or 0.
func newest(members []uint64) uint64 {
	if len(members) == 0 {
		return 0
	}
	return members[len(members)-1]
}
