// Package dbt works out, from a dbt manifest, which tables a dbt run writes and reads.
package dbt

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/tablelock/tablelock/lockengine"
)

// Manifest is the graph of a dbt project.
type Manifest struct {
	project           string
	nodes             map[string]*node
	parents, children map[string][]string
}

// node is anything in the graph: a model, seed, snapshot, test, source, exposure and so on.
type node struct {
	Type       string   `json:"resource_type"`
	Name       string   `json:"name"`
	Package    string   `json:"package_name"`
	SourceName string   `json:"source_name"`
	FQN        []string `json:"fqn"`
	File       string   `json:"original_file_path"`
	PatchPath  string   `json:"patch_path"`
	Tags       []string `json:"tags"`
	Access     string   `json:"access"`
	Code       string   `json:"raw_code"`

	// Schema is what ClickHouse calls a database. Database counts only for some sources.
	Database   string `json:"database"`
	Schema     string `json:"schema"`
	Alias      string `json:"alias"`
	Identifier string `json:"identifier"`

	// Version is a number, a string or null.
	Version json.RawMessage `json:"version"`
	// Config has whatever keys and values the project gave it.
	Config    json.RawMessage `json:"config"`
	DependsOn struct {
		Nodes []string `json:"nodes"`
	} `json:"depends_on"`
}

type manifestFile struct {
	Metadata struct {
		Schema  string `json:"dbt_schema_version"`
		Project string `json:"project_name"`
	} `json:"metadata"`
	Nodes          map[string]*node `json:"nodes"`
	Sources        map[string]*node `json:"sources"`
	Exposures      map[string]*node `json:"exposures"`
	Metrics        map[string]*node `json:"metrics"`
	SemanticModels map[string]*node `json:"semantic_models"`
	SavedQueries   map[string]*node `json:"saved_queries"`
	UnitTests      map[string]*node `json:"unit_tests"`
	Functions      map[string]*node `json:"functions"`
}

// Load reads a manifest.json. Its errors have the code invalid.
func Load(path string) (*Manifest, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, invalidf("cannot read the dbt manifest: %v; 'dbt parse' writes target/manifest.json", err)
	}
	defer f.Close()
	m, err := read(f)
	if err != nil {
		return nil, invalidf("%s is not a usable dbt manifest: %v; 'dbt parse' writes target/manifest.json", path, err)
	}
	return m, nil
}

func read(r io.Reader) (*Manifest, error) {
	data, err := io.ReadAll(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	var file manifestFile
	if err := json.Unmarshal(data, &file); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("%w, at byte %d", err, syntax.Offset)
		}
		return nil, err
	}
	if schema := file.Metadata.Schema; schema != "" && !strings.Contains(schema, "manifest") {
		return nil, fmt.Errorf("its schema is %.100q", schema)
	}
	if len(file.Nodes) == 0 {
		return nil, errors.New("it has no nodes")
	}
	m := &Manifest{project: file.Metadata.Project, nodes: file.Nodes, parents: map[string][]string{}, children: map[string][]string{}}
	for _, more := range []map[string]*node{
		file.Sources, file.Exposures, file.Metrics, file.SemanticModels, file.SavedQueries, file.UnitTests, file.Functions,
	} {
		maps.Copy(m.nodes, more)
	}
	maps.DeleteFunc(m.nodes, func(_ string, n *node) bool { return n == nil || n.setting("enabled") == "false" })
	for id, n := range m.nodes {
		for _, parent := range n.DependsOn.Nodes {
			if m.nodes[parent] == nil {
				return nil, fmt.Errorf("%q depends on %q, which it does not have", id, parent)
			}
			m.parents[id], m.children[parent] = append(m.parents[id], parent), append(m.children[parent], id)
		}
	}
	return m, nil
}

// config returns the value under a path of keys, or nil.
func (n *node) config(keys ...string) json.RawMessage {
	value := n.Config
	for _, key := range keys {
		var object map[string]json.RawMessage
		if json.Unmarshal(value, &object) != nil {
			return nil
		}
		value = object[key]
	}
	return value
}

func (n *node) setting(key string) string { return text(n.config(key)) }

// text returns a JSON string's content, "" for null, and any other value as it is written.
func text(value json.RawMessage) string {
	var s string
	if json.Unmarshal(value, &s) != nil {
		return string(value)
	}
	return s
}

func invalidf(format string, args ...any) error {
	return lockengine.Errorf(lockengine.Invalid, format, args...)
}
