package httprelay

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/internal/proxy/relay/relaytest"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// rig is a relay that holds inserts, and statements with the word held.
type rig struct {
	*testing.T
	*teststack.Env
	*relaytest.Locker
	server *Server
	host   string
	// target is the path with the parameters that log in.
	target string
}

func relayTo(t *testing.T, host string, maxConnections int) *rig {
	r := &rig{T: t, target: "/?", Locker: relaytest.NewLocker(func(sql string) bool {
		return strings.HasPrefix(sql, "INSERT") || strings.Contains(sql, "held")
	})}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r.server, r.host = NewServer(Relay{Locker: r.Locker, ClickHouse: NewTransport(host, nil)}, maxConnections), listener.Addr().String()
	go func() { _ = r.server.Serve(listener) }()
	t.Cleanup(func() { _ = r.server.Close() })
	return r
}

// newRig is in front of ClickHouse, with a table t.
func newRig(t *testing.T) *rig {
	t.Parallel()
	env := teststack.NewClickHouse(t)
	env.Exec(t, "CREATE TABLE t (n UInt64) ENGINE = Memory")
	direct, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	r := relayTo(t, direct.Host, 100)
	password, _ := direct.User.Password()
	r.Env, r.target = env, "/?"+url.Values{"user": {direct.User.Username()}, "password": {password}, "database": {env.Database}}.Encode()
	return r
}

// standIn is in front of a server that does what ClickHouse cannot be made to do on cue.
func standIn(t *testing.T, handler http.HandlerFunc) *rig {
	t.Parallel()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return relayTo(t, server.Listener.Addr().String(), 100)
}

func (r *rig) url() string  { return "http://" + r.host + r.target }
func (r *rig) rows() uint64 { return r.Count(r, "SELECT count() FROM t") }

type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

func answerOf(resp *http.Response, err error) answer {
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, string(body), err}
}

func (r *rig) start(req *http.Request) <-chan answer {
	return relaytest.Later(func() answer { return answerOf(http.DefaultClient.Do(req)) })
}

func (r *rig) post(params, sql string) <-chan answer {
	return r.start(form{params: params, body: []byte(sql)}.request(r.url()))
}

func (r *rig) get(from <-chan answer) answer { return relaytest.Receive(r, from) }

