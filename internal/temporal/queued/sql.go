package queued

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/session"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// Send runs one statement in a holder's one session, with rows if it is an
// INSERT that takes them, and returns how many it wrote. ClickHouse's refusal
// has the code failed. After any other error the statement may still have run.
// Other replicas may have yet to run one that succeeds.
func Send(ctx context.Context, h *holder.Holding, settings url.Values, sql string, rows io.Reader) (int64, error) {
	params := url.Values{"session_id": {h.ID}}
	maps.Copy(params, settings)
	if rows == nil {
		rows = strings.NewReader(sql)
	} else {
		params.Set("query", sql)
	}
	written, err := session.Send(ctx, h.Transport, params, rows)
	if clickhouse.GoesOn(err) {
		return 0, nil
	}
	return written, explain(err, sql)
}

// SendNext runs the next statement of a holder's script, with the errors of Send.
// If ClickHouse stops waiting for some replica, it waits instead.
func SendNext(ctx context.Context, m *holder.Client, h *holder.Holding, script *session.Script, settings url.Values, sql string) error {
	if _, err := script.Send(ctx, settings, sql); !clickhouse.GoesOn(err) {
		return explain(err, sql)
	}
	for replication := m.Replicating(h, h.Written()); ; {
		if lacking, _, err := replication.Check(ctx); lacking == "" {
			return err
		}
		if !task.Sleep(ctx, 500*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

func explain(err error, sql string) error {
	if refusal, ok := errors.AsType[*clickhouse.Exception](err); ok {
		return lockengine.Errorf(lockengine.Failed, "%s", statement.Scrub(clickhouse.Brief(refusal.Message), sql))
	}
	if err != nil && lockengine.CodeOf(err) == "" {
		return lockengine.Errorf(lockengine.Unavailable, "the connection to ClickHouse broke: %v", reach.Plain(err))
	}
	return err
}
