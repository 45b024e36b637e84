package dbt

import (
	"encoding/json"
	"path"
	"slices"
	"strings"
)

type predicate func(*node) bool

// matcher reads [method:]value.
func (m *Manifest) matcher(criterion string) (predicate, error) {
	method, value, named := strings.Cut(criterion, ":")
	if !named {
		method, value = impliedMethod(criterion), criterion
	}
	if value == "" {
		return nil, invalidf("it has an empty part")
	}
	if _, err := path.Match(goPattern(value), ""); err != nil {
		return nil, invalidf("a '[' is not closed, or is empty")
	}
	if keys, ok := strings.CutPrefix(method, "config."); ok {
		return func(n *node) bool { return holds(n.config(strings.Split(keys, ".")...), value) }, nil
	}
	switch method {
	case "fqn":
		return func(n *node) bool { return n.Type != "source" && n.hasQualifiedName(value) }, nil
	case "tag":
		return func(n *node) bool {
			return slices.ContainsFunc(n.Tags, func(tag string) bool { return glob(value, tag) })
		}, nil
	case "path":
		return func(n *node) bool { return n.isAt(strings.Split(path.Clean(value), "/")) }, nil
	case "file":
		return func(n *node) bool {
			name := path.Base(slashed(n.File))
			return glob(value, name) || glob(value, strings.TrimSuffix(name, path.Ext(name)))
		}, nil
	case "package":
		return func(n *node) bool { return glob(value, n.Package) || value == "this" && n.Package == m.project }, nil
	case "resource_type":
		return func(n *node) bool { return n.Type == value }, nil
	case "access":
		return func(n *node) bool { return n.Access == value }, nil
	case "group":
		return func(n *node) bool { return n.setting("group") != "" && glob(value, n.setting("group")) }, nil
	case "source":
		if !strings.Contains(value, ".") {
			value += ".*"
		}
		return func(n *node) bool { return n.Type == method && endsWith(value, n.Package, n.SourceName, n.Name) }, nil
	case "exposure", "metric", "semantic_model", "saved_query":
		return func(n *node) bool { return n.Type == method && endsWith(value, n.Package, n.Name) }, nil
	}
	return nil, invalidf(`tablelock does not know the method %q; let dbt list the nodes, as in --select "$(dbt ls --quiet --select ...)"`, method)
}

func impliedMethod(value string) string {
	switch {
	case strings.Contains(value, "/"):
		return "path"
	case slices.Contains([]string{".sql", ".py", ".csv"}, strings.ToLower(path.Ext(value))):
		return "file"
	}
	return "fqn"
}

// hasQualifiedName matches the node's own name, or the start of its full name,
// with or without the package.
func (n *node) hasQualifiedName(selector string) bool {
	if len(n.FQN) < 2 {
		return selector == n.Name
	}
	parts := strings.Split(selector, ".")
	last := n.FQN[len(n.FQN)-1]
	if text(n.Version) == "" && selector == last {
		return true
	}
	if name := n.FQN[len(n.FQN)-2]; text(n.Version) != "" &&
		(selector == name || strings.Join(parts[max(0, len(parts)-2):], "_") == name+"_"+last) {
		return true
	}
	full := strings.Split(strings.Join(n.FQN, "."), ".")
	return startsWith(full, parts) || startsWith(full[1:], parts)
}

// startsWith compares part by part. From the first wildcard on, the selector
// must match all the rest, dots included.
func startsWith(name, selector []string) bool {
	if len(selector) > len(name) {
		return false
	}
	for i, part := range selector {
		if strings.ContainsAny(part, "*?[]") {
			return glob(strings.Join(selector[i:], "."), strings.Join(name[i:], "."))
		}
		if part != name[i] {
			return false
		}
	}
	return true
}

// endsWith matches a dotted selector against the last of the names.
func endsWith(selector string, names ...string) bool {
	parts := strings.Split(selector, ".")
	return len(parts) <= len(names) && slices.EqualFunc(parts, names[len(names)-len(parts):], glob)
}

// isAt reports whether the pattern names the node's file, a folder above it, or
// the YAML file that describes it.
func (n *node) isAt(pattern []string) bool {
	if _, yaml, ok := strings.Cut(n.PatchPath, "://"); ok && pathMatches(pattern, strings.Split(slashed(yaml), "/")) {
		return true
	}
	return pathMatches(append(pattern, "**"), strings.Split(slashed(n.File), "/"))
}

func pathMatches(pattern, parts []string) bool {
	switch {
	case len(pattern) == 0:
		return len(parts) == 0
	case pattern[0] == "**":
		return pathMatches(pattern[1:], parts) || len(parts) > 0 && pathMatches(pattern, parts[1:])
	}
	return len(parts) > 0 && glob(pattern[0], parts[0]) && pathMatches(pattern[1:], parts[1:])
}

// slashed reads a path from a manifest that may have been made on Windows.
func slashed(file string) string { return strings.ReplaceAll(file, `\`, "/") }

// holds reports whether a configured value is want, or is a list with it.
func holds(value json.RawMessage, want string) bool {
	var list []json.RawMessage
	if json.Unmarshal(value, &list) != nil {
		list = []json.RawMessage{value}
	}
	return slices.ContainsFunc(list, func(item json.RawMessage) bool {
		if raw := string(item); raw == "true" || raw == "false" {
			return strings.EqualFold(raw, want)
		}
		return len(item) > 0 && item[0] == '"' && text(item) == want
	})
}

// glob matches as Python's fnmatch does, where a slash is a character like any other.
func glob(pattern, name string) bool {
	ok, _ := path.Match(goPattern(pattern), strings.ReplaceAll(name, "/", "\x00")) // matcher has checked the pattern.
	return ok
}

var goPattern = strings.NewReplacer("[!", "[^", "[^", `[\^`, `\`, `\\`, "/", "\x00").Replace
