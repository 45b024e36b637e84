package dataflow_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/dataflow"
)

func onMainLeg(x string) string { return ktr(twoHops, source, x, total, lookup) }

func rejects(from, to string) string {
	return set("step_error_handling/error", set("source_step", from), set("target_step", to), set("is_enabled", "Y"))
}

func partitioned(method string) string {
	return set("partitioning", set("method", method), set("schema_name", "p"), set("field_name", "k"))
}

var (
	partitions = set("info/partitionschemas/partitionschema", set("name", "p"), strings.Repeat(set("partition"), 3))
	sortedB    = step("b", "SortRows")
	mergeRows  = step("j", "MergeRows", set("reference", "a"), set("compare", "b"), set("keys/key", "k"))
	appendAB   = step("j", "Append", set("head_name", "a"), set("tail_name", "b"))
	byKey      = set("group/field/name", "k")
	route      = step("f", "FilterRows", set("send_true_to", "a"), set("send_false_to", "b"))
	routed     = "src>f f>a f>b a>j b>j"
)

// shapes have hops of 100 rows. Each is checked as Kettle and as Hop would write it, and then fixed.
var shapes = []struct{ name, flow, want string }{
	{"lookup diamond", ktr(diamond, source, total, lookup), "j certain 100"},
	{"a step on the main leg holds one row", onMainLeg(step("x", "Calculator")), "j certain 201"},
	{"round robin, main first", ktr(diamond, step("src", "CsvInput", deal), total, lookup), "j certain 200"},
	{"round robin, main second", ktr("src>total src>j total>j", step("src", "CsvInput", deal), total, lookup), "j certain 201"},
	{"round robin with a leg that leaves", ktr(diamond+" src>a", step("src", "CsvInput", deal), total, lookup, a), "j certain 300"},
	{"separate sources", ktr("src>j other>total total>j", source, step("other", "CsvInput"), total, lookup), ""},
	{"a union", ktr(twoLegs, source, a, sortedB, step("j", "Dummy")), ""},
	{"a disabled hop", ktr("!src>j src>total total>j", source, total, lookup), ""},
	{"names in another case", ktr("SRC>j src>Total total>J", source, total, step("j", "StreamLookup", set("from", "TOTAL"))), "j certain 100"},
	{"two lookups on one split", ktr(diamond+" src>k total>k", source, total, lookup, step("k", "FuzzyMatch", set("from", "total"))), "j certain 100; k certain 100"},
	{"crossed lookups", ktr("g>j h>j h>k g>k", step("g", "CsvInput"), step("h", "CsvInput"),
		step("j", "StreamLookup", set("from", "h")), step("k", "StreamLookup", set("from", "g"))), "j certain 100"},

	{"sort on the main leg", onMainLeg(step("x", "SortRows")), ""},
	{"presorted sort flushes", onMainLeg(step("x", "SortRows", set("fields/field/presorted", "Y"))), "j data-dependent 202"},
	{"blocking on the main leg", onMainLeg(step("x", "BlockingStep", passAll)), ""},
	{"blocking on the wrong leg", ktr("src>j src>x x>total total>j", source, step("x", "BlockingStep", passAll), total, lookup), "j certain 100"},
	{"groups on the main leg", onMainLeg(step("x", "GroupBy", byKey)), "j data-dependent 202"},
	{"memory groups on the main leg", onMainLeg(step("x", "MemoryGroupBy", byKey)), ""},
	{"filter on the main leg", onMainLeg(step("x", "FilterRows")), "j data-dependent 201"},
	{"filter on the info leg", ktr("src>j src>total total>j", source, step("total", "FilterRows"), lookup), "j certain 100"},
	{"clones on the main leg", onMainLeg(step("x", "CloneRow", set("nrclones", 3))), "j certain 126"},
	{"field splitting on the main leg", onMainLeg(step("x", "SplitFieldToRows3")), "j certain ~201"},
	{"a short sample on the main leg", onMainLeg(step("x", "SampleRows", set("linesrange", "1..100"))), ""},
	{"a late sample on the main leg", onMainLeg(step("x", "SampleRows", set("linesrange", "51..900"))), "j certain 251"},
	{"a sample ends the info leg in time", ktr(diamond, source, step("total", "SampleRows", set("linesrange", "1..101")), lookup), ""},
	{"a sample ends it too late", ktr(diamond, source, step("total", "SampleRows", set("linesrange", "1..102")), lookup), "j certain 100"},
	{"the first output is written last", ktr("src>total src>j total>j", source, step("total", "SampleRows", set("linesrange", "1..101")), lookup), "j certain 100"},
	{"an unknown type streams", onMainLeg(step("x", "AcmePlugin")), "j certain 201"},
	{"user code on the main leg", onMainLeg(step("x", "UserDefinedJavaClass")), "j unknown 201"},
	{"user code with an info step", ktr(diamond, source, total, step("j", "UserDefinedJavaClass", set("info_steps/info_step/step_name", "total"))), "j unknown 100"},

	{"generator at the threshold", ktr(diamond, generator("src", 100), total, lookup), ""},
	{"generator past it", ktr(diamond, generator("src", 101), total, lookup), "j certain 100"},
	{"endless generator", ktr(diamond, generator("src", 1, set("never_ending", "Y")), total, lookup), "j certain 100"},
	{"generator with an unset variable", ktr(diamond, generator("src", "${N}"), total, lookup), "j certain 100"},
	{"generator in two copies", ktr("g>src "+diamond, generator("g", 51, set("copies", 2)), step("src", "Dummy"), total, lookup), "j certain 100"},
	{"small grid", ktr(diamond, step("src", "DataGrid", set("data", set("line"), set("line"))), total, lookup), ""},
	{"limited query", ktr(diamond, step("src", "TableInput", set("limit", 100)), total, lookup), ""},
	{"one row names a file", ktr("g>src "+diamond, generator("g", 1), source, total, lookup), "j certain 100"},
	{"one row, cloned", ktr("g>src "+diamond, generator("g", 1), step("src", "CloneRow", set("nrclones", 99)), total, lookup), ""},
	{"one row, cloned by a field", ktr("g>src "+diamond, generator("g", 1), step("src", "CloneRow", set("nrcloneinfield", "Y")), total, lookup), "j data-dependent 100"},
	{"one row, and a script that adds rows", ktr("g>src "+diamond, generator("g", 1), step("src", "ScriptValueMod", set("code", "putRow(r)")), total, lookup), "j unknown 100"},
	{"a total before the split", ktr("g>src "+diamond, step("g", "CsvInput"), step("src", "GroupBy"), total, lookup), ""},

	{"copied to two copies", onMainLeg(step("x", "Dummy", set("copies", 2))), "j certain 201"},
	{"dealt to two copies", ktr(twoHops, step("src", "CsvInput", deal), step("x", "Dummy", set("copies", 2)), total, lookup), "j certain 603"},
	{"lookup in two copies", ktr(diamond, step("src", "CsvInput", deal), total, step("j", "StreamLookup", set("from", "total"), set("copies", 2))), "j certain 300"},
	{"split in two copies", ktr("g>src "+diamond, step("g", "CsvInput", deal), step("src", "Dummy", set("copies", 2)), total, lookup), "j certain 200"},
	{"partitions", ktr(twoHops, source, step("x", "Dummy", partitioned("ModPartitioner")), total, lookup, partitions), "j certain ~603"},
	{"mirrored partitions", ktr(twoHops, source, step("x", "Dummy", partitioned("Mirror")), total, lookup, partitions), "j certain 201"},

	{"append", ktr(twoLegs, source, a, b, appendAB), "j certain 201"},
	{"append after a filter", ktr(routed, source, route, a, b, appendAB), "j data-dependent 201"},
	{"append after a switch", ktr(routed, source, step("f", "SwitchCase", set("cases/case/target_step", "a"), set("default_target_step", "b")), a, b, appendAB), "j data-dependent 201"},
	{"a filter reaches what an even spread would not", ktr(routed, generator("src", 202), route, a, b, appendAB), "j data-dependent 201"},
	{"a filter's branches in a union", ktr(routed, source, route, a, b, step("j", "Dummy")), ""},
	{"rejects wait in the tail", ktr("src>a src>j a>j", source, a, step("j", "Append", set("head_name", "a"), set("tail_name", "src")), rejects("src", "j")), "j data-dependent 100"},
	{"rejects are the head", ktr(twoLegs, source, a, b, appendAB, rejects("src", "a")), "j certain 201"},
	{"prioritized streams", ktr(twoLegs, source, a, b, step("j", "PrioritizeStreams", set("steps", set("step/name", "b"), set("step/name", "a")))), "j certain 201"},
	{"validator", ktr(diamond, source, total, step("j", "Validator", set("validator_field", set("is_sourcing_values", "Y"), set("sourcing_step", "total")))), "j certain 100"},
	{"validator that sources nothing", ktr(diamond, source, total, step("j", "Validator", set("validator_field", set("is_sourcing_values", "N"), set("sourcing_step", "total")))), ""},
	{"join rows", ktr(diamond, source, total, step("j", "JoinRows", set("main", "src"))), "j certain 100"},
	{"join rows, total as main", ktr(diamond, source, total, step("j", "JoinRows", set("main", "total"))), ""},
	{"join rows, stale main", ktr(diamond, source, total, step("j", "JoinRows", set("main", "gone"))), "j certain 100"},
	{"XML join", ktr(diamond, source, total, step("j", "XMLJoin", set("targetXMLstep", "total"), set("sourceXMLstep", "src"))), "j certain 100"},

	{"merge join, second sorted", ktr(twoLegs, source, a, sortedB, mergeJoin("j", "a", "b", "k")), "j certain 202"},
	{"merge join, first sorted", ktr(twoLegs, source, a, sortedB, mergeJoin("j", "b", "a", "k")), "j certain 201"},
	{"merge join, both sorted", ktr(twoLegs, source, step("a", "SortRows"), sortedB, mergeJoin("j", "a", "b", "k")), ""},
	{"merge join on keys that may repeat", ktr(twoLegs, source, a, b, mergeJoin("j", "a", "b", "k")), "j data-dependent 203"},
	{"merge join on a constant", ktr(twoLegs, generator("src", 204), a, b, mergeJoin("j", "a", "b", "c")), "j certain 203"},
	{"merge join on a counter", ktr(numbered, source, sequence, a, b, mergeJoin("j", "a", "b", "id")), ""},
	{"merge join on a group's key", ktr(numbered, source, step("seq", "MemoryGroupBy", byKey), a, b, mergeJoin("j", "a", "b", "k")), ""},
	{"merge join on a counter that a leg rewrites", ktr(numbered, source, sequence, step("a", "Calculator", set("calculation/field_name", "id")), b,
		mergeJoin("j", "a", "b", "id")), "j data-dependent 202"},
	{"a join of a stream with itself adds no rows", ktr("g>seq seq>a seq>b a>src b>src "+diamond, generator("g", 100), sequence, a, b,
		mergeJoin("src", "a", "b", "id"), total, lookup), ""},
	{"multiway join", ktr(twoLegs, source, a, sortedB, step("j", "MultiwayMergeJoin", set("step0", "a"), set("step1", "b"))), "j certain 202"},
	{"merge rows in step", ktr(twoLegs, source, a, b, mergeRows), ""},
	{"merge rows with a filtered leg", ktr(twoLegs, source, step("a", "FilterRows"), b, mergeRows), "j data-dependent 201"},
	{"merge rows with a cloned leg", ktr(twoLegs, source, step("a", "CloneRow", set("nrclones", 2)), b, mergeRows), ""},
	{"sorted merge of sorted copies", ktr("src>x x>j", step("src", "CsvInput", deal), step("x", "SortRows", set("copies", 3)), step("j", "SortedMerge")), ""},
	{"sorted merge with one leg sorted", ktr(twoLegs, source, a, sortedB, step("j", "SortedMerge")), "j certain 202"},

	{"waiting for a sibling", ktr("src>a src>j", source, a, await("j", "a")), "j certain 100"},
	{"waiting for its own input", ktr("src>a a>j", source, a, await("j", "a")), "j certain 100"},
	{"waiting for a step further up", ktr("src>a a>j", source, a, await("j", "src")), "j certain 201"},
	{"waiting for a stranger", ktr("src>j g>a", source, generator("g", 900), a, await("j", "a")), ""},
	{"metrics on the info leg", ktr("src>a src>j total>j", source, a, step("total", "StepsMetrics", set("steps/step/name", "a")), lookup), "j certain 100"},
}

