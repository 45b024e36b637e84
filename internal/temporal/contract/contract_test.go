package contract

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/lockengine"
)

// Running workflows are found by these ids, so they can never change.
func TestLineWorkflowIDs(t *testing.T) {
	assert.Equal(t, "tablelock/table/dwh.customers", LockWorkflowID("table/dwh.customers"))
	assert.Equal(t, "tablelock/scratch/clean orders", LockWorkflowID("scratch/clean orders"))
	assert.Equal(t, "tablelock/table/dwh.`%C3%A9 100%25`", LockWorkflowID("table/dwh.`é 100%`"))

	long := lockengine.QueueKey("table/dwh." + strings.Repeat("x", 300))
	assert.Len(t, LockWorkflowID(long), 255)
	assert.NotEqual(t, LockWorkflowID(long+"1"), LockWorkflowID(long+"2"))
}
