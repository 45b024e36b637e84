package dataflow_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/dataflow"
	"github.com/tablelock/tablelock/lockengine"
)

var (
	stalling    = ktr(diamond, source, total, lookup)
	in, out     = step("in", "MappingInput"), step("out", "MappingOutput")
	passThrough = sized(10, "in>out", in, out)
	innerStall  = ktr("in>j in>total total>j j>out", in, total, lookup, out)
)

func beside(name string) string { return set("filename", "${Internal.Entry.Current.Directory}/", name) }

func mapping(name, file string, settings ...string) string {
	return step(name, "Mapping", append(settings, beside(file))...)
}

func TestSubTransformationsAreInlined(t *testing.T) {
	pair := func(side, from, to string) string {
		return set("mappings/"+side+"/mapping", set("input_step", from), set("output_step", to))
	}
	for name, c := range map[string]struct{ parent, child, want string }{
		"its hops and steps add room":  {onMainLeg(mapping("x", "sub.ktr")), passThrough, "j certain 212"},
		"a sort inside absorbs":        {onMainLeg(mapping("x", "sub.ktr")), ktr("in>b b>out", in, sortedB, out), ""},
		"it supplies the lookup":       {ktr(diamond, source, mapping("total", "sub.ktr"), lookup), passThrough, "j certain 100"},
		"it is waited for":             {ktr("src>x src>j", source, mapping("x", "sub.ktr"), await("j", "x")), passThrough, "j certain 100"},
		"the stall is inside":          {ktr("src>x x>a", source, mapping("x", "sub.ktr"), a), innerStall, "j certain 100"},
		"the caller gives it few rows": {ktr("src>x x>a", generator("src", 100), mapping("x", "sub.ktr"), a), innerStall, ""},
		"the split is outside and the join inside": {
			ktr("src>a src>b a>x b>x", source, a, b, mapping("x", "sub.ktr", pair("input", "a", "total"), pair("input", "b", "in"))),
			ktr("in>j total>j", in, step("total", "MappingInput"), lookup), "j certain 302"},
		"it is missing": {onMainLeg(mapping("x", "gone.ktr")), "", "j unknown 201"},
	} {
		t.Run(name, func(t *testing.T) {
			path := tree(t, "top.ktr", c.parent, "sub.ktr", c.child)
			require.Equal(t, c.want, verdict(checkFile(t, path, dataflow.Options{})))
			result, err := dataflow.Fix(t.Context(), []string{path}, dataflow.Options{})
			require.NoError(t, err)
			assert.Empty(t, result.Remaining)
			for _, copied := range result.Copies {
				require.NoError(t, os.WriteFile(copied.Path, copied.Content, 0o600))
			}
			assert.Empty(t, verdict(checkFile(t, path, dataflow.Options{})))
		})
	}
}

func TestSubTransformationThatIncludesItself(t *testing.T) {
	path := tree(t, "a.ktr", ktr("src>x", source, mapping("x", "b.ktr")), "b.ktr", ktr("in>x", in, mapping("x", "a.ktr")))
	_, err := dataflow.CheckFile(path, dataflow.Options{})
	require.ErrorIs(t, err, lockengine.Invalid)
	assert.ErrorContains(t, err, "a.ktr includes itself: a.ktr → b.ktr → a.ktr")
}

func TestSubFlowsThatMultiplyAreRefused(t *testing.T) {
	var files []string
	for i := range 25 {
		next := beside(fmt.Sprint(i+1, ".kjb"))
		files = append(files, fmt.Sprint(i, ".kjb"), kjb("start>a a>b", entry("a", "JOB", next), entry("b", "JOB", next)))
	}
	_, err := dataflow.CheckFile(tree(t, files...), dataflow.Options{})
	assert.ErrorIs(t, err, lockengine.TooLarge)
}

func TestBytesNeverReachTheDisk(t *testing.T) {
	sub := tree(t, "sub.ktr", stalling)
	job := kjb("start>run", entry("run", "TRANS", set("filename", sub)))
	report, err := dataflow.CheckBytes(filepath.Join(filepath.Dir(sub), "job.kjb"), []byte(job), dataflow.Options{})
	require.NoError(t, err)
	assert.Empty(t, report.Findings)
	require.Len(t, report.Notes, 1)
	assert.Contains(t, report.Notes[0], "not available")
	assert.Len(t, report.UnknownTables, 1)

	config := tree(t, "local.json", runConfig(5, false))
	_, err = dataflow.CheckBytes("flow.hpl", []byte(hpl(stalling)), dataflow.Options{RunConfig: config})
	assert.ErrorContains(t, err, "only the one file was given")
}

func TestWhatWasNotCheckedIsAWarning(t *testing.T) {
	beam := dataflow.Options{RunConfig: tree(t, "beam.json", `{"engineRunConfiguration": {"BeamDirectPipelineEngine": {}}}`)}
	for want, report := range map[string]*dataflow.Report{
		`the sub-flow of "run"`: checkFile(t, tree(t, "job.kjb", kjb("start>run", entry("run", "TRANS", beside("gone.ktr")))), dataflow.Options{}),
		`the sub-flow of "bad"`: checkFile(t, tree(t, "job.kjb", kjb("start>bad", entry("bad", "JOB", beside("bad.kjb"))), "bad.kjb", "<job>"), dataflow.Options{}),
		`the sub-flow of "m"`:   check(t, ktr("src>m", source, step("m", "Mapping", beside("sub.ktr")))),
		`the run configuration`: checkFile(t, tree(t, "flow.hpl", hpl(stalling)), beam),
	} {
		require.Len(t, report.Unchecked, 1, want)
		var text, sarif strings.Builder
		require.NoError(t, report.WriteText(&text))
		assert.Regexp(t, `^\S+:\d+: warning: `+want+`.*\n\n$`, text.String())
		require.NoError(t, dataflow.WriteSARIF(&sarif, []*dataflow.Report{report}))
		assert.Equal(t, 1, strings.Count(sarif.String(), `"level": `))
		assert.Contains(t, sarif.String(), `"level": "warning"`)
	}
}