func TestShapes(t *testing.T) {
	for _, shape := range shapes {
		t.Run(shape.name, func(t *testing.T) {
			assert.Equal(t, shape.want, verdict(check(t, shape.flow)))
			pipeline, err := dataflow.CheckBytes("flow.hpl", []byte(hpl(shape.flow)), dataflow.Options{RowSetSize: 100})
			require.NoError(t, err)
			assert.Equal(t, shape.want, verdict(pipeline), "as a pipeline")
			if shape.want != "" {
				assert.Equal(t, check(t, shape.flow).Notes, check(t, fixed(t, tree(t, "flow.ktr", shape.flow))).Notes, "the fix left a stale name")
			}
		})
	}
}

func TestStallsThatNoBlockingStepEnds(t *testing.T) {
	xmlJoin := step("j", "XMLJoin", set("targetXMLstep", "src"), set("sourceXMLstep", "g"))
	for flow, want := range map[string]string{
		ktr("src>j j>a", source, a, await("j", "a")):                                          "j certain 0",
		ktr("src>a src>j", source, a, step("j", "StepsMetrics", set("steps/step/name", "a"))): "j certain 100",
		ktr("src>a a>b b>a", source, a, b):                                                    "a certain 0",
		ktr("src>j g>j", generator("src", 102), generator("g", 500), xmlJoin):                 "j certain 101",
	} {
		assert.Equal(t, want, verdict(check(t, flow)))
		result, err := dataflow.Fix(t.Context(), []string{tree(t, "flow.ktr", flow)}, dataflow.Options{})
		require.NoError(t, err)
		assert.Empty(t, result.Copies)
		assert.Len(t, result.Remaining, 1)
	}
}

