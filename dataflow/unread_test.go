package dataflow_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/dataflow"
)

// inBoth returns the verdicts on a transformation and on the same as a pipeline, which must agree.
func inBoth(t *testing.T, flow string) string {
	t.Helper()
	pipeline, err := dataflow.CheckBytes("flow.hpl", []byte(hpl(flow)), dataflow.Options{RowSetSize: 100})
	require.NoError(t, err)
	found := verdict(check(t, flow))
	assert.Equal(t, found, verdict(pipeline), "as a pipeline")
	return found
}

func into(kind string, settings ...string) string {
	return ktr("src>j j>a", source, step("j", kind, settings...), a)
}

func TestAHopIntoAStepThatNeverReadsStalls(t *testing.T) {
	for kind := range strings.FieldsSeq(`AwsSqSreader AzureListener BeamBQInput BeamHiveCatalogInput BeamInput BeamKafkaConsume
		BeamKinesisConsume BeamSubscribe CouchDbInput DataGrid DataSetInput DataStreamInput FilesFromResult FixedInput GetRepositoryNames
		GoogleAnalytics GoogleSheetsInput HBaseInput Jms2Consumer JmsConsumer KafkaConsumer KafkaConsumerInput MetadataInput MondrianInput
		MQTTConsumer ODataInput OlapInput OpenERPObjectInput OrcInput PaloCellInput PaloDimInput ParquetInput PipelineLogging PluginCatalog
		RandomCCNumberGenerator RecordsFromStream RowsFromResult SalesforceInput ShapeFileReader SocketReader SparkFileInput SparkLakeTableInput
		SplunkInput StepsMetrics TransformsMetrics TypeExitGoogleAnalyticsInputStep WorkflowLogging XMLInput XMLInputSax`) {
		assert.Equal(t, "j certain 100", inBoth(t, into(kind)), kind)
	}
}

func TestAnOptionDecidesWhetherAStepReads(t *testing.T) {
	for option, kinds := range map[string]string{
		"filefield":            "AccessInput GetFileNames GetFilesRowsCount LDIFInput PropertyInput",
		"IsInFields":           "getXMLData JsonInput JsonNormalizeInput LoadFileInput YamlInput",
		"accept_filenames":     "ExcelInput HadoopFileInputPlugin OldTextFileInput TextFileInput TextFileInput2 VCardInput XBaseInput",
		"execute_for_each_row": "CassandraInput MongoDbInput",
		"execute_each_row":     "ExecSQL ExecSql",
		"foldername_dynamic":   "GetSubFolders",
		"dynamicSchema":        "GetTableNames",
		"dynamicsearch":        "LDAPInput",
		"dynamicfilter":        "LDAPInput",
		"usedynamicfolder":     "MailInput",
		"filename_in_field":    "CubeInput",
		"url_in_field":         "RssInput",
		"dynamicCommandField":  "SSH",
		"file-in-field":        "Tika",
	} {
		for kind := range strings.FieldsSeq(kinds) {
			assert.Equal(t, "j certain 100", inBoth(t, into(kind)), kind)
			assert.Equal(t, "j certain 100", inBoth(t, into(kind, set(option, "N"))), kind)
			assert.Empty(t, inBoth(t, into(kind, set(option, "Y"), set("accept_stepname", "src"))), kind)
		}
	}
}

func TestStepsThatReadOnceTheyHaveAHopDoNotStall(t *testing.T) {
	for kind := range strings.FieldsSeq(`AvroInput CsvInput DBProc FileMetadataPlugin GetVariable HTTP Injector ParallelGzipCsvInput
		ParquetFileInput RandomValue Rest S3CSVINPUT SapInput SASInput SystemInfo WebServiceLookup AcmePlugin`) {
		assert.Empty(t, inBoth(t, into(kind)), kind)
	}
}

