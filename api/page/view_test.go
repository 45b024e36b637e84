package page

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStatementLeavesTheEditorAndNothingElseDoes(t *testing.T) {
	script, err := splitEdits("-- DROP TABLE a\nDROP TABLE a;\nALTER TABLE b\n  COMMENT COLUMN c ';'; -- why\nDROP TABLE a")
	require.NoError(t, err)
	var edits [][2]string
	for i, piece := range script.Pieces {
		edits = append(edits, [2]string{piece.SQL, script.Rest(i)})
	}
	assert.Equal(t, [][2]string{
		{"DROP TABLE a", "ALTER TABLE b\n  COMMENT COLUMN c ';'; -- why\nDROP TABLE a"},
		{"ALTER TABLE b\n  COMMENT COLUMN c ';'", "-- why\nDROP TABLE a"},
		{"DROP TABLE a", ""},
	}, edits)
}

func TestSentencesKeepTheCaseOfNames(t *testing.T) {
	for message, want := range map[string]string{
		"the holder is alive": "The holder is alive.", "ops@example.com lacks it": "ops@example.com lacks it.", "dwh.sales is busy.": "dwh.sales is busy.",
	} {
		assert.Equal(t, want, sentence(message))
	}
}
