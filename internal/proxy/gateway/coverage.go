package gateway

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/proxy/relay"
	"github.com/tablelock/tablelock/lockengine"
)

// maxWarnings keeps a command that writes many tables from flooding its terminal.
const maxWarnings = 10

// Coverage says which writes the gateway expects.
type Coverage struct {
	// Account parses statements, and has the default database.
	Account *clickhouse.Account
	// Held returns the resources of the lease and of those that it is nested in.
	Held func() []lockengine.Resource
	// Strict refuses any other write. Otherwise it is sent, after a call of Warn.
	Strict bool
	Warn   func(format string, args ...any)
}

// checker is the gateway's relay.Locker. It takes no locks, since the run has them already.
type checker struct {
	Coverage

	mu     sync.Mutex
	warned map[string]bool
	// ownScope are the sessions in which a name may mean another table than it does outside.
	ownScope map[string]bool
}

func newChecker(c Coverage) *checker {
	return &checker{Coverage: c, warned: make(map[string]bool), ownScope: make(map[string]bool)}
}

func (c *checker) EndSession(relay.Client) {}

func (c *checker) Begin(ctx context.Context, client relay.Client, s relay.Statement) (relay.Permit, error) {
	if s.ReadOnly {
		return relay.Permit{}, nil
	}
	fault, err := c.check(ctx, client, s)
	switch {
	case c.Strict && err != nil:
		return relay.Permit{}, err
	case c.Strict && fault != "":
		c.warn("refused a statement: " + fault)
		return relay.Permit{}, lockengine.Errorf(lockengine.Forbidden, "%s, and the run has --strict", fault)
	case fault != "":
		c.warn("warning: " + fault)
	}
	// Without Strict, a statement that could not be checked is left to ClickHouse.
	return relay.Permit{}, nil
}

// check says how a statement goes beyond the run's locks, if it does.
func (c *checker) check(ctx context.Context, client relay.Client, s relay.Statement) (fault string, _ error) {
	needs, err := statement.Classifier{ClickHouse: c.Account}.Needs(ctx, statement.Sent{
		SQL: s.SQL, Partial: s.Partial,
		Scope: func() (statement.Scope, error) { return c.scope(ctx, client, s) },
		Parameter: func(name string) (string, error) {
			if value, ok := s.Parameters[name]; ok {
				return value, nil
			}
			rows, err := client.Query(ctx, "SELECT {"+name+":String}")
			if err != nil || len(rows) == 0 {
				return "", err
			}
			return rows[0][0], nil
		},
	})
	if client.Session != "" && !needs.Writes() && !statement.IsQuery(s.SQL) && !statement.StartsWith(s.SQL, "SET") {
		c.mu.Lock()
		c.ownScope[client.Session] = true
		c.mu.Unlock()
	}
	if err != nil || !needs.Writes() {
		return "", err
	}
	if needs.Untold != nil && !needs.OnlyReadsUntold {
		return fmt.Sprintf("the tables that a statement writes cannot be told (%v)", needs.Untold), nil
	}
	var tables []string
	for _, l := range needs.Uncovered(c.Held()) {
		if l.Kind != lockengine.KindRead {
			tables = append(tables, l.Table)
		}
	}
	if len(tables) == 0 {
		return "", nil
	}
	return fmt.Sprintf("%s is not covered by this run's locks, which would need to include %s", cmp.Or(needs.Label, "a write"), strings.Join(tables, ", ")), nil
}

const scopeSQL = `SELECT currentDatabase(), arrayJoin(arrayPushBack(groupArray(name), '')) FROM system.tables WHERE database = '' AND is_temporary`

func (c *checker) scope(ctx context.Context, client relay.Client, s relay.Statement) (statement.Scope, error) {
	scope := statement.Scope{Database: cmp.Or(s.Database, c.Account.Database())}
	c.mu.Lock()
	own := c.ownScope[client.Session]
	c.mu.Unlock()
	if !own {
		return scope, nil
	}
	rows, err := client.Query(ctx, scopeSQL)
	for _, row := range rows {
		if len(row) == 2 {
			scope.Database, scope.Temporary = row[0], append(scope.Temporary, row[1])
		}
	}
	return scope, err
}

func (c *checker) warn(message string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.warned[message] || len(c.warned) >= maxWarnings {
		return
	}
	if c.warned[message] = true; len(c.warned) == maxWarnings {
		message += "; no more of these will be shown"
	}
	c.Warn("%s", message)
}
