package dataflow_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/dataflow"
)

var graphs = flag.Int("graphs", 150, "random graphs for each property")

var (
	// Steps whose reads and writes do not depend on values or on timing.
	determined = []string{"Dummy", "Dummy", "BlockingStep", "GroupBy", "CloneRow", "SampleRows", "StreamLookup", "StreamLookup", "Append", "BlockUntilStepsFinish"}
	unreading  = append([]string{"RowGenerator", "DataGrid"}, determined...)
	merging    = append([]string{"MergeJoin", "MergeRows", "MergeJoin", "MergeRows", "union"}, determined...)
)

// sample is a random transformation.
type sample struct {
	nodes []node
	order [][2]int
	size  int
}

func randomSample(seed int, kinds []string) sample {
	r := rand.New(rand.NewPCG(uint64(seed), 7))
	s := sample{size: 1 + r.IntN(5), nodes: []node{{kind: "RowGenerator"}, {kind: "Sequence", inputs: []int{0}, deals: r.IntN(3) == 0}}}
	for count := 4 + r.IntN(6); len(s.nodes) < count; {
		earlier := r.Perm(len(s.nodes) - 1)
		n := node{kind: kinds[r.IntN(len(kinds))], inputs: []int{earlier[0] + 1}, deals: r.IntN(4) == 0}
		switch n.kind {
		case "CloneRow":
			n.number = r.IntN(3)
		case "SampleRows", "RowGenerator", "DataGrid":
			n.number = 1 + r.IntN(12)
		case "BlockUntilStepsFinish":
			n.number = r.IntN(len(s.nodes))
		case "StreamLookup", "Append", "MergeJoin", "MergeRows", "union":
			if len(earlier) < 2 {
				continue
			}
			n.inputs, n.kind = append(n.inputs, earlier[1]+1), strings.Replace(n.kind, "union", "Dummy", 1)
		}
		s.nodes = append(s.nodes, n)
	}
	for to, n := range s.nodes {
		for _, from := range n.inputs {
			s.order = append(s.order, [2]int{from, to})
		}
	}
	r.Shuffle(len(s.order), func(i, j int) { s.order[i], s.order[j] = s.order[j], s.order[i] })
	return s
}

func (s sample) xml() string {
	var list, parts []string
	for _, hop := range s.order {
		list = append(list, fmt.Sprintf("n%d>n%d", hop[0], hop[1]))
	}
	for i, n := range s.nodes {
		input := func(k int) string { return fmt.Sprint("n", n.inputs[min(k, len(n.inputs)-1)]) }
		var settings string
		switch n.kind {
		case "RowGenerator":
			settings = set("limit", n.number)
		case "DataGrid":
			settings = set("data", strings.Repeat(set("line"), n.number))
		case "Sequence":
			settings = set("valuename", "id")
		case "BlockingStep":
			settings = passAll
		case "CloneRow":
			settings = set("nrclones", n.number)
		case "SampleRows":
			settings = set("linesrange", "1..", n.number)
		case "BlockUntilStepsFinish":
			settings = set("steps/step/name", "n", n.number)
		case "StreamLookup":
			settings = set("from", input(1))
		case "Append":
			settings = set("head_name", input(0)) + set("tail_name", input(1))
		case "MergeJoin":
			settings = set("join_type", "FULL OUTER") + set("step1", input(0)) + set("step2", input(1)) + set("keys_1/key", "id") + set("keys_2/key", "id")
		case "MergeRows":
			settings = set("reference", input(0)) + set("compare", input(1)) + set("keys/key", "id")
		}
		if n.deals {
			settings += deal
		}
		parts = append(parts, step(fmt.Sprint("n", i), n.kind, settings))
	}
	return sized(s.size, strings.Join(list, " "), parts...)
}

// try gives the sample a number of rows, and returns what the checker and the executor make of it.
func (s sample) try(t *testing.T, rows int) (*dataflow.Report, bool) {
	s.nodes[0].number = rows
	return check(t, s.xml()), stalls(t, s.nodes, s.order, s.size)
}

