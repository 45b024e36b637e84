package upload

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPartThatALaggingReplicaFetchesIsNotNew(t *testing.T) {
	before := parts{newest: map[string]int64{"r1 all": 4}}
	now := []part{
		{Partition: "r1 all", Checksum: "earlier", Block: 4, Rows: 10},
		{Partition: "r2 all", Checksum: "earlier", Block: 4, Rows: 10},
	}
	assert.Zero(t, before.addedRows(now))

	now = append(now, part{Partition: "r1 all", Checksum: "new", Block: 5, Rows: 3}, part{Partition: "r2 all", Checksum: "new", Block: 5, Rows: 3})
	assert.EqualValues(t, 3, before.addedRows(now))
}
