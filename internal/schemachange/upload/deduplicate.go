package upload

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/tablelock/tablelock/internal/clickhouse"
)

// nodeSQL tells the nodes of a cluster apart.
const nodeSQL = "concat(hostName(), ':', toString(tcpPort()))"

// deduplicationToken names an insert of the rows with that digest. ClickHouse
// drops a block whose token and position it has seen, and a DELETE does not make
// it forget. So the token changes with each mutation, and each lightweight
// update, of the tables that the rows reach. If those cannot be read, the rows count as new.
func (s connection) deduplicationToken(ctx context.Context, t *table, digest string) string {
	hash := sha256.New()
	fmt.Fprintln(hash, digest)
	for _, t := range t.reached() {
		latest, err := s.warehouse.Account().Column(ctx, fmt.Sprintf(`
			SELECT DISTINCT latest FROM (
				SELECT toString(max((length(mutation_id), mutation_id))) AS latest FROM %s WHERE %s GROUP BY %s
				UNION ALL
				SELECT concat(partition_id, ' ', toString(max(max_block_number))) FROM %s WHERE %[2]s AND startsWith(partition_id, 'patch-') GROUP BY partition_id
			) ORDER BY latest`, t.system("mutations"), rowsOf(t.Table, "table"), nodeSQL, t.system("parts")))
		if err != nil {
			return rand.Text()
		}
		fmt.Fprintln(hash, latest)
	}
	return fmt.Sprintf("tablelock-%x", hash.Sum(nil))
}

// parts is how a table stood before an insert. ClickHouse counts rows that it
// drops as written, so only new parts show what was stored.
type parts struct {
	account *clickhouse.Account
	table   *table
	// dropped is each node's count of duplicate blocks, in any table.
	dropped []string
	// newest has the highest block number of each partition on each node.
	newest map[string]int64
	err    error
}

type part struct {
	// Partition has the node too.
	Partition string `json:"place"`
	// Checksum is the same on each replica.
	Checksum string `json:"checksum"`
	Block    int64  `json:"block,string"`
	Rows     int64  `json:"inserted,string"`
}

func (s connection) countParts(ctx context.Context, t *table) *parts {
	// A Buffer table passes its rows on later, and without the token.
	for t.behind != nil && t.Engine != "Buffer" {
		t = t.behind
	}
	p := &parts{account: s.warehouse.Account(), table: t, newest: make(map[string]int64)}
	if p.dropped, p.err = p.droppedBlocks(ctx); p.err != nil {
		return p
	}
	var newest []part
	newest, p.err = p.list(ctx, "toString(max(max_block_number)) AS block", "GROUP BY place")
	for _, part := range newest {
		p.newest[part.Partition] = part.Block
	}
	return p
}

func (p *parts) droppedBlocks(ctx context.Context) ([]string, error) {
	return p.account.Column(ctx, "SELECT toString(value) FROM "+p.table.system("events")+" WHERE event = 'DuplicatedInsertedBlocks' ORDER BY value")
}

func (p *parts) list(ctx context.Context, columns, rest string) ([]part, error) {
	return clickhouse.Query[part](ctx, p.account, fmt.Sprintf("SELECT concat(%s, ' ', partition_id) AS place, %s FROM %s WHERE %s %s",
		nodeSQL, columns, p.table.system("parts"), rowsOf(p.table.Table, "table"), rest))
}

// stored returns how many of the rows that were inserted since then were kept. Where ClickHouse does not tell, that is all.
func (p *parts) stored(ctx context.Context, rows int64) int64 {
	if dropped, err := p.droppedBlocks(ctx); p.err != nil || err != nil || slices.Equal(dropped, p.dropped) {
		return rows
	}
	// An inserted part stays listed for minutes after it has been merged.
	now, err := p.list(ctx, "concat(partition_id, ' ', toString(max_block_number), ' ', hash_of_uncompressed_files) AS checksum, "+
		"toString(max_block_number) AS block, toString(if(min_block_number = max_block_number, rows, 0)) AS inserted", "")
	if err != nil || len(now) == 0 {
		return rows
	}
	return min(p.addedRows(now), rows)
}

// addedRows counts each new part once. A part that one replica had before is not new when another fetches it.
func (p *parts) addedRows(now []part) (rows int64) {
	added, old := make(map[string]int64), make(map[string]bool)
	for _, part := range now {
		if newest, existed := p.newest[part.Partition]; existed && part.Block <= newest {
			old[part.Checksum] = true
		}
		added[part.Checksum] = max(added[part.Checksum], part.Rows)
	}
	for checksum, n := range added {
		if !old[checksum] {
			rows += n
		}
	}
	return rows
}
