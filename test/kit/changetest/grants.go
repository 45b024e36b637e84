package changetest

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var grantRow = regexp.MustCompile("(?m)^\\| `([A-Z, ]+ ON (?:[a-z*]+\\.)?\\*)` \\|")

// DocumentedGrants reads the server's grants from a page of the manual, for a database in place of dwh.
func DocumentedGrants(t *testing.T, database, page string) (grants []string) {
	t.Helper()
	manual, err := os.ReadFile(page) //nolint:gosec // The test names it.
	require.NoError(t, err)
	for _, m := range grantRow.FindAllStringSubmatch(string(manual), -1) {
		grants = append(grants, strings.ReplaceAll(m[1], "dwh.", database+"."))
	}
	require.NotEmpty(t, grants)
	return grants
}
