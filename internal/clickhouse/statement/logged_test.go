package statement

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/lockengine"
)

func TestReadLogged(t *testing.T) {
	crm := &Deletion{Rows: "source = 'CRM'", Value: "CRM"}
	a, b := lockengine.Table{Database: "d", Name: "a"}, lockengine.Table{Database: "e", Name: "b c"}
	for sql, want := range map[string]Logged{
		"DELETE FROM t WHERE source = 'CRM';": {Mutates: true, Deletion: crm},
		"/* x */ alter table d.t on cluster 'c' (delete where (`Source`='CRM')) settings mutations_sync=1": {OnCluster: true, Mutates: true, Deletion: crm},
		"ALTER TABLE t DELETE WHERE day <= today() - 30":                                                   {Mutates: true, Deletion: &Deletion{Rows: "day < = today ( ) - 30", OnlyOld: true}},
		"DELETE FROM t WHERE day >= 1 AND day < 2":                                                         {Mutates: true, Deletion: &Deletion{Rows: "day > = 1 and day < 2"}},
		"ALTER TABLE t DROP PARTITION 202601":                                                              {Deletion: &Deletion{Rows: "partition 202601"}},
		"DELETE FROM t WHERE 1":                                                                            {Mutates: true, Deletion: &Deletion{}},
		"truncate t":                                                                                       {Deletion: &Deletion{}},
		"ALTER TABLE t ADD COLUMN delete UInt8, UPDATE v = 1 WHERE 1":                                      {Mutates: true},
		"ALTER TABLE t ATTACH PARTITION 1":                                                                 {},
		"ALTER TABLE t REPLACE PARTITION tuple() FROM u":                                                   {Clones: true},
		"CREATE OR REPLACE TABLE t CLONE AS u":                                                             {Replaces: true, Clones: true},
		"exchange tables a and e.`b c` ON CLUSTER c":                                                       {OnCluster: true, Exchanges: true, Renames: [][2]lockengine.Table{{a, b}}},
		"RENAME TABLE a TO e.\"b c\", e.`b c` TO a, cut TO e.`sho":                                         {Renames: [][2]lockengine.Table{{a, b}, {b, a}}},
		"RENAME DATABASE a TO b":                                                                           {},
		"ALTER":                                                                                            {},
	} {
		assert.Equal(t, want, ReadLogged(sql, "d"), sql)
	}
}
