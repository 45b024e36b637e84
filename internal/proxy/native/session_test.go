package native

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/internal/proxy/relay/relaytest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// rig is a relay in front of a table t. It holds inserts, and statements with the word held.
type rig struct {
	*testing.T
	*teststack.Env
	*relaytest.Locker
	server  *Server
	address string
	login   ch.Auth
}

func newRig(t *testing.T, change ...func(*Options)) *rig {
	t.Parallel()
	r := &rig{T: t, Env: teststack.NewClickHouse(t), Locker: relaytest.NewLocker(func(sql string) bool {
		return strings.HasPrefix(sql, "INSERT") || strings.Contains(sql, "held")
	})}
	r.Exec(t, "CREATE TABLE t (n UInt64) ENGINE = Memory")
	direct, err := ch.ParseDSN(r.ClickHouseURL)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	opts := Options{Locker: r.Locker, MaxConnections: 100, Dial: func(ctx context.Context) (net.Conn, error) {
		return relay.Dial(ctx, r.ClickHouseNativeAddr, nil)
	}}
	for _, f := range change {
		f(&opts)
	}
	r.server, r.address, r.login = Serve(listener, opts), listener.Addr().String(), direct.Auth
	t.Cleanup(func() {
		if !t.Failed() {
			r.server.Shutdown(context.Background())
		}
	})
	return r
}