func TestThresholdFollowsAnyBufferSize(t *testing.T) {
	for size, want := range map[int]string{1: "j certain 4", 10_000: "j certain 20002", 2_000_000_000: "j certain 4000000002"} {
		assert.Equal(t, want, verdict(check(t, sized(size, twoLegs, source, a, sortedB, mergeJoin("j", "a", "b", "k")))))
	}
}

func TestFindingExplainsTheCycleAndItsAssumptions(t *testing.T) {
	finding := check(t, onMainLeg(step("x", "AcmePlugin"))).Findings[0]
	assert.Equal(t, "src", finding.Split)
	assert.Equal(t, []dataflow.Wait{
		{Step: "j", For: "rows", On: "total"},
		{Step: "total", For: "rows", On: "src"},
		{Step: "src", For: "room", On: "x", Rows: 100},
		{Step: "x", For: "room", On: "j", Rows: 100},
	}, finding.Cycle)
	assert.Contains(t, finding.Explanation, `"x" has the unknown type "AcmePlugin"`)
	assert.Equal(t, []dataflow.Hop{{File: "flow.ktr", From: "x", To: "j"}}, finding.Fixes[0].Hops)
	assert.Contains(t, finding.Fixes[0].Text, "cache size")
	assert.Equal(t, []string{"duplicate-input", "two-transformations"}, []string{finding.Fixes[1].Kind, finding.Fixes[2].Kind})
	assert.Empty(t, check(t, onMainLeg(step("x", "Dummy"))).Findings[0].Assumptions)
}

func TestAdviceForAMergeCoversBothLegs(t *testing.T) {
	finding := check(t, ktr(twoLegs, source, a, b, mergeJoin("j", "a", "b", "k"))).Findings[0]
	assert.Len(t, finding.Fixes[0].Hops, 2)
	assert.Contains(t, finding.Explanation, "unique keys never stall")
}
