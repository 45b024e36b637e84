package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// checkFolder enters a new folder in which etl/ holds a flow that stalls, and jobs/ a job that runs it.
func checkFolder(t *testing.T) (flow []byte) {
	flow, err := os.ReadFile("../../dataflow/testdata/share-of-total.ktr")
	require.NoError(t, err)
	t.Chdir(t.TempDir())
	require.NoError(t, writeCheckOutput("etl/shares.ktr", flow, 0o600))
	job := `<job><entries><entry><name>load</name><type>TRANS</type><filename>${ETL}/shares.ktr</filename></entry></entries></job>`
	require.NoError(t, writeCheckOutput("jobs/nightly.kjb", []byte(job), 0o600))
	return flow
}

func runCheck(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = (&app{stdout: &out, stderr: &errs}).run(t.Context(), append([]string{"check"}, args...))
	return status, out.String(), errs.String()
}

func TestCheckReportsEveryFileAndExitsByTheWorst(t *testing.T) {
	checkFolder(t)
	status, out, _ := runCheck(t, "jobs")
	assert.Equal(t, 0, status)
	assert.Regexp(t, `nightly.kjb:1: warning: .*needs a value for \$\{ETL}\n\nChecked 1 file: 0 certain stalls, 1 warning.`, out)

	status, out, _ = runCheck(t, ".", "--param", "ETL=../etl")
	assert.Equal(t, 1, status)
	assert.Contains(t, out, "Checked 2 files: 1 certain stall, 0 warnings.")

	require.NoError(t, os.WriteFile("etl/bad.ktr", []byte("<transformation>"), 0o600))
	status, out, _ = runCheck(t, "etl", "--json", "--rowset-size", "50")
	assert.Equal(t, 2, status)
	var result struct{ Files []json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(out), &result))
	require.Len(t, result.Files, 2)
	assert.Contains(t, string(result.Files[0]), `bad.ktr:1: malformed XML`)
	for _, field := range []string{`"nodes": 5`, `"hops": 5`, `"error": null`, `"kind": "deadlock"`, `"grade": "certain"`, `"step": "Look up total"`, `"threshold": 50`} {
		assert.Contains(t, string(result.Files[1]), field)
	}
}

func TestCheckFixWritesCopiesThatCheckClean(t *testing.T) {
	original := checkFolder(t)
	status, out, _ := runCheck(t, "jobs/nightly.kjb", "--param", "ETL=../etl", "--fix", "out", "--svg", "job.svg")
	assert.Equal(t, 1, status)
	assert.Contains(t, out, `"Read orders" → "Look up total"`)
	assert.FileExists(t, "job.svg")

	status, out, _ = runCheck(t, "out", "--param", "ETL=../etl", "--svg", "pictures")
	assert.Equal(t, 0, status)
	assert.Equal(t, "Checked 2 files: 0 certain stalls, 0 warnings.\n", out)
	assert.FileExists(t, filepath.Join("pictures", "etl", "shares.ktr.svg"))
	info, err := os.Stat("out/etl/shares.ktr")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())

	status, _, errs := runCheck(t, "etl", "--fix", "etl")
	assert.Equal(t, 2, status)
	assert.Contains(t, errs, "would overwrite")
	kept, err := os.ReadFile("etl/shares.ktr")
	require.NoError(t, err)
	assert.Equal(t, original, kept)
}

func TestCheckRefusesBadUsage(t *testing.T) {
	checkFolder(t)
	for want, args := range map[string][]string{
		"NAME=VALUE":       {"etl", "--param", "hunter2"},
		"choose one":       {"etl", "--sarif", "--json"},
		"give it a folder": {".", "--svg", "all.svg"},
		"there is no .ktr": {t.TempDir()},
		"cannot write":     {"etl", "--fix", "jobs/nightly.kjb"},
	} {
		status, _, errs := runCheck(t, args...)
		assert.Equal(t, 2, status, want)
		assert.Contains(t, errs, want)
		assert.NotContains(t, errs, "hunter2")
	}
}