func TestJobsReportTheTransformationsThatTheyReach(t *testing.T) {
	path := tree(t,
		"top.kjb", kjb("start>inner !start>off", entry("inner", "JOB", beside("jobs/inner.kjb")), entry("off", "TRANS", beside("off.ktr"))),
		"jobs/inner.kjb", kjb("start>load load>again", entry("load", "TRANS", set("filename", `..\load.ktr`)), entry("again", "JOB", beside("inner.kjb"))),
		"load.ktr", stalling, "off.ktr", stalling)
	report := checkFile(t, path, dataflow.Options{})
	require.Len(t, report.Findings, 1)
	assert.Equal(t, filepath.Join(filepath.Dir(path), "load.ktr"), report.Findings[0].File)
	assert.Equal(t, []string{"inner", "load"}, report.Findings[0].Via)
	assert.Equal(t, [2]int{3, 1}, [2]int{report.Nodes, report.Hops})
	require.Len(t, report.Notes, 1)
	assert.Contains(t, report.Notes[0], "includes itself")
	assert.Empty(t, report.UnknownTables)
}

func TestVariables(t *testing.T) {
	child := ktr(diamond, generator("src", "%%N%%"), total, lookup, set("info", parameter("N", "100")))
	passing := func(tag, value string) string {
		return kjb("start>run", entry("run", "TRANS", beside("sub.ktr"), set("parameters/parameter", set("name", "N"), set(tag, value))))
	}
	setting := kjb("start>run run>set", entry("run", "TRANS", beside("sub.ktr")), entry("set", "SET_VARIABLES", set("fields/field/variable_name", "N")))
	for name, c := range map[string]struct {
		top    string
		params map[string]string
		stalls bool
	}{
		"the default":               {top: child},
		"a given value":             {child, map[string]string{"N": "101"}, true},
		"a value made of others":    {child, map[string]string{"N": "${A}#{B}", "A": "9", "B": "9"}, false},
		"a value that holds itself": {child, map[string]string{"N": "${N}${N}"}, true},
		"passed by a job":           {passing("value", "${M}"), map[string]string{"M": "101"}, true},
		"passed and small":          {passing("value", "5"), map[string]string{"N": "101"}, false},
		"passed from a row":         {passing("stream_name", "n"), nil, true},
		"set while the job runs":    {setting, nil, true},
	} {
		report := checkFile(t, tree(t, "top.xml", c.top, "sub.ktr", child), dataflow.Options{Params: c.params})
		assert.Equal(t, c.stalls, len(report.Findings) > 0, name)
	}
}

func runConfig(rowSet int, spills bool) string {
	return fmt.Sprintf(`{"engineRunConfiguration": {"Local": {"rowset_size": "%d", "mitigate_buffer_deadlocks": %t}}}`, rowSet, spills)
}

func TestHopRunConfigurations(t *testing.T) {
	const configs = "metadata/pipeline-run-configuration/"
	path := tree(t, "etl/flow.hpl", hpl(stalling),
		"etl/blocker.hpl", hpl(ktr("src>a src>j", source, a, await("j", "a"))),
		"etl/main.hwf", set("workflow", set("actions/action", set("name", "run"), set("type", "PIPELINE"),
			set("filename", "${PROJECT_HOME}/etl/flow.hpl"), set("run_configuration", "small"))),
		configs+"local.json", runConfig(500, false), configs+"small.json", runConfig(7, false), configs+"spill.json", runConfig(500, true),
		configs+"beam.json", `{"engineRunConfiguration": {"BeamDirectPipelineEngine": {}}}`)
	with := func(file, config string) *dataflow.Report {
		return checkFile(t, filepath.Join(filepath.Dir(path), file), dataflow.Options{RunConfig: config})
	}
	assert.Equal(t, "j certain 500", verdict(with("flow.hpl", "")))
	assert.Equal(t, "j certain 7", verdict(with("flow.hpl", "small")))
	assert.Equal(t, "j certain 7", verdict(with("main.hwf", "")))
	assert.Equal(t, "j certain 500", verdict(with("main.hwf", "local")))
	assert.Equal(t, "j certain 9", verdict(with("flow.hpl", tree(t, "other.JSON", runConfig(9, false)))))
	assert.Empty(t, verdict(with("flow.hpl", "beam")))

	spilled := with("flow.hpl", "spill")
	assert.Empty(t, spilled.Findings)
	assert.Contains(t, spilled.Notes[0], "can stall past 500 rows")
	assert.Equal(t, "j certain 500", verdict(with("blocker.hpl", "spill")), "Hop spills only into a transform with two inputs")

	_, err := dataflow.CheckFile(path, dataflow.Options{RunConfig: "smal"})
	assert.ErrorContains(t, err, `no Hop run configuration is named "smal"`)

	alone := checkFile(t, tree(t, "flow.hpl", hpl(stalling)), dataflow.Options{})
	assert.Equal(t, "j certain 10000", verdict(alone))
	assert.Contains(t, alone.Findings[0].Explanation, "no run configuration was found")
}
