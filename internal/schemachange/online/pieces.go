package online

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/clickhouse"
)

// maxPieceParts keeps a piece's SQL short, and its move quick.
const maxPieceParts = 500

// part is an active part of a working table. Rows include deleted ones.
type part struct {
	Name  string `json:"name"`
	Rows  int64  `json:"rows,string"`
	First int64  `json:"first,string"`
	Last  int64  `json:"last,string"`
}

// piece is some rows of the snapshot or of the capture table.
type piece struct {
	from role
	// where picks them, and order puts them as they were inserted.
	where, order string
	// rows is exact for the snapshot, and blocks is set for the capture table.
	rows   int64
	blocks spans
}

// snapshotPiece returns the piece that follows the first done rows: whole parts, or some rows of one.
func snapshotPiece(parts []part, done, limit int64) piece {
	for len(parts) > 0 && done >= parts[0].Rows {
		done, parts = done-parts[0].Rows, parts[1:]
	}
	p := piece{from: snapshot, order: "_part_offset"}
	if len(parts) > 0 && (done > 0 || parts[0].Rows > limit) {
		p.rows = min(limit, parts[0].Rows-done)
		p.where = fmt.Sprintf("_part = %s AND _part_offset >= %d AND _part_offset < %d", clickhouse.Quote(parts[0].Name), done, done+p.rows)
		return p
	}
	var names []string
	for _, next := range parts {
		if p.rows+next.Rows > limit || len(names) == maxPieceParts {
			break
		}
		p.rows, names = p.rows+next.Rows, append(names, clickhouse.Quote(next.Name))
	}
	list := strings.Join(names, ", ")
	if p.where = "_part IN (" + list + ")"; len(names) > 1 {
		p.order = "indexOf([" + list + "], _part), _part_offset"
	}
	return p
}

// span is the block numbers from one to another, both included.
type span [2]int64

// spans are in order, and neither touch nor overlap.
type spans []span

func (all spans) with(more ...span) (joined spans) {
	sorted := slices.SortedFunc(slices.Values(slices.Concat(all, more)), func(a, b span) int { return cmp.Compare(a[0], b[0]) })
	for _, s := range sorted {
		if last := len(joined) - 1; last >= 0 && s[0] <= joined[last][1]+1 {
			joined[last][1] = max(joined[last][1], s[1])
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// missing returns what they lack of s.
func (all spans) missing(s span) (gaps spans) {
	for _, have := range all {
		if have[0] > s[1] {
			break
		}
		if have[0] > s[0] {
			gaps = append(gaps, span{s[0], have[0] - 1})
		}
		s[0] = max(s[0], have[1]+1)
	}
	if s[0] <= s[1] {
		gaps = append(gaps, s)
	}
	return gaps
}

// capturedPiece returns about limit rows of the earliest blocks up to last that are not done. It has no blocks if none is left.
//
// Each row keeps its block number through merges, and a part has every committed block in
// its range. A block between two parts may still be on its way, and is left for a later piece.
func capturedPiece(parts []part, done spans, last, limit int64) piece {
	p := piece{from: capture, order: "_block_number, _part_offset"}
	for _, next := range parts {
		perBlock := next.Rows/(next.Last-next.First+1) + 1
		for _, gap := range done.missing(span{next.First, min(next.Last, last)}) {
			if p.rows >= limit || len(p.blocks) == maxPieceParts {
				break
			}
			gap[1] = min(gap[1], gap[0]+(limit-p.rows-1)/perBlock)
			p.rows, p.blocks = p.rows+(gap[1]-gap[0]+1)*perBlock, p.blocks.with(gap)
		}
	}
	var ranges []string
	for _, s := range p.blocks {
		ranges = append(ranges, fmt.Sprintf("_block_number BETWEEN %d AND %d", s[0], s[1]))
	}
	if len(ranges) > 0 {
		// The condition on the parts' names keeps ClickHouse from opening the others.
		p.where = fmt.Sprintf("toInt64(splitByChar('_', _part)[3]) >= %d AND toInt64(splitByChar('_', _part)[2]) <= %d AND (%s)",
			p.blocks[0][0], p.blocks[len(p.blocks)-1][1], strings.Join(ranges, " OR "))
	}
	return p
}

func rowsOf(parts []part) (rows int64) {
	for _, p := range parts {
		rows += p.Rows
	}
	return rows
}
