package schemachange

import (
	"context"
	"fmt"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/temporal/queued"
	"github.com/tablelock/tablelock/lockengine"
)

// SetSource gives a load another source, while no load holds its table. It answers as Submit does.
func (s *Service) SetSource(ctx context.Context, p access.Principal, c change.SourceChange) (change.Change, error) {
	id, err := queued.ID(c.ID)
	if err != nil {
		return change.Change{}, err
	}
	r, _, err := s.register(ctx, p, id, Options{}, []string{string(change.KindSource), c.Load, c.Source}, func() (*record, change.Work, error) {
		load, err := config.FindLoad(s.config.Loads, c.Load)
		if err != nil {
			return nil, change.Work{}, err
		}
		if err := lockengine.CheckName("source", c.Source); err != nil {
			return nil, change.Work{}, err
		}
		table, err := lockengine.ParseTable(load.Table, s.locks.ClickHouse().Database())
		return &record{
			Change: change.Change{
				Kind: change.KindSource, Class: change.NotQueueable, Tables: []string{table.String()},
				Label: statement.Shorten(fmt.Sprintf("Change the source of %s to %s", c.Load, c.Source)),
			},
			request: lockengine.SchemaChange(table.String()).WithoutViews(),
		}, change.Work{Source: &c}, err
	})
	return s.answer(ctx, p, r, Options{}, err)
}

func (s *Service) storeSource(ctx context.Context, c *change.SourceChange) error {
	load, err := config.FindLoad(s.config.Loads, c.Load)
	if err != nil {
		return err
	}
	return s.locks.DB.Query.SetLoadSource(ctx, load.Name, load.Source, c.Source)
}
