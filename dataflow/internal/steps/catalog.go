package steps

import "strings"

// splitSpread is the most rows that splitting one field is taken to give.
const splitSpread = 100

var (
	groupFields = "group/field/name"
	filter      = Behaviour{Drops: true, Keeps: true, Targets: []string{"send_true_to", "send_false_to"}}
)

// source is a step that emits any number of rows of its own.
func source(switches ...string) Behaviour {
	return Behaviour{Alone: Unbounded, Fresh: true, Switches: switches, tune: rowLimit}
}

// catalog holds every known type, by its name in lower case.
var catalog = index(map[string]Behaviour{
	// Steps that read their inputs in an order.
	"StreamLookup": {Reads: Lookup, Inputs: []string{"from"}, Keeps: true},
	"FuzzyMatch":   {Reads: Lookup, Inputs: []string{"from"}},
	"Validator":    {Reads: Lookup, Keeps: true, tune: validator},
	"UserDefinedJavaClass": {Reads: Lookup, Inputs: []string{"info_steps/info_step/step_name"},
		Targets: []string{"target_steps/target_step/step_name"}, Alone: Unbounded, UserCode: true, tune: javaClass},
	"Append":            {Reads: Sequence, Inputs: []string{"head_name", "tail_name"}, OnlyNamed: true, Keeps: true},
	"PrioritizeStreams": {Reads: Sequence, Inputs: []string{"steps/step/name"}, OnlyNamed: true, Keeps: true},
	"JoinRows":          {Reads: Product, Inputs: []string{"main"}, tune: joinRows},
	"XMLJoin": {Reads: Template, OnlyNamed: true, Holds: true, Limit: 1,
		Inputs: []string{"targetXMLstep", "targetXmlStep", "targetXmlTransform", "sourceXMLstep", "sourceXmlStep", "sourceXmlTransform"}},
	"MergeJoin":               {Reads: Join, Inputs: []string{"step1", "step2"}, OnlyNamed: true, Keys: []string{"keys_1/key", "keys_2/key"}, tune: join},
	"MultiwayMergeJoin":       {Reads: Join, OnlyNamed: true, tune: multiwayJoin},
	"MergeRows MergeRowsPlus": {Reads: Compare, Inputs: []string{"reference", "compare"}, OnlyNamed: true, Keys: []string{"keys/key"}},
	"SortedMerge":             {Reads: Interleave, Keys: []string{"fields/field/name"}, Keeps: true},
	"SortedSchemaMerge":       {Reads: Interleave, Keys: []string{"sort_keys/sort_key/name"}, OtherInputs: []string{"inputs/input/name"}, Keeps: true},

	// Steps that wait for others.
	"BlockUntilStepsFinish BlockUntilTransformsFinish": {Waits: "steps/step", Keeps: true},
	"StepsMetrics TransformsMetrics":                   {Reads: Nothing, Waits: "steps/step", tune: metrics},

	// Steps that keep rows back.
	"BlockingStep BlockingTransform":           {Holds: true, Keeps: true, tune: blocking},
	"SortRows":                                 {Holds: true, Keeps: true, tune: sortRows},
	"MemoryGroupBy":                            {Holds: true, Group: groupFields, tune: groupBy},
	"GroupBy Denormaliser":                     {Grouped: true, Group: groupFields, tune: groupBy},
	"ReservoirSampling":                        {Holds: true, Keeps: true, tune: reservoir},
	"UnivariateStats":                          {Holds: true, Limit: 1},
	"StepMetastructure TransformMetaStructure": {Holds: true, Fresh: true, Alone: 1, Limit: 1000},
	"RuleAccumulator MetaInject":               {Holds: true, Fresh: true, Alone: Unbounded},
	"DetectLastRow AnalyticQuery":              {Lag: 1, Keeps: true},
	"DetectEmptyStream":                        {Holds: true, Limit: 1, Alone: 1},

	// Steps that route, drop or multiply rows.
	"FilterRows JavaFilter": filter,
	"SwitchCase": {Drops: true, Keeps: true,
		Targets: []string{"cases/case/target_step", "default_target_step"}},
	"Unique UniqueRowsByHashSet":         {Drops: true, Keeps: true, Distinct: true, Group: "fields/field/name"},
	"SampleRows":                         {Keeps: true, tune: sampleRows},
	"CloneRow":                           {Keeps: true, tune: cloneRow},
	"Normaliser":                         {tune: normaliser},
	"Flattener Flatterner":               {tune: flattener},
	"SplitFieldToRows3 SplitFieldToRows": {Spread: splitSpread},
	"DBJoin DynamicSQLRow":               {Spread: Unbounded, tune: databaseJoin},
	"DBLookup":                           {tune: databaseLookup},
	"Abort":                              {Keeps: true},
	"ScriptValueMod ScriptValue Script SuperScript": {tune: script},

	// Steps and job entries that run other files.
	"Mapping SimpleMapping MultiMapping": {Calls: Inline, Alone: Unbounded,
		OtherInputs: []string{"mappings/input/mapping/input_step"}, OtherTargets: []string{"mappings/output/mapping/output_step"}},
	"MappingInput Injector": {Alone: Unbounded},
	"TransExecutor PipelineExecutor JobExecutor WorkflowExecutor": {Calls: Separate, Copies: true, tune: executor,
		OtherTargets: []string{"execution_result_target_step", "result_rows_target_step", "result_files_target_step", "executors_output_step"}},
	"SingleThreader":                     {Calls: Separate, Drops: true, Spread: Unbounded},
	"TRANS JOB PIPELINE WORKFLOW Repeat": {Calls: Separate},

	// Sources that read their input, if they have one.
	"TableInput": {Alone: Unbounded, Fresh: true, tune: tableInput},
	"SystemInfo GetVariable RandomValue GetSlaveSequence Rest HTTP HTTPPOST DBProc": {Alone: 1},
	"CsvInput ParallelGzipCsvInput": {Alone: Unbounded, Fresh: true, Holds: true, tune: rowLimit},
	"AvroInput AvroInputNew ParquetFileInput S3CSVINPUT SapInput SASInput WebServiceLookup": source(),

	// Sources that read it only with an option.
	"ExecSQL": {Alone: 1, Switches: []string{"execute_each_row"}},
	"SSH":     {Alone: 1, Switches: []string{"dynamicCommandField"}},
	"TextFileInput TextFileInput2 OldTextFileInput HadoopFileInputPlugin ExcelInput XBaseInput": {
		Alone: Unbounded, Fresh: true, Holds: true, OnlyNamed: true, Switches: []string{"accept_filenames"}, tune: rowLimit},
	"AccessInput GetFileNames GetFilesRowsCount LDIFInput PropertyInput": source("filefield"),
	"getXMLData JsonInput JsonNormalizeInput LoadFileInput YamlInput":    source("IsInFields"),
	"CassandraInput MongoDbInput":                                        source("execute_for_each_row"),
	"CubeInput":                                                          source("filename_in_field"),
	"GetSubFolders":                                                      source("foldername_dynamic"),
	"GetTableNames":                                                      source("dynamicSchema"),
	"LDAPInput":                                                          source("dynamicsearch", "dynamicfilter"),
	"MailInput":                                                          source("usedynamicfolder"),
	"RssInput":                                                           source("url_in_field"),
	"Tika":                                                               source("file-in-field"),
	"VCardInput":                                                         source("accept_filenames"),
	"XMLInputStream":                                                     {Alone: Unbounded, Fresh: true, tune: xmlStream},

	// Sources that never do.
	"RowGenerator": {Reads: First, Constant: "fields/field/name", tune: generator},
	"DataGrid":     {Reads: Nothing, tune: dataGrid},
	`AwsSqSreader AzureListener BeamBQInput BeamHiveCatalogInput BeamInput BeamKafkaConsume BeamKinesisConsume
	BeamSubscribe CouchDbInput DataSetInput DataStreamInput FilesFromResult FixedInput GetRepositoryNames
	GoogleAnalytics GoogleSheetsInput HBaseInput Jms2Consumer JmsConsumer KafkaConsumer KafkaConsumerInput
	MetadataInput MondrianInput MQTTConsumer ODataInput OlapInput OpenERPObjectInput OrcInput PaloCellInput
	PaloDimInput ParquetInput PipelineLogging PluginCatalog RandomCCNumberGenerator RecordsFromStream
	RowsFromResult SalesforceInput ShapeFileReader SocketReader SparkFileInput SparkLakeTableInput SplunkInput
	TypeExitGoogleAnalyticsInputStep WorkflowLogging XMLInput XMLInputSax`: {Reads: Nothing, Alone: Unbounded, tune: rowLimit},

	// Steps that pass each row on.
	"Sequence":     {Counter: "valuename"},
	"Constant":     {Constant: "fields/field/name"},
	"SelectValues": {Keeps: true},
	`Dummy Delay WriteToLog MappingOutput SetVariable RowsToResult FilesToResult TableOutput Update Delete
	InsertUpdate SynchronizeAfterMerge TextFileOutput TextFileOutputLegacy ExcelOutput TypeExitExcelWriterStep
	TypeExitExcelWriterTransform XMLOutput CubeOutput PropertyOutput SQLFileOutput AccessOutput MongoDbOutput
	ParquetFileOutput ParquetOutput AvroOutput KafkaProducerOutput HadoopFileOutputPlugin Mail
	PGBulkLoader MySQLBulkLoader OraBulkLoader MonetDBBulkLoader GPBulkLoader GPLoad VerticaBulkLoader
	InfobrightOutput VectorWiseBulkLoader SnowflakeBulkLoader RedshiftBulkLoader CrateDBBulkLoader`: {Keeps: true},
	`AddXML Calculator ChangeFileEncoding CheckSum Coalesce ColumnExists CombinationLookup ConcatFields
	CreditCardValidator DimensionLookup ExecProcess ExecSQLRow Fake FieldSplitter FieldsChangeSequence FileExists
	FileLocked Formula IfNull Janino MailValidator NullIf NumberRange PGPDecryptStream PGPEncryptStream
	ProcessFiles RegexEval ReplaceString RuleExecutor SetValueConstant SetValueField StandardizePhoneNumber
	StringCut StringOperations SymmetricCryptoTrans TableExists TokenReplacement TypeExitEdi2XmlStep ValueMapper
	WebServiceAvailable XSDValidator XSLT ZipFile`: {},
})

// index spreads entries that list several types.
func index(entries map[string]Behaviour) map[string]Behaviour {
	byType := map[string]Behaviour{}
	for names, behaviour := range entries {
		for name := range strings.FieldsSeq(strings.ToLower(names)) {
			byType[name] = behaviour
		}
	}
	return byType
}