// raw sends a request as Python's clients do: all of it, before looking for an answer.
func (r *rig) raw(params, body string) (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", r.host)
	require.NoError(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	require.NoError(r, conn.SetDeadline(time.Now().Add(teststack.Timeout)))
	_, err = fmt.Fprintf(conn, "POST %s&%s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", r.target, params, len(body), body)
	require.NoError(r, err)
	return conn, bufio.NewReader(conn)
}

func TestAStatementIsFoundInEveryFormAndArrivesWhole(t *testing.T) {
	r := newRig(t)
	var rows strings.Builder
	for n := range 100_000 {
		fmt.Fprintln(&rows, n)
	}
	for _, f := range forms(rows.String()) {
		r.Exec(t, "TRUNCATE t")
		sent := r.start(f.request(r.url()))
		call := r.Next(t)
		if f.name == "multipart" {
			assert.Equal(t, "INSERT INTO {into:Identifier} SELECT * FROM query", call.Statement.SQL)
			assert.Equal(t, map[string]string{"into": "t"}, call.Statement.Parameters)
		} else {
			assert.Equal(t, "INSERT INTO t FORMAT TSV", strings.ReplaceAll(call.Statement.SQL, "\n", " "), f.name)
		}
		assert.False(t, call.Statement.Partial, f.name)
		assert.Equal(t, relay.Succeeded, call.Permit(relay.Permit{}).Outcome(t), f.name)
		assert.Empty(t, r.get(sent).body, f.name)
		assert.EqualValues(t, 4999950000, r.Count(t, "SELECT sum(n) FROM t"), f.name)
	}
}

func TestTheLockerSeesTheStatementAndCanAskAsTheClient(t *testing.T) {
	r := newRig(t)
	session := "session_id=" + r.Database
	require.Empty(t, r.get(r.post(session, "CREATE TEMPORARY TABLE scratch (n UInt8)")).body)
	sent := r.post(session+"&session_timeout=7&close_session=1&param_name=it's;t&query_id=mine-"+r.Database+"&log_comment=theirs&max_threads=3&limit=1",
		"SELECT {name:String}, queryID(), getSetting('log_comment'), getSetting('max_threads') AS held FORMAT CSV")
	call := r.Next(t)
	assert.Equal(t, r.Database, call.Statement.Database)
	assert.Equal(t, map[string]string{"name": "it's;t"}, call.Statement.Parameters)
	assert.Equal(t, map[string]string{"log_comment": "theirs", "max_threads": "3", "limit": "1"}, call.Statement.Settings)
	assert.Equal(t, "tablelock", call.Client.User)
	assert.Equal(t, 7*time.Second, call.Client.SessionTimeout)

	rows, err := call.Client.Query(t.Context(), "SELECT name, is_temporary, arrayJoin(['a\tb', '']) FROM system.tables WHERE is_temporary")
	require.NoError(t, err)
	assert.Equal(t, [][]string{{"scratch", "1", "a\tb"}, {"scratch", "1", ""}}, rows)
	_, err = call.Client.Query(t.Context(), "SELECT nothing")
	assert.Equal(t, 47, relay.Refusal(err).Code)

	call.Permit(relay.Permit{Settings: map[string]string{"log_comment": "tag"}})
	assert.Equal(t, `"it's;t","mine-`+r.Database+`","tag",3`+"\n", r.get(sent).body)
	assert.Equal(t, r.Database, r.Ended(t).Session)
}

func TestAPermitCanReplaceTheSQLAndTheSession(t *testing.T) {
	r := newRig(t)
	sent := r.start(form{params: "default_format=JSONEachRow", encoding: "gzip", body: encoded("gzip", []byte("SHOW held"))}.request(r.url()))
	r.Next(t).Permit(relay.Permit{SQL: "SELECT 1 AS one"})
	assert.JSONEq(t, `{"one":1}`, r.get(sent).body)

	sent = r.post("session_id=own", "INSERT INTO t SELECT 1")
	assert.Equal(t, relay.Failed, r.Next(t).Permit(relay.Permit{HTTPSession: "closed"}).Outcome(t))
	assert.Equal(t, "372", r.get(sent).header.Get(exceptionHeader))
	assert.Zero(t, r.rows())
}

func TestARefusalReachesAClientThatIsStillSending(t *testing.T) {
	r := newRig(t)
	go func() { r.Next(t).Refuse(lockengine.Errorf(lockengine.Busy, "t is held by nightly")) }()
	_, in := r.raw("", "INSERT INTO t FORMAT TSV\n"+strings.Repeat("1\n", 16<<20))
	got := answerOf(http.ReadResponse(in, nil))
	assert.Equal(t, http.StatusServiceUnavailable, got.status)
	assert.Equal(t, "473", got.header.Get(exceptionHeader))
	assert.Equal(t, "Code: 473. DB::Exception: tablelock: busy: t is held by nightly. (DEADLOCK_AVOIDED)\n", got.body)
	assert.Zero(t, r.rows())
}

func TestAWaitingBodyIsSpooledAndNeverSentIfItsClientLeft(t *testing.T) {
	r := newRig(t)
	// It is more than the kernel buffers, so raw returns only if the relay reads on.
	body := "INSERT INTO t FORMAT TSV\n" + strings.Repeat("1000000000000000\n", 1<<20)
	left, _ := r.raw("", body)
	call := r.Next(t)
	require.NoError(t, left.Close())
	relaytest.Receive(t, call.Context.Done())
	assert.Equal(t, relay.NotSent, call.Permit(relay.Permit{}).Outcome(t))

	_, in := r.raw("", body)
	r.Next(t).Permit(relay.Permit{})
	assert.Equal(t, http.StatusOK, answerOf(http.ReadResponse(in, nil)).status)
	assert.EqualValues(t, 1<<20, r.rows())
}

func TestTheEndOfAWriteIsSeenAfterItsClientLeft(t *testing.T) {
	r := newRig(t)
	conn, _ := r.raw("query_id="+r.Database, "INSERT INTO t SELECT sleep(0.5)")
	call := r.Next(t).Permit(relay.Permit{})
	teststack.Eventually(t, "it runs", func() bool {
		return r.Count(t, "SELECT count() FROM system.processes WHERE query_id = ?", r.Database)+r.rows() > 0
	})
	require.NoError(t, conn.Close())
	assert.Equal(t, relay.Succeeded, call.Outcome(t))
}

func TestALostLeaseStopsAStatement(t *testing.T) {
	arrived := make(chan bool, 2)
	r := standIn(t, func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		arrived <- true
		<-req.Context().Done()
	})
	lease := relaytest.NewLease()
	sent := r.post("", "INSERT INTO t SELECT 1")
	call := r.Next(t).Permit(relay.Permit{Lease: lease})
	relaytest.Receive(t, arrived)
	lease.End(lockengine.Errorf(lockengine.LeaseLost, "it was taken over"))
	assert.Equal(t, relay.Unknown, call.Outcome(t))
	assert.Contains(t, r.get(sent).body, "lease_lost: it was taken over; the statement was sent")

	sent = r.post("", "INSERT INTO t SELECT 1")
	assert.Equal(t, relay.NotSent, r.Next(t).Permit(relay.Permit{Lease: lease}).Outcome(t))
	assert.Equal(t, "Code: 497. DB::Exception: tablelock: lease_lost: it was taken over. (ACCESS_DENIED)\n", r.get(sent).body)
	assert.Empty(t, arrived)
}

