package disttest

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/workflows"
)

const (
	releasedCommit = "4f56f89212f02f658692e3c58320655aa2c0a8e0"

	apidiff = "golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f"
	oasdiff = "github.com/oasdiff/oasdiff@v1.46.0"
)

// release is the released commit's source, with its programs built in bin.
type release struct{ dir string }

func (r release) program(name string) string { return filepath.Join(r.dir, "bin", name) }

func runIn(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	cmd := command(t, []string{"GOWORK=off"}, name, args...)
	cmd.Dir = dir
	return output(t, cmd)
}

func TestCompatibilityWithTheRelease(t *testing.T) {
	r, archive := release{t.TempDir()}, filepath.Join(t.TempDir(), "release.tar")
	runIn(t, checkout, "git", "archive", "--output", archive, releasedCommit)
	runIn(t, r.dir, "tar", "-xf", archive)
	// With the flags of scripts/test, so that no dependency is compiled again.
	runIn(t, r.dir, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", "bin/", "./cmd/tablelock", "./examples/etl")
	for name, test := range map[string]func(*testing.T){
		"Go API": r.testGoAPI, "OpenAPI": r.testOpenAPI, "dev folder": r.testDevFolder, "database": r.testDatabase, "replicas": r.testReplicas,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// harmless matches what apidiff reports that breaks no caller.
var harmless = regexp.MustCompile(strings.Join([]string{
	`^- (package ` + module + `|\.)/(test|bench|examples)\b`,
	// No other module can call a function with an internal parameter.
	`^- \./api\S*: changed from func\([^)]*/internal/`,
	// apidiff misses an alias from another package. The compiler checks this one below.
	`^- \./workflows\.TableLock: changed `,
}, "|"))

var _ func(workflow.Context, lockengine.LineKey) error = workflows.TableLock //nolint:staticcheck // It is the released signature.

func (r release) testGoAPI(t *testing.T) {
	before, now := filepath.Join(t.TempDir(), "before"), filepath.Join(t.TempDir(), "now")
	runIn(t, r.dir, "go", "run", apidiff, "-m", "-w", before, module)
	runIn(t, checkout, "go", "run", apidiff, "-m", "-w", now, module)
	breaks := func(from, to string) []string {
		report := runIn(t, checkout, "go", "run", apidiff, "-m", "-incompatible", from, to)
		return slices.DeleteFunc(slices.Collect(strings.Lines(report)), harmless.MatchString)
	}
	assert.Empty(t, breaks(before, now))
	assert.Contains(t, breaks(now, before), "- ./activities.(*Lease).FencingToken: removed\n", "the check must notice a name that has gone")
}

func (r release) testOpenAPI(t *testing.T) {
	compare := func(document []byte) (string, error) {
		path := filepath.Join(t.TempDir(), "openapi.yaml")
		require.NoError(t, os.WriteFile(path, document, 0o600))
		report, err := command(t, nil, "go", "run", oasdiff, "breaking", "--fail-on", "WARN", filepath.Join(r.dir, "api", "openapi.yaml"), path).CombinedOutput()
		return string(report), err
	}
	document, err := os.ReadFile(filepath.Join(checkout, "api", "openapi.yaml"))
	require.NoError(t, err)
	report, err := compare(document)
	require.NoError(t, err, report)

	report, err = compare([]byte(strings.Replace(string(document), "\n  /locks:", "\n  /renamed:", 1)))
	require.Error(t, err, "the check must notice a route that has gone")
	assert.Contains(t, report, "api-path-removed")
}
