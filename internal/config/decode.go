package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/tablelock/tablelock/lockengine"
)

// file is a configuration file being read. A key is written as in
// "loads[0].temporal.workflow".
type file struct {
	path  string
	lines map[string]int // where each key was set
	nodes int            // values decoded so far, with aliases expanded
}

// maxNodes stops aliases that refer to themselves or multiply.
const maxNodes = 200_000

// errorf returns an error at the line of key, or of its nearest parent that is in the file.
func (f *file) errorf(key, format string, args ...any) error {
	at := key
	for f.lines[at] == 0 && at != "" {
		at = at[:max(strings.LastIndexAny(at, ".["), 0)]
	}
	message := fmt.Sprintf(format, args...)
	if key != "" {
		message = key + ": " + message
	}
	return f.errorAt(f.lines[at], "%s", message)
}

func (f *file) errorAt(line int, format string, args ...any) error {
	return lockengine.Errorf(lockengine.Invalid, "%s:%d: %s", f.path, max(line, 1), fmt.Sprintf(format, args...))
}

var syntaxError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)

// Inside [ ] or { }, YAML would take a variable's braces for its own. So they
// are replaced with private-use characters while the file is parsed.
var (
	variable      = regexp.MustCompile(`\$\{([A-Za-z_][A-Za-z0-9_]*)\}`)
	restoreBraces = strings.NewReplacer("\U0010FFFC", "{", "\U0010FFFD", "}")
)

func (f *file) parse(data []byte, cfg *Config) error {
	data = variable.ReplaceAll(data, []byte("$$\U0010FFFC${1}\U0010FFFD"))
	dec := yaml.NewDecoder(bytes.NewReader(data))
	read := false
	for {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			if m := syntaxError.FindStringSubmatch(err.Error()); m != nil {
				line, _ := strconv.Atoi(m[1]) // absent on the first line
				if strings.Contains(m[2], "cannot start any token") {
					m[2] += " (indent with spaces, not tabs, and quote a value that starts with ` or @)"
				}
				return f.errorAt(line, "not valid YAML: %s", m[2])
			}
			return f.errorAt(1, "not valid YAML: %v", err)
		}
		root := doc.Content[0]
		if isNull(root) {
			continue
		}
		if read {
			return f.errorAt(doc.Line, "a second YAML document starts here; remove the '---'")
		}
		read = true
		f.lines[""] = root.Line
		if err := f.decode(root, reflect.ValueOf(cfg).Elem(), ""); err != nil {
			return err
		}
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// decode fills v from n. Unlike the YAML library's own decoding it keeps each
// key's line, suggests names, and never quotes a value that may be a secret.
func (f *file) decode(n *yaml.Node, v reflect.Value, key string) error {
	if f.nodes++; f.nodes > maxNodes {
		return f.errorf(key, "too many values once aliases are expanded")
	}
	switch {
	case n.Kind == yaml.AliasNode:
		return f.decode(n.Alias, v, key)
	case isNull(n):
		return nil
	case v.Kind() == reflect.Struct:
		return f.decodeStruct(n, v, key)
	case v.Kind() == reflect.Slice:
		return f.decodeList(n, v, key)
	case n.Kind != yaml.ScalarNode:
		return f.errorf(key, "expected a single value")
	}
	written := restoreBraces.Replace(n.Value)
	text, err := expand(written)
	if err != nil {
		return f.errorf(key, "%v", err)
	}
	if v.Kind() == reflect.String {
		v.SetString(text)
		return nil
	}
	if v.Kind() == reflect.Bool {
		if text = strings.ToLower(text); text != "true" && text != "false" {
			return f.errorf(key, "%q is neither true nor false", written)
		}
		v.SetBool(text == "true")
		return nil
	}
	if v.Kind() == reflect.Int {
		n, err := strconv.Atoi(text)
		if err != nil {
			return f.errorf(key, "%q is not a whole number", written)
		}
		v.SetInt(int64(n))
		return nil
	}
	d, err := parseDuration(text)
	if err != nil {
		return f.errorf(key, "%q is not a duration; write a number and a unit, such as 10s, 15m, 2h or 30d", written)
	}
	v.SetInt(int64(d))
	return nil
}

func (f *file) decodeList(n *yaml.Node, v reflect.Value, key string) error {
	if n.Kind != yaml.SequenceNode {
		return f.errorf(key, "expected a list, such as [a, b]")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		f.lines[index(key, i)] = item.Line
		if err := f.decode(item, v.Index(i), index(key, i)); err != nil {
			return err
		}
	}
	return nil
}

func index(key string, i int) string { return fmt.Sprintf("%s[%d]", key, i) }

func (f *file) decodeStruct(n *yaml.Node, v reflect.Value, key string) error {
	var names []string
	fields := map[string]reflect.Value{}
	for field, value := range v.Fields() {
		if name := field.Tag.Get("yaml"); name != "-" {
			names = append(names, name)
			fields[name] = value
		}
	}
	if n.Kind != yaml.MappingNode {
		return f.errorf(key, "expected 'key: value' pairs, with keys from %s", strings.Join(names, ", "))
	}
	// Merged keys go first, so that the mapping's own override them.
	for i := 0; i < len(n.Content); i += 2 {
		if n.Content[i].Tag == "!!merge" {
			if err := f.decode(n.Content[i+1], v, key); err != nil {
				return err
			}
		}
	}
	seen := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		name := n.Content[i]
		if name.Tag == "!!merge" {
			continue
		}
		field, ok := fields[name.Value]
		if !ok {
			return f.errorAt(name.Line, "unknown key %q; %s", restoreBraces.Replace(name.Value), suggest(name.Value, names))
		}
		child := strings.TrimPrefix(key+"."+name.Value, ".")
		if first, ok := seen[name.Value]; ok {
			return f.errorAt(name.Line, "%s is already set on line %d", child, first)
		}
		seen[name.Value], f.lines[child] = name.Line, name.Line
		if err := f.decode(n.Content[i+1], field, child); err != nil {
			return err
		}
	}
	return nil
}

// suggest names the valid word nearest to got, and lists them all.
func suggest(got string, valid []string) string {
	got = strings.ToLower(got)
	best := valid[0]
	for _, name := range valid {
		if levenshtein.ComputeDistance(got, name) < levenshtein.ComputeDistance(got, best) {
			best = name
		}
	}
	return fmt.Sprintf("did you mean %q? (valid: %s)", best, strings.Join(valid, ", "))
}

var reference = regexp.MustCompile(`\$\$\{|\$\{[A-Za-z_][A-Za-z0-9_]*\}|\$\{`)

// expand replaces ${NAME} in one parsed value, so that a variable's content
// can never become YAML. "$${" stands for "${".
func expand(text string) (string, error) {
	var err error
	expanded := reference.ReplaceAllStringFunc(text, func(match string) string {
		switch match {
		case "$${":
			return "${"
		case "${":
			err = errors.New("'${' must start a variable such as ${NAME}; write '$${' for the characters themselves")
			return ""
		}
		name := match[2 : len(match)-1]
		value, ok := os.LookupEnv(name)
		if !ok {
			err = fmt.Errorf("the environment variable %s is not set", name)
		}
		return value
	})
	return expanded, err
}

// parseDuration is time.ParseDuration with days.
func parseDuration(text string) (time.Duration, error) {
	days, ok := strings.CutSuffix(text, "d")
	if !ok {
		return time.ParseDuration(text)
	}
	n, err := strconv.ParseUint(days, 10, 16)
	return time.Duration(n) * day, err
}
