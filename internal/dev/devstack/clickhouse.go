package devstack

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"text/template"
)

// userName is the stack's own account in PostgreSQL and ClickHouse.
const userName = "tablelock"

// The clusters that Options.Cluster defines.
const (
	ReplicaCluster = "replicas" // one shard with two replicas
	ShardCluster   = "shards"   // two shards with one replica each
)

// User is a ClickHouse account.
type User struct {
	Name, Password string
	// Grants are statements such as "GRANT SELECT ON db.*". With none, the user may do everything.
	Grants []string
}

// ClickHouseNode is the address of one ClickHouse process.
type ClickHouseNode struct {
	// URL is the HTTP address, with the credentials of the stack's own user.
	URL        string `json:"url"`
	NativeAddr string `json:"native_addr"`
}

// node is what the configuration files of one process are written from.
type node struct {
	Name, Dir         string
	HTTPPort, TCPPort int
	Users             []User
	Cluster           []*node
	// Server is false for the embedded engine.
	Server bool
}

//go:embed clickhouse/*.xml
var configFiles embed.FS

func (s *Stack) addClickHouse() error {
	names := []string{"clickhouse"}
	if s.opts.Cluster {
		names = append(names, "clickhouse-2")
	}
	users := append([]User{{Name: userName, Password: s.folder.ClickHousePassword}}, s.opts.Users...)
	nodes := make([]*node, len(names))
	for i, name := range names {
		n := &node{Name: name, Dir: s.folder.join(name), Users: users}
		nodes[i] = n
		if s.opts.Cluster {
			n.Cluster = nodes
		}
		var err error
		if n.HTTPPort, err = s.port(name+"_http", 8123+i); err != nil {
			return err
		}
		if n.TCPPort, err = s.port(name+"_native", 9000+i); err != nil {
			return err
		}
		u := url.URL{Scheme: "http", User: url.UserPassword(userName, s.folder.ClickHousePassword), Host: address(n.HTTPPort)}
		s.ClickHouseNodes = append(s.ClickHouseNodes, ClickHouseNode{URL: u.String(), NativeAddr: address(n.TCPPort)})
		s.ClickHouse = append(s.ClickHouse, s.add(&Service{
			name:     "ClickHouse" + name[len("clickhouse"):],
			shutdown: syscall.SIGTERM,
			prepare:  func(ctx context.Context) (program, error) { return s.prepareClickHouse(ctx, n) },
			answers:  func(ctx context.Context) error { return clickHouseAnswers(ctx, u.String()) },
		}))
	}
	return nil
}

func (s *Stack) prepareClickHouse(ctx context.Context, n *node) (program, error) {
	p := program{Dir: n.Dir, Env: append(environ("CLICKHOUSE_"), "CLICKHOUSE_WATCHDOG_ENABLE=0")}
	if path := firstOnPath("clickhouse"); installedVersion(ctx, path).atLeast(25, 8) {
		n.Server = true
		p.Args = []string{path, "server", "--config-file=" + filepath.Join(n.Dir, "config.xml")}
	} else {
		library, err := installEngine(ctx, s.opts.Progress)
		if err != nil {
			return program{}, err
		}
		p.Task = &assignment{Engine: &engine{Library: library, Dir: n.Dir, HTTPPort: n.HTTPPort, TCPPort: n.TCPPort}}
	}
	return p, n.writeConfig()
}

func (n *node) writeConfig() error {
	files, err := template.New("").Funcs(template.FuncMap{
		"sha256": func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) },
	}).ParseFS(configFiles, "clickhouse/*.xml")
	if err := errors.Join(err, os.MkdirAll(n.Dir, 0o700)); err != nil {
		return err
	}
	for _, name := range []string{"config.xml", "users.xml"} {
		var text bytes.Buffer
		if err := files.ExecuteTemplate(&text, name, n); err != nil {
			return err
		}
		if err := WriteFile(filepath.Join(n.Dir, name), text.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

func clickHouseAnswers(ctx context.Context, address string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address+"?query=SELECT+1", nil)
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return errors.New(strconv.Itoa(resp.StatusCode) + " " + string(body))
	}
	return err
}