func (r *rig) open() driver.Conn {
	conn, err := ch.Open(&ch.Options{Addr: []string{r.address}, Auth: r.login, MaxOpenConns: 1, Compression: &ch.Compression{Method: ch.CompressionLZ4}})
	require.NoError(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) rows() uint64 { return r.Count(r, "SELECT count() FROM t") }

// bare is a client that, unlike the drivers, keeps its connection after an error.
type bare struct {
	*rig
	net.Conn
	*stream
}

func (r *rig) dial() *bare {
	conn, err := net.Dial("tcp", r.address)
	require.NoError(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	require.NoError(r, conn.SetDeadline(time.Now().Add(teststack.Timeout)))
	return &bare{r, conn, newStream(conn)}
}

func helloPacket(revision uint64, login ch.Auth) []byte {
	hello := binary.AppendUvarint(append(appendString([]byte{clientHello}, "test"), 1, 1), revision)
	return appendString(appendString(appendString(hello, login.Database), login.Username), login.Password)
}

func (r *rig) connect() *bare {
	b := r.dial()
	b.write(helloPacket(maxRevision+30, r.login))
	_, revision := b.readVersion()
	b.skipStrings(2)
	b.uvarint()
	require.NoError(r, b.err)
	require.EqualValues(r, maxRevision, revision)
	return b.write([]byte{0})
}

func (b *bare) write(packets ...[]byte) *bare {
	_, err := b.Write(slices.Concat(packets...))
	require.NoError(b.T, err)
	return b
}

func queryPacket(sql string) []byte {
	q := query{clientInfo: slices.Concat(appendString([]byte{1, 0, 0}, "0.0.0.0:0"), u64(0), []byte{1}, make([]byte, 13)), stage: stageComplete}
	return append(appendSQL(q.encode(maxRevision), sql, maxRevision), emptyData...)
}

func (b *bare) send(sql string) *bare { return b.write(queryPacket(sql)) }

// answer returns the rows of an answer, one a line, or its error.
func (b *bare) answer() string {
	var res result
	for {
		switch kind := b.nextPacket(); {
		case b.err != nil:
			return "broken: " + b.err.Error()
		case kind == serverData:
			b.byte()
			res.readData(&b.reader, maxRevision)
		case kind == serverEndOfStream || kind == serverException:
			if e := b.lastPacket(); e != nil {
				return fmt.Sprint(e.Code, " ", e.Message)
			}
			return strings.Join(slices.Concat(res.rows...), " ")
		default:
			b.skipServerPacket(maxRevision, false)
		}
	}
}

func TestTheLockerSeesTheStatementAndCanAskAsTheClient(t *testing.T) {
	r := newRig(t)
	ctx := ch.Context(t.Context(), ch.WithQueryID("mine-"+r.Database), ch.WithParameters(ch.Parameters{"name": "it's t"}),
		ch.WithSettings(ch.Settings{"log_comment": "theirs", "max_threads": 3, "session_timeout": 7}))
	conn := r.open()
	require.NoError(t, conn.Exec(ctx, "CREATE TEMPORARY TABLE scratch (n UInt8)"))
	const sql = "SELECT concatWithSeparator('|', {name:String}, queryID(), getSetting('log_comment'), toString(getSetting('max_threads'))) AS held"
	got := relaytest.Later(func() (text string) {
		assert.NoError(t, conn.QueryRow(ctx, sql).Scan(&text))
		return text
	})
	call := r.Next(t)
	assert.Equal(t, sql, call.Statement.SQL)
	assert.Equal(t, r.Database, call.Statement.Database)
	assert.Equal(t, map[string]string{"name": "it's t"}, call.Statement.Parameters)
	assert.Equal(t, "3", call.Statement.Settings["max_threads"])
	assert.Equal(t, r.login.Username, call.Client.User)
	assert.Equal(t, 7*time.Second, call.Client.SessionTimeout)

	rows, err := call.Client.Query(t.Context(), "SELECT name, is_temporary, 'a\tb' FROM system.tables WHERE is_temporary")
	require.NoError(t, err)
	assert.Equal(t, [][]string{{"scratch", "1", "a\tb"}}, rows)
	_, err = call.Client.Query(t.Context(), "SELECT nothing")
	assert.Equal(t, 47, relay.Refusal(err).Code)

	call.Permit(relay.Permit{Settings: map[string]string{"log_comment": "tag"}})
	assert.Equal(t, "it's t|mine-"+r.Database+"|tag|3", relaytest.Receive(t, got))
	assert.Equal(t, relay.Succeeded, call.Outcome(t))
	require.NoError(t, conn.Close())
	assert.Equal(t, call.Client.Session, r.Ended(t).Session)
}

func TestAConnectionOutlivesRefusalsAndErrors(t *testing.T) {
	r := newRig(t)
	b := r.connect()
	assert.Empty(t, b.send("SET max_threads = 5").answer())

	b.send("INSERT INTO t VALUES (1)")
	r.Next(t).Refuse(lockengine.Errorf(lockengine.Busy, "t is held by nightly"))
	assert.Equal(t, "473 DB::Exception: tablelock: busy: t is held by nightly", b.answer())

	b.send("INSERT INTO nowhere SELECT 1")
	call := r.Next(t).Permit(relay.Permit{Lease: relaytest.NewLease()})
	assert.Contains(t, b.answer(), "60 DB::Exception")
	assert.Equal(t, relay.Failed, call.Outcome(t))

	b.send("LOCK TABLE held")
	r.Next(t).Permit(relay.Permit{SQL: "SELECT 'locked'"})
	assert.Equal(t, "locked", b.answer())

	b.send("INSERT INTO t VALUES (2)").write([]byte{clientCancel})
	call = r.Next(t)
	relaytest.Receive(t, call.Context.Done())
	assert.Equal(t, relay.NotSent, call.Permit(relay.Permit{}).Outcome(t))
	assert.Contains(t, b.answer(), "394 ")

	assert.Equal(t, "5", b.send("SELECT toString(getSetting('max_threads'))").answer())
	assert.Zero(t, r.rows())
}

func TestTheClientHearsOfTheEndOnlyAfterTheLocker(t *testing.T) {
	r := newRig(t)
	b := r.connect().send("INSERT INTO t SELECT 1")
	lease := relaytest.NewLease()
	r.Next(t).Permit(relay.Permit{Lease: lease, Done: func(relay.Outcome) {
		lease.End(lockengine.Errorf(lockengine.LeaseLost, "released"))
		_ = b.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		assert.Contains(t, b.answer(), "timeout")
	}}).Outcome(t)
	require.NoError(t, b.SetReadDeadline(time.Time{}))
	b.err = nil
	assert.Empty(t, b.answer())
	assert.Equal(t, "1", b.send("SELECT toString(count()) FROM t").answer(), "the lease's end after Done harms nothing")
}

func TestALongStatementWaitsInTheSpool(t *testing.T) {
	r := newRig(t)
	sent := relaytest.Later(func() error {
		return r.open().Exec(t.Context(), "INSERT INTO t VALUES "+strings.Repeat("(1),", 500_000)+"(2)")
	})
	call := r.Next(t)
	assert.Equal(t, "INSERT INTO t VALUES", call.Statement.SQL)
	call.Permit(relay.Permit{Lease: relaytest.NewLease()})
	require.NoError(t, relaytest.Receive(t, sent))
	assert.EqualValues(t, 500_001, r.rows())
}

func TestAStatementWhoseClientLeftIsNeverSent(t *testing.T) {
	r := newRig(t)
	b := r.connect().send("INSERT INTO t SELECT 1")
	call := r.Next(t)
	require.NoError(t, b.Close())
	assert.Equal(t, relay.NotSent, call.Permit(relay.Permit{}).Outcome(t))
	assert.Zero(t, r.rows())
}

func TestALostLeaseStopsAStatement(t *testing.T) {
	r := newRig(t)
	lost := lockengine.Errorf(lockengine.LeaseLost, "it was taken over")
	lease := relaytest.NewLease()
	conn := r.open()
	opened := relaytest.Later(func() driver.Batch {
		batch, err := conn.PrepareBatch(t.Context(), "INSERT INTO t")
		assert.NoError(t, err)
		return batch
	})
	call := r.Next(t).Permit(relay.Permit{Lease: lease})
	batch := relaytest.Receive(t, opened)
	lease.End(lost)
	assert.Equal(t, relay.Unknown, call.Outcome(t))
	for n := range uint64(1_000_000) {
		require.NoError(t, batch.Append(n))
	}
	assert.ErrorContains(t, batch.Send(), "lease_lost: it was taken over; the statement was sent")

	b := r.connect().send("INSERT INTO t SELECT 1")
	assert.Equal(t, relay.NotSent, r.Next(t).Permit(relay.Permit{Lease: lease}).Outcome(t))
	assert.Equal(t, "497 DB::Exception: tablelock: lease_lost: it was taken over", b.answer())
	assert.Zero(t, r.rows())
}

// The cases share one wait, since each needs ClickHouse's timeout to pass.
func TestTheFenceStopsAFrozenProxyAndSparesOtherConnections(t *testing.T) {
	r := newRig(t)
	insert := func(b *bare, n int, lease *relaytest.Lease) *relaytest.Call {
		b.send(fmt.Sprint("INSERT INTO t SELECT ", n))
		return r.Next(t).Permit(relay.Permit{Lease: lease})
	}
	fresh, used, afterRead, idle, waiting := r.connect(), r.connect(), r.connect(), r.connect(), r.connect()
	for _, b := range []*bare{used, afterRead, idle, waiting} {
		insert(b, 1, relaytest.NewLease())
		require.Empty(t, b.answer())
	}
	require.Equal(t, "x", afterRead.send("SELECT 'x'").answer())
	waiting.send("INSERT INTO t SELECT 1")
	waited := r.Next(t)

	frozen := relaytest.NewLease()
	frozen.Checked = func() { time.Sleep(lease.NativeFenceDelay) }
	var wg sync.WaitGroup
	for _, b := range []*bare{fresh, used, afterRead} {
		call := insert(b, 100, frozen)
		wg.Go(func() {
			assert.Contains(t, b.answer(), "210 DB::Exception: tablelock: no answer from ClickHouse")
			assert.Equal(t, relay.Unknown, call.Outcome(t))
		})
	}
	wg.Wait()

	waited.Permit(relay.Permit{Lease: relaytest.NewLease()})
	assert.Empty(t, waiting.answer())
	assert.Equal(t, "5", idle.send("SELECT toString(sum(n)) FROM t").answer())
}

func TestAUserWhoMayNotChangeSettingsIsServedWithoutTheFence(t *testing.T) {
	r := newRig(t)
	b := r.connect()
	require.Empty(t, b.send("SET readonly = 1").answer())
	b.send("CHECK TABLE t -- held")
	r.Next(t).Permit(relay.Permit{SQL: "USE system", Lease: relaytest.NewLease()})
	assert.Empty(t, b.answer())
	assert.Equal(t, "system", b.send("SELECT currentDatabase()").answer())
}

func TestOneAnswerIsNeverTakenForAnother(t *testing.T) {
	r := newRig(t)
	b := r.connect().write(queryPacket("SELECT 1 AS result FROM numbers(3) WHERE NOT sleep(0.1) SETTINGS max_block_size = 1"), queryPacket("SELECT held"))
	go func() { _, _ = io.Copy(io.Discard, b.Conn) }()
	call := r.Next(t)
	rows, err := call.Client.Query(t.Context(), "SELECT 0 AS result")
	call.Refuse(lockengine.Errorf(lockengine.Forbidden, "no"))
	assert.Error(t, err)
	assert.Empty(t, rows)
}

// ClickHouse's own client, which remote() is, knows every type.
func TestEveryTypePassesInBothDirections(t *testing.T) {
	r := newRig(t, func(o *Options) { o.Locker = watchAll{} })
	var columns []string
	for i, value := range relaytest.Values() {
		// A table cannot hold these.
		if !strings.Contains(value, "Interval") && !slices.Contains([]string{"NULL", "[]", "[NULL]"}, value) {
			columns = append(columns, fmt.Sprintf("%s AS c%d", value, i))
		}
	}
	r.Exec(t, "CREATE TABLE source ENGINE = Memory AS SELECT "+strings.Join(columns, ", ")+" FROM numbers(500)")
	r.Exec(t, "CREATE TABLE copy AS source")
	remote := func(table string) string {
		return fmt.Sprintf("remote('%s', %s, %s, '%s', '%s')", r.address, r.Database, table, r.login.Username, r.login.Password)
	}
	r.Exec(t, "INSERT INTO FUNCTION "+remote("copy")+" SELECT * FROM source SETTINGS distributed_foreground_insert = 1")
	text := func(from string) []byte {
		return blockOf(t, r.Env, "SELECT * FROM "+from+" FORMAT TSV", "database="+r.Database)
	}
	want := text("source")
	assert.True(t, slices.Equal(want, text("copy")))
	assert.True(t, slices.Equal(want, text(remote("source"))))
}

func TestAResultThatIsNotParsedMayHaveAggregateStates(t *testing.T) {
	r := newRig(t)
	r.Exec(t, "CREATE TABLE states ENGINE = Memory AS SELECT uniqExactState(number) AS s FROM numbers(1000)")
	assert.EqualValues(t, 1000, r.Count(t, fmt.Sprintf("SELECT uniqExactMerge(s) FROM remote('%s', %s, states, '%s', '%s')", r.address, r.Database, r.login.Username, r.login.Password)))
}

func TestAggregateStatesCannotBeInserted(t *testing.T) {
	r := newRig(t, func(o *Options) { o.Locker = watchAll{} })
	r.Exec(t, "CREATE TABLE states (s AggregateFunction(uniq, UInt8)) ENGINE = Memory")
	err := r.ClickHouse.Exec(t.Context(), fmt.Sprintf("INSERT INTO FUNCTION remote('%s', %s, states, '%s', '%s') SELECT uniqState(1)",
		r.address, r.Database, r.login.Username, r.login.Password))
	assert.ErrorContains(t, err, "cannot carry values of type AggregateFunction(uniq, UInt8)")
	assert.Zero(t, r.Count(t, "SELECT count() FROM states"))
}

func TestAClientIsToldWhenClickHouseCannotBeReached(t *testing.T) {
	r := newRig(t, func(o *Options) {
		o.Dial = func(context.Context) (net.Conn, error) { return nil, syscall.ECONNREFUSED }
	})
	assert.ErrorContains(t, r.open().Ping(t.Context()), "tablelock: no answer from ClickHouse: connection refused")
}

// watchAll wants to hear of every statement's end, so every answer is parsed.
type watchAll struct{}

func (watchAll) Begin(context.Context, relay.Client, relay.Statement) (relay.Permit, error) {
	return relay.Permit{Done: func(relay.Outcome) {}}, nil
}
func (watchAll) EndSession(relay.Client) {}

func TestBadInputEndsOnlyItsOwnConnection(t *testing.T) {
	r := newRig(t)
	bystander := r.connect()
	wrong := r.login
	wrong.Password = "wrong"
	for says, hello := range map[string][]byte{
		"did not begin with Hello":  {0x16, 3, 1},
		"the limit is 1048576":      binary.AppendUvarint([]byte{clientHello}, 1<<40),
		"revision 54213 is too old": helloPacket(54213, r.login),
		"cluster's secret":          helloPacket(maxRevision, ch.Auth{Username: interserverUser}),
		"516 DB::Exception":         helloPacket(maxRevision, wrong),
	} {
		b := r.dial().write(hello)
		assert.Contains(t, b.answer(), says)
		assert.Equal(t, "broken: EOF", b.answer())
	}
	q := query{clientInfo: []byte{0}}
	for says, packet := range map[string][]byte{
		"unexpected packet of type 99": {99},
		"unexpected packet of type 2":  emptyData,
		"send its rows as a batch":     binary.AppendUvarint(q.encode(maxRevision), 1<<40),
		"status of 99 tables":          {clientTablesStatus, 99},
	} {
		b := r.connect().write(packet)
		assert.Contains(t, b.answer(), says)
		assert.Equal(t, "broken: EOF", b.answer())
	}
	resp, err := http.Get("http://" + r.address)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	assert.Contains(t, string(text), "HTTP has a port of its own")
	assert.Equal(t, "fine", bystander.send("SELECT 'fine'").answer())
}

func TestConnectionsAreLimited(t *testing.T) {
	r := newRig(t, func(o *Options) { o.MaxConnections = 1 })
	first := r.connect()
	assert.Contains(t, r.dial().write(helloPacket(maxRevision, r.login)).answer(), "202 DB::Exception: tablelock: the proxy has 1 native connections")
	require.NoError(t, first.Close())
	teststack.Eventually(t, "the slot is free", func() bool { return r.server.Connections() == 0 })
	assert.Equal(t, "in", r.connect().send("SELECT 'in'").answer())
}

func TestShutdownLetsARunningStatementEnd(t *testing.T) {
	r := newRig(t)
	idle, busy := r.connect(), r.connect().send("INSERT INTO t SELECT 1")
	call := r.Next(t)
	stopped := relaytest.Later(func() bool { r.server.Shutdown(t.Context()); return true })
	assert.Equal(t, "broken: EOF", idle.answer())
	call.Permit(relay.Permit{})
	assert.Empty(t, busy.answer())
	relaytest.Receive(t, stopped)
	assert.EqualValues(t, 1, r.rows())
}
