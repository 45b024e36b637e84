package devstack

import (
	"fmt"
	"regexp"
	"strings"
)

// Given holds the addresses of services that are already running. Any may be empty.
type Given struct {
	DatabaseURL, ClickHouseURL, TemporalAddress string
}

// useGiven takes the given addresses, except the folder's own: a shell that has
// read the env file of an earlier run still has those.
func (s *Stack) useGiven() {
	given, own := s.opts.Given, s.folder.state
	s.given = []string{}
	if given.DatabaseURL != "" && !strings.Contains(given.DatabaseURL, own.PostgresPassword) {
		s.DatabaseURL, s.opts.NoPostgres = given.DatabaseURL, true
		s.given = append(s.given, "DATABASE_URL")
	}
	if given.ClickHouseURL != "" && !strings.Contains(given.ClickHouseURL, own.ClickHousePassword) {
		s.ClickHouseNodes, s.opts.NoClickHouse = []ClickHouseNode{{URL: given.ClickHouseURL}}, true
		s.given = append(s.given, "CLICKHOUSE_URL")
	}
	if given.TemporalAddress != "" && given.TemporalAddress != address(own.Ports["temporal"]) {
		s.TemporalAddress, s.opts.NoTemporal = given.TemporalAddress, true
		s.given = append(s.given, "TEMPORAL_ADDRESS")
	}
}

// Given returns the variables whose services this stack uses and does not run.
func (s *Stack) Given() []string { return s.given }

// Var is an environment variable.
type Var struct{ Name, Value string }

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./?-]+$`)

// WriteEnv writes the folder's env file for a shell to read, and returns its
// path. The file goes when the stack does, however it ends.
func (s *Stack) WriteEnv(vars []Var) (string, error) {
	var text []byte
	for _, v := range vars {
		text = fmt.Appendf(text, "export %s=%s\n", v.Name, ShellQuote(v.Value))
	}
	path := s.folder.join(envFile)
	return path, WriteFile(path, text)
}

// ShellQuote returns text as a POSIX shell reads it back in an assignment.
func ShellQuote(text string) string {
	if needsNoQuotes.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
