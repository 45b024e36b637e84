package online

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSnapshotPiecesAreWholePartsOrRowsOfOne(t *testing.T) {
	parts := []part{{Name: "a", Rows: 3}, {Name: "b", Rows: 4}, {Name: "c", Rows: 25}, {Name: "d", Rows: 1}}
	var wheres []string
	for done := int64(0); done < rowsOf(parts); {
		p := snapshotPiece(parts, done, 10)
		wheres, done = append(wheres, p.where), done+p.rows
	}
	assert.Equal(t, []string{
		"_part IN ('a', 'b')",
		"_part = 'c' AND _part_offset >= 0 AND _part_offset < 10",
		"_part = 'c' AND _part_offset >= 10 AND _part_offset < 20",
		"_part = 'c' AND _part_offset >= 20 AND _part_offset < 25",
		"_part IN ('d')",
	}, wheres)
}

// Blocks are committed in any order, and neighbours merge between pieces.
func TestEachCapturedBlockIsCopiedOnce(t *testing.T) {
	for seed := range 300 {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		var parts []part
		var done spans
		copies := make([]int, 1+random.IntN(30))
		copyOne := func() bool {
			p := capturedPiece(parts, done, math.MaxInt64, 1+random.Int64N(40))
			for _, s := range p.blocks {
				for block := s[0]; block <= s[1]; block++ {
					require.True(t, slices.ContainsFunc(parts, func(p part) bool { return p.First <= block && block <= p.Last }), "seed %d: block %d is not there yet", seed, block)
					copies[block]++
				}
			}
			done = done.with(p.blocks...)
			return len(p.blocks) > 0
		}
		for _, block := range random.Perm(len(copies)) {
			parts = append(parts, part{First: int64(block), Last: int64(block), Rows: 1 + random.Int64N(20)})
			slices.SortFunc(parts, func(a, b part) int { return int(a.First - b.First) })
			if i := random.IntN(len(parts)); i > 0 && parts[i-1].Last+1 == parts[i].First {
				parts = slices.Replace(parts, i-1, i+1, part{First: parts[i-1].First, Last: parts[i].Last, Rows: parts[i-1].Rows + parts[i].Rows})
			}
			if random.IntN(2) == 0 {
				copyOne()
			}
		}
		for more := true; more; {
			more = copyOne()
		}
		require.Equal(t, slices.Repeat([]int{1}, len(copies)), copies, "seed %d", seed)
	}
}
