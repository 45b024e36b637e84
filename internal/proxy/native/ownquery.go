package native

import (
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// ownQueryTimeout ends the session, since an answer cannot be abandoned.
const ownQueryTimeout = 30 * time.Second

// queryAsClient is the client's relay.Client.Query.
func (s *session) queryAsClient(sql string) ([][]string, error) {
	// Otherwise a client could pass off the rest of its own result as this one.
	if s.unparsed {
		if err := s.noOp(false); err != nil {
			return nil, err
		}
	}
	res, err := s.ownQuery(sql, false, nil)
	return res.rows, err
}

// noOp raises or lowers the fence, and proves that no earlier answer is still coming.
func (s *session) noOp(fenced bool) error {
	var settings map[string]string
	if s.changeable["log_queries"] {
		settings = map[string]string{"log_queries": "0"}
	}
	name := "tablelock_" + rand.Text()
	res, err := s.ownQuery("SELECT 1 AS "+name, fenced, settings)
	if err != nil {
		return err
	}
	if !slices.Contains(res.columns, name) {
		err := relay.IncorrectData.Errorf("the client sent a query before it had read the last one's answer")
		s.end(err)
		return err
	}
	s.unparsed = false
	return nil
}

const changeableSQL = `SELECT arrayStringConcat(groupArray(name), ' ') FROM system.settings
	WHERE name IN ('idle_connection_timeout', 'poll_interval', 'log_queries') AND NOT readonly AND min IS NULL AND max IS NULL`

// learnChangeable asks which settings the proxy may add. It cannot just try: ClickHouse hangs up after refusing one.
func (s *session) learnChangeable() error {
	if s.changeable != nil {
		return nil
	}
	rows, err := s.queryAsClient(changeableSQL)
	if err != nil {
		return err
	}
	s.changeable = make(map[string]bool)
	for name := range strings.FieldsSeq(strings.Join(slices.Concat(rows...), " ")) {
		s.changeable[name] = true
	}
	return nil
}

// ownQuery runs a query on the client's connection, unseen by the client. Any error but ClickHouse's own ends the session.
func (s *session) ownQuery(sql string, fenced bool, settings map[string]string) (res result, err error) {
	q := query{clientInfo: s.last.query.clientInfo, stage: stageComplete}
	if q.set(settings); fenced {
		q.set(fenceSettings)
	}
	from := s.fromServer
	from.copyTo(io.Discard)
	_ = s.back.SetReadDeadline(time.Now().Add(ownQueryTimeout))
	defer func() { _ = s.back.SetReadDeadline(time.Time{}) }()
	if _, err := s.back.Write(append(appendSQL(q.encode(s.revision), sql, s.revision), emptyData...)); err != nil {
		from.fail(err)
	}
	for from.err == nil {
		switch from.nextPacket() {
		case serverData:
			from.byte()
			res.readData(&from.reader, s.revision)
		case serverEndOfStream, serverException:
			e := from.lastPacket()
			if from.copyTo(io.Discard); from.err != nil {
				break
			}
			if s.fence.note(fenced, e == nil); e != nil {
				return result{}, e
			}
			return res, nil
		default:
			from.skipServerPacket(s.revision, false)
		}
	}
	s.end(relay.Refusal(from.err))
	return result{}, cmp.Or(context.Cause(s.ctx), from.err)
}
