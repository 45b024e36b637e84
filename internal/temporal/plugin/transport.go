package plugin

import (
	"context"
	"net/http"

	"github.com/tablelock/tablelock/internal/lease/holder"
)

// TransportKey is the context key of the http.RoundTripper that stands in for ClickHouse in a user's unit test.
type TransportKey struct{}

// TransportOf returns what carries a lease's HTTP requests.
func TransportOf(ctx context.Context, h *holder.Holding) http.RoundTripper {
	if standIn, ok := ctx.Value(TransportKey{}).(http.RoundTripper); ok {
		return standIn
	}
	return h.Transport
}