func TestCheckerAgreesWithARealRunAtEveryRowCount(t *testing.T) {
	stalling := 0
	for seed := range *graphs {
		s := randomSample(seed, determined)
		for rows := range 8 * s.size {
			report, stalled := s.try(t, rows)
			require.Equal(t, stalled, len(report.Findings) > 0, "seed %d: %s\n%s", seed, verdict(report), s.xml())
			if !stalled {
				continue
			}
			// This is the first count that stalls, so a split that sees every row is just past its threshold.
			stalling++
			if f := report.Findings[0]; len(report.Findings) == 1 && f.Split == "n1" {
				require.EqualValues(t, rows-1, *f.Threshold, "seed %d\n%s", seed, s.xml())
			}
			break
		}
		report, stalled := s.try(t, 300)
		require.Equal(t, stalled, len(report.CertainStalls()) > 0, "seed %d: %s\n%s", seed, verdict(report), s.xml())
	}
	require.InDelta(t, 0.5, float64(stalling)/float64(*graphs), 0.3, "the samples should be a mix")
}

func TestWithUnreadHopsNoStallIsMissedAndNoCertainOneIsFalse(t *testing.T) {
	for seed := range *graphs {
		s := randomSample(seed, unreading)
		for _, rows := range []int{1, s.size, s.size + 1, s.size + 2, 2*s.size + 1, 2*s.size + 3, 300} {
			report, stalled := s.try(t, rows)
			if stalled {
				require.NotEmpty(t, report.Findings, "seed %d\n%s", seed, s.xml())
			} else {
				require.Empty(t, report.CertainStalls(), "seed %d: %s\n%s", seed, verdict(report), s.xml())
			}
		}
	}
}

// mergingSample has hops that are larger than the gaps which dealing rows leaves between keys, as any real hop is.
func mergingSample(seed int) sample {
	s := randomSample(seed, merging)
	s.size += 30
	return s
}

// many is more rows than a merging sample's hops can hold.
const many = 3000

func TestWithMergesAndUnionsNoStallIsMissedAndNoCertainOneIsFalse(t *testing.T) {
	for seed := range *graphs {
		s := mergingSample(seed)
		for _, rows := range []int{s.size, s.size + 1, 2*s.size + 2, 2*s.size + 3, many} {
			report, stalled := s.try(t, rows)
			racing := slices.ContainsFunc(s.nodes, func(n node) bool { return n.kind == "Dummy" && len(n.inputs) > 1 })
			if racing && rows < many {
				continue // near the threshold the scheduler decides
			}
			if stalled {
				require.NotEmpty(t, report.Findings, "seed %d\n%s", seed, s.xml())
			} else {
				require.Empty(t, report.CertainStalls(), "seed %d: %s\n%s", seed, verdict(report), s.xml())
			}
		}
	}
}

func TestEveryRandomStallCanBeFixed(t *testing.T) {
	for seed := range *graphs {
		s := mergingSample(seed)
		s.nodes[0].number = many
		if verdict(check(t, s.xml())) == "" {
			continue
		}
		result, err := dataflow.Fix(t.Context(), []string{tree(t, "flow.ktr", s.xml())}, dataflow.Options{})
		require.NoError(t, err)
		require.Empty(t, result.Remaining, "seed %d\n%s", seed, s.xml())
		for _, hop := range result.Copies[0].Added {
			s.block(t, hop)
		}
		require.False(t, stalls(t, s.nodes, s.order, s.size), "seed %d: the fixed flow stalls when it is run\n%s", seed, s.xml())
	}
}

// block does to the sample what Fix did to its file.
func (s *sample) block(t *testing.T, hop dataflow.Hop) {
	var from, to int
	_, err := fmt.Sscanf(hop.From+" "+hop.To, "n%d n%d", &from, &to)
	require.NoError(t, err)
	added := len(s.nodes)
	s.nodes = append(s.nodes, node{kind: "BlockingStep", inputs: []int{from}})
	s.nodes[to].inputs[slices.Index(s.nodes[to].inputs, from)] = added
	i := slices.Index(s.order, [2]int{from, to})
	s.order = slices.Replace(s.order, i, i+1, [2]int{from, added}, [2]int{added, to})
}
