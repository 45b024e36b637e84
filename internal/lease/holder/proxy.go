package holder

import (
	"context"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
)

// FencingAccount returns this process's account for a writer whose sessions the server can close, or nil.
// It fails if the writer is on a node that tablelock does not watch.
func (c *Client) FencingAccount(ctx context.Context, writer lease.Identity) (*clickhouse.Account, error) {
	fence, err := c.fenceFor(ctx, writer)
	if err != nil || fence != config.FenceSession || !slices.Contains(c.Settings().Logins, writer) {
		return nil, err
	}
	if c.Warehouse.AccountOf(writer) == nil {
		_ = c.Warehouse.Discover(ctx) // It may fail for other users and still find this one.
	}
	return c.Warehouse.AccountOf(writer), nil
}
