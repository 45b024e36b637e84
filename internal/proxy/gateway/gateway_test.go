package gateway

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// open starts a gateway to a ClickHouse address, under a client fence.
func open(t *testing.T, address string, opts Options) (*Gateway, *lease.Guard) {
	t.Helper()
	account, err := clickhouse.ParseAccount(address)
	require.NoError(t, err)
	held := lease.New(time.Now(), time.Hour)
	opts.Fence = session.NewFence(session.FenceOptions{Account: account, Lease: uuid.NewString(), Guard: held})
	if opts.Coverage.Account = account; opts.Coverage.Held == nil {
		opts.Coverage.Held, opts.Coverage.Warn = func() []lockengine.Resource { return nil }, t.Logf
	}
	g, err := Start(opts)
	require.NoError(t, err)
	t.Cleanup(g.Close)
	return g, held
}

// openOn starts a gateway to a stand-in, for what ClickHouse cannot be made to do on cue.
func openOn(t *testing.T, upstream http.HandlerFunc) *Gateway {
	t.Helper()
	server := httptest.NewServer(upstream)
	t.Cleanup(server.Close)
	g, _ := open(t, server.URL, Options{})
	return g
}

type answer struct {
	status int
	header http.Header
	body   string
}

func get(t *testing.T, address string, header http.Header) answer {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	require.NoError(t, err)
	req.Header = header
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return answer{resp.StatusCode, resp.Header, string(body)}
}

func TestThePasswordIsAcceptedInEachOfClickHousesForms(t *testing.T) {
	env := teststack.NewClickHouse(t)
	g, _ := open(t, env.ClickHouseURLAs(t, teststack.Writer), Options{})
	const query = "/?query=SELECT+currentUser(),currentDatabase()"
	bare := "http://" + g.address
	forms := func(password string) map[string]answer {
		return map[string]answer{
			"basic":      get(t, "http://tablelock:"+password+"@"+g.address+query, nil),
			"headers":    get(t, bare+query, http.Header{"X-Clickhouse-User": {"tablelock"}, "X-Clickhouse-Key": {password}}),
			"parameters": get(t, bare+query+"&user=tablelock&password="+password, nil),
		}
	}
	for form, got := range forms(g.password) {
		assert.Equal(t, "writer\t"+env.Database+"\n", got.body, form)
	}
	for _, wrong := range []string{"", g.password[1:], "writer-test-password"} {
		for form, got := range forms(wrong) {
			assert.Equal(t, http.StatusForbidden, got.status, form)
			assert.Equal(t, "516", got.header.Get("X-ClickHouse-Exception-Code"), form)
			assert.Regexp(t, `^Code: 516\. DB::Exception: tablelock: wrong or missing password.* \(AUTHENTICATION_FAILED\)\n$`, got.body, form)
		}
	}
	assert.Equal(t, "Ok.\n", get(t, bare+"/ping", nil).body)
}

func TestParametersReachClickHouseAsWritten(t *testing.T) {
	g, _ := open(t, teststack.NewClickHouse(t).ClickHouseURL, Options{})
	assert.Equal(t, "a;b\n", get(t, g.URL().String()+"?query=SELECT+'a;b';", nil).body)
	assert.Contains(t, get(t, g.URL().String()+"?query=SELECT+'100%'", nil).body, "parameters are malformed")
	failed := get(t, g.URL().String()+"?query=SELECT+nothing", nil)
	assert.Equal(t, "47", failed.header.Get("X-ClickHouse-Exception-Code"))
	assert.Contains(t, failed.body, "UNKNOWN_IDENTIFIER")
}

func TestAFailureAfterTheFirstRowsIsNoCleanEnd(t *testing.T) {
	g, _ := open(t, teststack.NewClickHouse(t).ClickHouseURL, Options{})
	resp, err := http.Post(g.URL().String(), "", strings.NewReader("SELECT number, throwIf(number = 2000000) FROM numbers(3000000)"))
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Equal(t, http.StatusOK, resp.StatusCode)
	_, err = io.Copy(io.Discard, resp.Body)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestRefusalsSayWhy(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	g, held := open(t, strings.Replace(gone.URL, "//", "//etl:real-password@", 1), Options{})
	got := get(t, g.URL().String(), nil)
	assert.Equal(t, http.StatusBadGateway, got.status)
	assert.Contains(t, got.body, "no answer from ClickHouse")
	assert.NotContains(t, got.body, "real-password")

	held.Stop(lockengine.Errorf(lockengine.Aborted, "ops@example.com aborted it"))
	got = get(t, g.URL().String(), nil)
	assert.Equal(t, http.StatusForbidden, got.status)
	assert.Equal(t, "Code: 497. DB::Exception: tablelock: aborted: ops@example.com aborted it. (ACCESS_DENIED)\n", got.body)
}

const insertRows = "?query=INSERT+INTO+t+FORMAT+CSV"

func echo(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	for buf := make([]byte, 32<<10); ; {
		n, err := r.Body.Read(buf)
		_, _ = w.Write(buf[:n])
		if control.Flush() != nil || err != nil {
			return
		}
	}
}

func TestTheAnswerFlowsWhileTheRequestStillDoes(t *testing.T) {
	g := openOn(t, echo)
	body, send := io.Pipe()
	defer send.Close()
	go fmt.Fprintln(send, 0)
	resp, err := http.Post(g.URL().String()+insertRows, "", body)
	require.NoError(t, err)
	defer resp.Body.Close()
	for i, lines := 0, bufio.NewReader(resp.Body); i < 3; i++ {
		line, err := lines.ReadString('\n')
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintln(i), line)
		fmt.Fprintln(send, i+1)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestMemoryDoesNotGrowWithTheBody(t *testing.T) {
	const size = 256 << 20
	g := openOn(t, echo)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	resp, err := http.Post(g.URL().String()+insertRows, "", io.LimitReader(endless{}, size))
	require.NoError(t, err)
	defer resp.Body.Close()
	n, err := io.Copy(io.Discard, resp.Body)
	require.NoError(t, err)
	runtime.ReadMemStats(&after)
	assert.EqualValues(t, size, n)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/16))
}

func TestAClientThatAsksForProgressHearsSomethingDuringALongStatement(t *testing.T) {
	heard := make(chan struct{}, 100)
	var asked url.Values
	g := openOn(t, func(w http.ResponseWriter, r *http.Request) {
		asked = r.URL.Query()
		select {
		case <-heard:
		case <-time.After(teststack.Timeout):
			w.WriteHeader(http.StatusRequestTimeout)
		}
		for i := range 20000 {
			w.Header().Add(progressHeader, fmt.Sprintf(`{"read_rows":"%d","padding":"%0200d"}`, i, 0))
		}
	})
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error {
		heard <- struct{}{}
		return nil
	}})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, g.URL().String()+"?send_progress_in_http_headers=1", nil)
	require.NoError(t, err)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	assert.Equal(t, "5000", asked.Get(intervalSetting))
	require.Len(t, resp.Header[progressHeader], 1)
	assert.Contains(t, resp.Header.Get(progressHeader), `"19999"`)
}