func TestAFailureAfterSendingIsAnErrorAndNothingIsSentAgain(t *testing.T) {
	var inserts atomic.Int32
	r := standIn(t, func(_ http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPost {
			inserts.Add(1)
			panic(http.ErrAbortHandler)
		}
	})
	// net/http sends again only on a connection that it has used before.
	require.Equal(t, http.StatusOK, answerOf(http.Get(r.url())).status)
	req := form{params: "query=INSERT+INTO+t+SELECT+1"}.request(r.url())
	req.Header.Set("Idempotency-Key", "1")
	sent := r.start(req)
	assert.Equal(t, relay.Unknown, r.Next(t).Permit(relay.Permit{}).Outcome(t))
	got := r.get(sent)
	assert.Equal(t, http.StatusBadGateway, got.status)
	assert.Contains(t, got.body, "the statement was sent, and may have run")
	assert.EqualValues(t, 1, inserts.Load())
}

func TestTheClientHearsOfTheEndOnlyAfterTheLocker(t *testing.T) {
	r := newRig(t)
	conn, in := r.raw("", "INSERT INTO t SELECT 1")
	r.Next(t).Permit(relay.Permit{Done: func(relay.Outcome) {
		_ = conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		_, err := conn.Read(make([]byte, 1))
		assert.ErrorContains(t, err, "timeout")
		_ = conn.SetReadDeadline(time.Time{})
	}}).Outcome(t)
	assert.Equal(t, http.StatusOK, answerOf(http.ReadResponse(in, nil)).status)
}

func TestProgressArrivesWhileTheStatementWaitsAndRuns(t *testing.T) {
	r := newRig(t)
	_, in := r.raw("send_progress_in_http_headers=1&max_block_size=1&query_id="+r.Database, "SELECT sum(sleep(0.05)) AS held FROM system.numbers")
	call := r.Next(t)
	until := func(prefix string) (seen string) {
		for {
			line, err := in.ReadString('\n')
			require.NoError(t, err, seen)
			if seen += line; strings.HasPrefix(line, prefix) {
				return seen
			}
		}
	}
	until("HTTP/1.1 100 Continue")
	call.Permit(relay.Permit{})
	until("HTTP/1.1 200 OK")
	head := "HTTP/1.1 200 OK\r\n" + until("X-ClickHouse-Progress") + until("X-ClickHouse-Progress")
	require.Equal(t, http.StatusOK, r.get(r.post("", "KILL QUERY WHERE query_id = '"+r.Database+"'")).status)

	got := answerOf(http.ReadResponse(bufio.NewReader(io.MultiReader(strings.NewReader(head), in)), nil))
	require.NoError(t, got.err)
	assert.Equal(t, "394", got.header.Get(exceptionHeader))
	assert.Contains(t, got.body, "QUERY_WAS_CANCELLED")
	assert.IsIncreasing(t, mapped(got.header[progressHeader], func(line string) (rows int) {
		_, _ = fmt.Sscanf(line, `{"read_rows":"%d"`, &rows)
		return rows
	})[:2])
	assert.Equal(t, relay.Failed, call.Outcome(t))
}

func mapped[T, U any](all []T, f func(T) U) (out []U) {
	for _, each := range all {
		out = append(out, f(each))
	}
	return out
}

func TestAReadEndsWithItsClient(t *testing.T) {
	ended := make(chan bool, 1)
	r := standIn(t, func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(w, req.Body)
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
		ended <- true
	})
	ctx, leave := context.WithCancel(t.Context())
	resp, err := http.DefaultClient.Do(form{body: []byte("SELECT 1")}.request(r.url()).WithContext(ctx))
	require.NoError(t, err)
	defer resp.Body.Close()
	leave()
	relaytest.Receive(t, ended)
}

func TestBadRequestsAreToldWhy(t *testing.T) {
	r := standIn(t, func(http.ResponseWriter, *http.Request) { t.Error("a bad request was sent") })
	assert.Contains(t, r.get(r.post("query=100%", "")).body, "parameters are malformed")

	req := form{body: []byte("SELECT 1")}.request(r.url())
	req.Header.Set("X-ClickHouse-SSL-Certificate-Auth", "on")
	assert.Contains(t, r.get(r.start(req)).body, "log in with a password")

	conn, err := net.Dial("tcp", r.host)
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nc\r\nDROP TABLE t\r\nnot a size\r\n")
	assert.Contains(t, answerOf(http.ReadResponse(bufio.NewReader(conn), nil)).body, "body cannot be read")

	assert.Equal(t, http.StatusRequestHeaderFieldsTooLarge, r.get(r.post("query="+strings.Repeat("x", maxHeaderBytes+8192), "")).status)
}

func TestConnectionsAreLimited(t *testing.T) {
	t.Parallel()
	r := relayTo(t, "unused", 1)
	r.raw("", "held")
	call := r.Next(t)
	defer call.Refuse(context.Canceled)
	got := r.get(r.post("", "SELECT 1"))
	assert.Equal(t, http.StatusServiceUnavailable, got.status)
	assert.Contains(t, got.body, "the proxy has 1 HTTP connections")
	teststack.Eventually(t, "it is closed", func() bool { return r.server.Connections() == 1 })
}
