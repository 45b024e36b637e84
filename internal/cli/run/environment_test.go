package run_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheGatewayIsNeverReachedThroughAProxy(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		fmt.Fprintf(w, "the proxy was asked for %s%s\n", r.URL.Hostname(), password)
	}))
	defer proxy.Close()
	b := newBench(t)
	b.vars = slices.DeleteFunc(b.vars, func(v string) bool { return strings.Contains(strings.ToLower(v), "_proxy=") })
	for vars, exceptions := range map[string]string{
		"http_proxy=%s":                         "127.0.0.1 127.0.0.1",
		"ALL_PROXY=%s no_proxy=":                "127.0.0.1 127.0.0.1",
		"http_proxy=%s NO_PROXY=.a":             ".a,127.0.0.1 .a,127.0.0.1",
		"http_proxy=%s no_proxy=.a NO_PROXY=.b": ".a,127.0.0.1 .b,127.0.0.1",
	} {
		p := b.with(strings.Fields(fmt.Sprintf(vars, proxy.URL))...).
			sh("--table t", `sql "SELECT 42"; curl -sS http://elsewhere.invalid/; echo "$no_proxy $NO_PROXY"`)
		p.exits(0)
		assert.Equal(t, "42\nthe proxy was asked for elsewhere.invalid\n"+exceptions+"\n", p.stdout(), vars)
	}
	// A star means every host only when it stands alone.
	p := b.with("http_proxy="+proxy.URL, "NO_PROXY=*").sh("--table t", `sql "SELECT 42"; echo "$no_proxy $NO_PROXY"`)
	p.exits(0)
	assert.Equal(t, "42\n* *\n", p.stdout())
}
