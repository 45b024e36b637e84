package inspect

import (
	"fmt"
	"net"
	"path"
	"slices"
	"sync"

	"github.com/tablelock/tablelock/internal/clickhouse"
	"github.com/tablelock/tablelock/internal/lease"
)

// DDLTask is one host's part in a tagged ON CLUSTER statement, unless it has succeeded there.
type DDLTask struct {
	Entry   string `json:"entry"`
	Comment string `json:"comment"`
	Host    string `json:"host_name"`
	Port    string `json:"port_number"`
	State   string `json:"state"`
	// Failure is set for one that has finished.
	Failure string `json:"failure"`
}

func (t DDLTask) Replica() string { return net.JoinHostPort(t.Host, t.Port) }
func (t DDLTask) Finished() bool  { return t.State == "Finished" }

// ddlCache spares reading the ON CLUSTER queue while it has not changed. ClickHouse
// can only read it whole, with several requests to ZooKeeper for each of up to 1,000 entries.
type ddlCache struct {
	mu sync.Mutex
	// version was read just before tasks.
	version string
	tasks   []DDLTask
}

func (s *checker) readDDL() {
	if !s.mayReplicate() {
		return
	}
	dir, cache := s.features().ddlPath, &s.w.ddl
	if s.err != nil {
		return
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	version := s.ddlVersion(dir, cache.tasks)
	if version == "" || version != cache.version {
		tasks, err := local[DDLTask](s.ctx, s.w, `
			SELECT entry, settings['log_comment'] || settings['`+lease.SpareTagSetting+`'] AS comment, ifNull(host, '') AS host_name, toString(ifNull(port, 0)) AS port_number,
				ifNull(toString(status), '') AS state, leftUTF8(ifNull(exception_text, ''), 2000) AS failure
			FROM system.distributed_ddl_queue
			WHERE position(comment, `+clickhouse.Quote(lease.TagPrefix)+`) AND (state NOT IN ('Finished', 'Removing') OR exception_code != 0)`)
		if err != nil && !clickhouse.HasCode(err, clickhouse.CodeNotConfigured, clickhouse.CodeNoZooKeeper) {
			s.err = err
			return
		}
		cache.version, cache.tasks = version, tasks
	}
	s.DDL = cache.tasks
}

// ddlVersion changes when the queue gains an entry, or a host finishes one of the
// tasks. It is empty if ZooKeeper cannot be read directly.
func (s *checker) ddlVersion(dir string, tasks []DDLTask) string {
	if dir == "" {
		return ""
	}
	dir = path.Clean(dir)
	parents := []string{path.Dir(dir)}
	for _, t := range tasks {
		if !t.Finished() {
			parents = append(parents, path.Join(dir, t.Entry))
		}
	}
	type node struct {
		Version string `json:"stamp"`
	}
	nodes, err := local[node](s.ctx, s.w, fmt.Sprintf(
		"SELECT toString((path, name, pzxid, cversion)) AS stamp FROM system.zookeeper WHERE %s AND %s ORDER BY stamp",
		oneOf("path", parents), oneOf("name", []string{path.Base(dir), "finished"})))
	if err != nil || len(nodes) == 0 {
		return ""
	}
	return fmt.Sprint(nodes)
}

// DDLFailure returns the error with which some host ended one of a lease's ON CLUSTER statements.
func (s Findings) DDLFailure(leaseID string) error {
	for _, t := range s.DDL {
		if t.Finished() && lease.Tagged(t.Comment) == leaseID {
			return fmt.Errorf("it failed on %s: %s", t.Replica(), clickhouse.Brief(t.Failure))
		}
	}
	return nil
}

// DatabaseReplica is how far one replica of a Replicated database has come in its log of DDL.
type DatabaseReplica struct {
	Location
	Database string `json:"database"`
	Path     string `json:"zookeeper_path"`
	Applied  int64  `json:"applied,string"`
	Logged   int64  `json:"logged,string"`
	// Problem is set if it cannot apply any.
	Problem string `json:"problem"`
}

func (s *checker) readDatabases() {
	if !s.mayReplicate() {
		return
	}
	// Any user may read system.databases, so a missing grant or version fails the second query aloud.
	var replicated []string
	for _, a := range read[TableName](s, "SELECT name FROM system.databases WHERE engine = 'Replicated' AND "+oneOf("name", DatabasesOf(s.tables))) {
		replicated = append(replicated, a.row.Name)
	}
	if len(replicated) == 0 {
		return
	}
	s.Databases = located(read[DatabaseReplica](s, `
		SELECT database, zookeeper_path, toString(log_ptr) AS applied, toString(max_log_ptr) AS logged, `+replicaProblemSQL+` AS problem
		FROM system.database_replicas WHERE `+oneOf("database", replicated)), func(d *DatabaseReplica) *Location { return &d.Location })
	if clickhouse.HasCode(s.err, clickhouse.CodeUnknownTable) {
		s.err = fmt.Errorf("%s is a Replicated database, and this version of ClickHouse lacks system.database_replicas; upgrade it", slices.Min(replicated))
	}
}
