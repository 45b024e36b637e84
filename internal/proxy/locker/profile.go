package locker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/lockengine"
)

// trustedFor is how long a profile is reused, and a grant for inserts that need no new lease.
const trustedFor = time.Minute

// profile is what ClickHouse says of a client, in its session if it has one.
type profile struct {
	lease.Identity
	statement.Scope
	// readonly and comment are the values of readonly and log_comment.
	readonly, comment string
	// fixed are the settings that the client is not free to change, or that this version lacks.
	fixed []string

	key   profileKey
	asked time.Time
}

type profileKey struct {
	login    [32]byte
	database string
}

const profileSQL = "SELECT " + clickhouse.NodeSQL + `, currentUser(), currentDatabase(), toString(getSetting('readonly')), getSetting('log_comment'),
	assumeNotNull((SELECT toJSONString(groupArray(name)) FROM system.tables WHERE database = '' AND is_temporary)),
	toJSONString(groupArrayIf(name, readonly OR min IS NOT NULL OR max IS NOT NULL) || if(countIf(name = 'deduplicate_insert') > 0, [], ['deduplicate_insert']))
	FROM system.settings`

// identify sets c.profile, to one that was read at or after since. That also proves the client's password, and opens its session.
func (c *call) identify(since time.Time) (err error) {
	key := profileKey{c.client.Login, c.statement.Database}
	switch s := c.session; {
	case c.profile != nil && !c.profile.asked.Before(since):
	case s == nil:
		c.profile, err = c.profiles.get(key, since, func() (*profile, error) { return c.readProfile(key) })
	case s.profile != nil && s.profile.key == key && !s.profile.asked.Before(since):
		c.profile = s.profile
	default:
		c.profile, err = c.readProfile(key)
		s.profile = c.profile
	}
	return err
}

func (c *call) recently() time.Time { return c.began.Add(-trustedFor) }

func (c *call) readProfile(key profileKey) (*profile, error) {
	p := &profile{key: key, asked: time.Now()}
	row, err := c.queryRow(profileSQL, 7)
	if err != nil {
		return nil, err
	}
	p.Node, p.User, p.Database, p.readonly, p.comment = row[0], row[1], row[2], row[3], row[4]
	if !c.client.Native {
		p.Database = cmp.Or(key.database, p.Database)
	}
	if err := cmp.Or(json.Unmarshal([]byte(row[5]), &p.Temporary), json.Unmarshal([]byte(row[6]), &p.fixed)); err != nil {
		return nil, fmt.Errorf("reading the session's temporary tables and settings: %w", err)
	}
	return p, nil
}

func (c *call) queryRow(sql string, columns int) ([]string, error) {
	rows, err := c.client.Query(c.ctx, sql)
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 || len(rows[0]) != columns {
		return nil, lockengine.Errorf(lockengine.Invalid,
			"a query of the proxy's did not return its one row in this session; reset settings such as offset and additional_result_filter")
	}
	return rows[0], nil
}

// set adds a setting to a statement's, unless ClickHouse would refuse it from this client.
func (p *profile) set(settings map[string]string, name, value string) {
	if !slices.Contains(p.fixed, name) {
		settings[name] = value
	}
}

// sent lets the statement's reader ask about the client's session.
func (c *call) sent() statement.Sent {
	return statement.Sent{SQL: c.statement.SQL, Partial: c.statement.Partial, Scope: c.scope, Parameter: c.parameter}
}

func (c *call) scope() (statement.Scope, error) {
	if err := c.identify(c.recently()); err != nil {
		return statement.Scope{}, err
	}
	return c.profile.Scope, nil
}

// parameter falls back on the session, where SET param_name may have put the value.
func (c *call) parameter(name string) (string, error) {
	if value, ok := c.statement.Parameters[name]; ok {
		return value, nil
	}
	row, err := c.queryRow("SELECT {"+name+":String}", 1)
	if err != nil {
		return "", err
	}
	return row[0], nil
}
