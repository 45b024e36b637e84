package httprelay

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// Params returns the parameters of a request's URL, as ClickHouse reads them.
func Params(r *http.Request) (url.Values, *relay.Exception) {
	params, err := url.ParseQuery(rawParams(r))
	if err != nil {
		// The parser's message quotes no more than the escape.
		return params, relay.BadArguments.Errorf("the URL's parameters are malformed: %v", err)
	}
	return params, nil
}

// ClickHouse takes a bare semicolon as text, where Go would drop the parameter.
func rawParams(r *http.Request) string { return strings.ReplaceAll(r.URL.RawQuery, ";", "%3B") }

// withParams replaces some parameters, or removes those that have no value.
// The rest keep their order, which matters to ClickHouse: profile overrides the settings before it.
func withParams(raw string, changes url.Values) string {
	if len(changes) == 0 {
		return raw
	}
	var kept []string
	for pair := range strings.SplitSeq(raw, "&") {
		name, _, _ := strings.Cut(pair, "=")
		if name, _ = url.QueryUnescape(name); pair != "" && !changes.Has(name) {
			kept = append(kept, pair)
		}
	}
	if added := changes.Encode(); added != "" {
		kept = append(kept, added)
	}
	return strings.Join(kept, "&")
}

func isTrue(value string) bool { return value == "1" || strings.EqualFold(value, "true") }
