package integration

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/internal/lease"
	le "github.com/tablelock/tablelock/lockengine"
)

// buffer makes a Buffer table that never flushes by itself.
func (r *rig) buffer(name, into string) {
	r.Exec(r.t, "CREATE TABLE "+name+" AS t ENGINE = Buffer(currentDatabase(), "+into+", 1, 3600, 3600, 1000000, 1000000, 100000000, 100000000)")
}

func TestRowsInABufferTableKeepTheLock(t *testing.T) {
	r := newRig(t)
	r.table("t", 0)
	r.buffer("buffered", "t")
	r.Exec(t, "ALTER TABLE t ADD CONSTRAINT refuses CHECK k = 0")
	j := r.start("j", le.Fact("buffered"))
	j.exec("INSERT INTO buffered VALUES (1, 'CRM', 0)")
	r.releasing(j.leave(), lease.WaitBacklog, "rows in a Buffer table for "+r.Database+".buffered")
	assert.Contains(t, r.releasing(j.id, lease.WaitBacklog, "tablelock cannot flush them").Message, "refuses")
	r.Exec(t, "ALTER TABLE t DROP CONSTRAINT refuses")
	r.ended(j.id)
	assert.EqualValues(t, 1, r.rows("t"))
}

func TestABuffersFlushInProgressKeepsTheLock(t *testing.T) {
	r := newRig(t)
	r.table("t", 0)
	r.buffer("buffered", "t")
	r.Exec(t, "ALTER TABLE t ADD COLUMN slow UInt8 DEFAULT sleep(3)")
	j := r.start("j", le.Fact("buffered"))
	j.exec("INSERT INTO buffered SELECT number, 'CRM', 0 FROM numbers(10)")
	next := r.start("next", le.Fact("t"))
	var flushing sync.WaitGroup
	defer flushing.Wait()
	flushing.Go(func() { assert.NoError(t, r.ClickHouse.Exec(t.Context(), "OPTIMIZE TABLE buffered")) })
	r.eventually("the flush to begin", func() bool {
		return r.rows("t") > 0 || r.Count(t, "SELECT count() FROM system.processes WHERE current_database = currentDatabase() AND query_kind = 'Optimize'") > 0
	})
	j.leave()
	next.held()
	assert.EqualValues(t, 10, r.rows("t"))
}

func TestRowsInAChainOfQueuesKeepTheLockOfTheTableAtItsEnd(t *testing.T) {
	r := newRig(t)
	r.table("t", 0)
	r.buffer("near", "t")
	r.buffer("far", "near")
	j := r.start("j", le.Fact("t"))
	j.exec("INSERT INTO far VALUES (1, 'CRM', 0)")
	r.ended(j.leave())
	assert.EqualValues(t, 1, r.rows("t"), "nothing else would flush these for an hour")

	// A stream of other rows would keep the queues full for ever.
	streaming, stop := context.WithCancel(t.Context())
	var stream sync.WaitGroup
	defer stream.Wait()
	defer stop()
	stream.Go(func() {
		for streaming.Err() == nil {
			assert.NoError(t, r.ClickHouse.Exec(t.Context(), "INSERT INTO far SELECT 2, 'stream', sleep(0.02)"))
		}
	})
	j = r.start("beside a stream", le.Fact("t"))
	j.exec("INSERT INTO far VALUES (3, 'CRM', 0)")
	r.ended(j.leave())
	assert.EqualValues(t, 2, r.Count(t, "SELECT count() FROM t WHERE source = 'CRM'"))
}