func TestUnreadHops(t *testing.T) {
	files, third := step("j", "GetFileNames"), step("c", "CsvInput")
	separate := func(j string) string {
		return ktr("a>j b>j c>j", step("a", "CsvInput"), step("b", "CsvInput"), third, j)
	}
	for name, c := range map[string]struct{ flow, want string }{
		"rows that just fit":            {ktr("src>j", generator("src", 100), files), ""},
		"one more":                      {ktr("src>j", generator("src", 101), files), "j certain 100"},
		"a hop that only orders":        {ktr("src>x x>j", source, step("x", "BlockingStep"), files), ""},
		"blocking that passes all rows": {ktr("src>x x>j", source, step("x", "BlockingStep", passAll), files), "j certain 100"},
		"a disabled hop":                {ktr("!src>j", source, files), ""},
		"half of the rows, which fit":   {ktr("src>j src>a", generator("src", 200, deal), files, a), ""},
		"half of one more":              {ktr("src>j src>a", generator("src", 201, deal), files, a), "j certain 100"},
		"dealt to three copies":         {ktr("src>j", step("src", "CsvInput", deal), step("j", "GetFileNames", set("copies", 3))), "j certain 300"},
		"copied to three copies":        {ktr("src>j", source, step("j", "GetFileNames", set("copies", 3))), "j certain 100"},
		"a filter's branch":             {ktr("src>f f>a f>b", source, route, a, step("b", "DataGrid")), "b data-dependent 100"},
		"rejects":                       {ktr("src>a a>j a>b", source, a, b, files, rejects("a", "j")), "j data-dependent 100"},
		"a fixed source, filtered":      {ktr("src>x x>j", generator("src", 101), step("x", "FilterRows"), files), "j data-dependent 100"},
		"a row cloned by a field":       {ktr("g>x x>j", generator("g", 1), step("x", "CloneRow", set("nrcloneinfield", "Y")), files), "j data-dependent 100"},
		"a script that adds rows":       {ktr("g>x x>j", generator("g", 1), step("x", "ScriptValueMod", set("code", "putRow(r)")), files), "j unknown 100"},

		"a generator takes one row":      {ktr("src>j", generator("src", 101), generator("j", 1)), ""},
		"and no second":                  {ktr("src>j", generator("src", 102), generator("j", 1)), "j certain 101"},
		"it emits its own rows":          {ktr("g>src "+diamond, generator("g", 1), generator("src", 101), total, lookup), "j certain 100"},
		"it waits for that row":          {ktr("src>j src>x x>total total>j", source, step("x", "BlockingStep"), generator("total", 1), lookup), "j certain 100"},
		"but not for the last":           {ktr("src>j src>x x>total total>j", source, step("x", "SampleRows", set("linesrange", "1..101")), generator("total", 1), lookup), ""},
		"a grid waits for nothing":       {ktr("src>j src>x x>total total>j", source, step("x", "BlockingStep"), step("total", "DataGrid"), lookup), ""},
		"an XML stream from a path":      {into("XMLInputStream", set("filename", "/data/a.xml")), "j certain 101"},
		"an XML stream named by a field": {into("XMLInputStream", set("filename", "file")), ""},
		"an XML stream in a field":       {into("XMLInputStream", set("filename", "/data/a.xml"), set("sourceFromInput", "Y")), ""},
		"a sample of negative size":      {into("ReservoirSampling", set("reservoir_sampling/sample_size", -1)), "j certain 101"},

		"a third hop into Append":     {separate(appendAB), "j certain 100"},
		"into a merge join":           {separate(mergeJoin("j", "a", "b", "k")), "j certain 100"},
		"into Merge rows":             {separate(mergeRows), "j certain 100"},
		"into a file input":           {separate(step("j", "TextFileInput", set("accept_filenames", "Y"), set("accept_stepname", "a"))), "j certain 100"},
		"into a lookup":               {separate(step("j", "StreamLookup", set("from", "a"))), ""},
		"a stale name fails the step": {separate(mergeJoin("j", "a", "gone", "k")), ""},
	} {
		assert.Equal(t, c.want, inBoth(t, c.flow), name)
	}
}

func TestOnlyKettlesTableInputNeedsItsInputNamed(t *testing.T) {
	assert.Equal(t, "j certain 100", verdict(check(t, into("TableInput"))))
	assert.Empty(t, verdict(check(t, into("TableInput", set("lookup", "src")))))
	assert.Empty(t, verdict(check(t, hpl(into("TableInput")))))
}

func TestAnUnreadHopIsExplainedAndNotGivenABlockingStep(t *testing.T) {
	flow := sized(10_000, "Rows>Files", generator("Rows", 20_000), step("Files", "GetFileNames"))
	report := check(t, flow)
	require.Len(t, report.CertainStalls(), 1)
	assert.Equal(t, `"Rows" stalls when it sends more than 10,000 rows to "Files", and it sends 20,000.
The waits:
  "Rows" cannot write to "Files", which never reads from it: the hop is full (10,000 rows)
To fix it, do one of these:
  - Set the option that makes "Files" use its input rows (filefield in the file).
  - Remove the hop "Rows" → "Files". To run "Files" after "Rows", move it to a second transformation.`, report.Findings[0].Explanation)
	drawn(t, report)
	result, err := dataflow.Fix(t.Context(), []string{tree(t, "flow.ktr", flow)}, dataflow.Options{})
	require.NoError(t, err)
	assert.Empty(t, result.Copies)
	assert.Len(t, result.Remaining, 1)
}

func TestRowsFromAMappingCanFillAnUnreadHop(t *testing.T) {
	child := ktr("in>out", step("in", "MappingInput"), step("out", "MappingOutput"))
	path := tree(t, "flow.ktr", ktr("src>m m>j", source, step("m", "Mapping", set("filename", "child.ktr")), step("j", "DataGrid")), "child.ktr", child)
	assert.Equal(t, "j certain 100", verdict(checkFile(t, path, dataflow.Options{})))
}
