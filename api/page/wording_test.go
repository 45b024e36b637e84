package page

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAdviceForTheCommandLineIsLeftOut(t *testing.T) {
	for message, want := range map[string]string{
		"to stop it, use Abort holder & release ('tablelock abort')":                    "To stop it, use Abort holder & release.",
		"the role r is in use; 'tablelock user list --role r' shows who has it":         "The role r is in use.",
		"there is no job \"j\"; 'tablelock job list' lists them. Nothing was changed":   "There is no job \"j\". Nothing was changed.",
		"an admin can make one with 'tablelock token create EMAIL'":                     "An admin can make one.",
		"held by a schema change (job 0a1b2c3d-0000-5000-8000-000000000000) since noon": "Held by a schema change since noon.",
		"the job 0a1b2c3d-0000-5000-8000-000000000000 has already ended":                "The job has already ended.",
		"held by an OPTIMIZE (job nightly)":                                             "Held by an OPTIMIZE (job nightly).",
		"run it in ClickHouse itself, under 'tablelock run' if it needs a lock":         "Run it in ClickHouse itself, under 'tablelock run' if it needs a lock.",
	} {
		assert.Equal(t, want, sentence(message))
	}
}
