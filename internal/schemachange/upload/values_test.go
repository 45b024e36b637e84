package upload_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/schemachange/upload"
)

// Each value is as it is written and then, after =>, as ClickHouse prints it if that differs.
var storedValues = map[string][]string{
	"UInt8":                                {"0", "255", "+7=>7", "007=>7", "3.0=>3", "1e2=>100", "-0=>0", "TRUE=>1", " 5 =>5"},
	"Int8":                                 {"-128", "127"},
	"Int64":                                {"-9223372036854775808", "9223372036854775807"},
	"UInt64":                               {"18446744073709551615"},
	"Int128":                               {"-1", "-170141183460469231731687303715884105728"},
	"UInt256":                              {"115792089237316195423570985008687907853269984665640564039457584007913129639935"},
	"Decimal(5, 2)":                        {"999.99", "-999.99", ".5=>0.5", "1.2300=>1.23", "12e-2=>0.12"},
	"Decimal(76, 38)":                      {"-0.00000000000000000000000000000000000001", "99999999999999999999999999999999999999.5"},
	"Float32":                              {"0.1", "16777216", "100000000000000000000", "-inf", "NaN=>nan", "-nan=>nan", "0e5=>0"},
	"Float64":                              {"5e-324", "1.7976931348623157e308", "0.30000000000000004"},
	"BFloat16":                             {"1.5", "256"},
	"Bool":                                 {"true", "FALSE=>false", "Yes=>true", "0=>false"},
	"Date":                                 {"1970-01-01", "2149-06-06", "2024/2/29=>2024-02-29", "20240201=>2024-02-01", "2024-02-01T00:00:00.000=>2024-02-01", "1-Feb-2024=>2024-02-01", "February 1, 2024=>2024-02-01"},
	"Date32":                               {"1900-01-01", "1965-05-17", "2299-12-31"},
	"DateTime('UTC')":                      {"1970-01-01 00:00:00", "2106-02-07 06:28:15", "1706781600=>2024-02-01 10:00:00", "2024-02-01=>2024-02-01 00:00:00", "20240201T100000Z=>2024-02-01 10:00:00", "20240201100000=>2024-02-01 10:00:00", "Thu, 01 Feb 2024 10:00:00 GMT=>2024-02-01 10:00:00", "2024-02-01 12:05 AM=>2024-02-01 00:05:00", "2024-02-01 1:00:00 pm=>2024-02-01 13:00:00"},
	"DateTime('Europe/Berlin')":            {"2024-03-31 01:59:59", "2024-03-31 03:00:00", "2024-10-27 02:30:00", "2024-07-01T10:00:00=>2024-07-01 10:00:00", "2024-07-01T10:00:00.000Z=>2024-07-01 12:00:00", "2024-07-01 10:00:00-05:30=>2024-07-01 17:30:00", "2024-07-01 10:00:00+01=>2024-07-01 11:00:00", "2024-07-01 10:00:00 +0200=>2024-07-01 10:00:00"},
	"DateTime64(3, 'Asia/Tokyo')":          {"1965-05-17 10:00:00.250", "2024-02-01 10:00:00.5=>2024-02-01 10:00:00.500", "1706781600123=>2024-02-01 19:00:00.123", "1706781600.12=>2024-02-01 19:00:00.120"},
	"DateTime64(9, 'UTC')":                 {"2262-04-11 23:47:16.854775807", "1900-01-01 00:00:00.000000001"},
	"Time":                                 {"999:59:59", "-01:02:03", "1:02:03=>01:02:03"},
	"Time64(3)":                            {"-00:00:00.500", "10:00:00.123"},
	"String":                               {" a ", "", "NULL", `\N`, "a\r\nb", `"`},
	"FixedString(3)":                       {"abc", "é=>é"},
	`Enum8('a\'' = -1, '1' = 2)`:           {"a'", "1", "-1=>a'"},
	"UUID":                                 {"0f8fad5b-d9cb-469f-a165-70867728950e", "{0F8FAD5B-D9CB-469F-A165-70867728950E}=>0f8fad5b-d9cb-469f-a165-70867728950e"},
	"IPv4":                                 {"10.0.0.255"},
	"IPv6":                                 {"2001:db8::1", "10.0.0.1=>::ffff:10.0.0.1"},
	"Array(Nullable(UInt8))":               {"[]", "[1,NULL]", "[ 1, null, None ]=>[1,NULL,NULL]"},
	"Array(Array(String))":                 {`[['a\'','],\\'],[]]`, `[["\u00e9"],['it''s']]=>[['é'],['it\'s']]`},
	"Map(String, Date)":                    {"{'a':'2024-02-01'}", `{"a": "2024-02-01"}=>{'a':'2024-02-01'}`},
	"Tuple(`a b` Int8, c String)":          {"(1,'x')", `[1,"x"]=>(1,'x')`, `{"c":"x"}=>(0,'x')`},
	"Polygon":                              {"[[(0,0),(1.5,2)]]"},
	"Variant(String, UInt8)":               {"300"},
	"JSON":                                 {`{"a":"x"}`},
	"Dynamic":                              {"text", "42"},
	"LowCardinality(Nullable(String))":     {"x"},
	"SimpleAggregateFunction(sum, UInt64)": {"5"},
}

func quote(text string) string { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }

func TestValuesAreStoredAsWritten(t *testing.T) {
	h := hold(t)
	// One table takes them all: a column for each type, and a row for each value.
	var types, definitions, names []string
	for name := range storedValues {
		column := fmt.Sprint("c", len(types))
		types, names, definitions = append(types, name), append(names, column), append(definitions, column+" "+name)
	}
	h.exec("CREATE TABLE t (n UInt16, " + strings.Join(definitions, ", ") + ") ENGINE = MergeTree ORDER BY n")
	file, rows := "n,"+strings.Join(names, ",")+"\n", 0
	for i, name := range types {
		for _, v := range storedValues[name] {
			written, _, _ := strings.Cut(v, "=>")
			file += fmt.Sprint(rows, strings.Repeat(",", i+1), quote(written), strings.Repeat(",", len(types)-1-i), "\n")
			rows++
		}
	}
	require.Equal(t, rows, h.store("t", csv, file))
	first := 0
	for i, name := range types {
		var want []string
		for _, v := range storedValues[name] {
			if _, printed, differs := strings.Cut(v, "=>"); differs {
				v = printed
			}
			want = append(want, v)
		}
		assert.Equal(t, want, h.column(fmt.Sprintf("SELECT toString(%s) FROM t ORDER BY n LIMIT %d, %d", names[i], first, len(want))), name)
		first += len(want)
	}
}

func TestWhatClickHouseExportsComesBackTheSame(t *testing.T) {
	h := hold(t)
	const structure = "a Int8, b UInt64, c Int256, d Decimal(18, 4), e Decimal(60, 9), f Float32, g Float64, h Date, i Date32, j DateTime('UTC'), " +
		"k DateTime64(6, 'UTC'), l UUID, m IPv4, n IPv6, o Enum16('x' = -300, 'y' = 2), p Nullable(Int32), q Array(Array(Nullable(Int16))), " +
		"r Map(UInt8, Array(Date)), s Tuple(u Int8, v Tuple(Date, Bool)), t Bool"
	h.exec(
		"CREATE TABLE source ENGINE = MergeTree ORDER BY tuple() AS SELECT * REPLACE (d % 1000 AS d, e % 1000 AS e, if(isNaN(f), 0, f)::Float32 AS f, if(isNaN(g), 0, g) AS g), "+
			`arrayStringConcat(arrayMap(x -> ['\t', '\n', '\\', '\'', ',', 'é', ' ', 'n', '\0', '\r'][abs(x) % 10 + 1], q2)) AS text, [text] AS texts `+
			"FROM generateRandom('"+strings.ReplaceAll(structure, "'", `\'`)+", q2 Array(Int16)', 7, 5, 5) LIMIT 2000",
		"CREATE TABLE t AS source")
	for format, o := range map[string]upload.Options{"CSVWithNames": csv, "TSVWithNames": tsv, "JSONEachRow": jsonl} {
		resp, err := http.Post(h.ClickHouseURL[:strings.LastIndex(h.ClickHouseURL, "/")]+"/?output_format_json_quote_denormals=1&output_format_csv_header_serialize_tuple_into_separate_columns=0",
			"", strings.NewReader("SELECT * FROM "+h.Database+".source FORMAT "+format))
		require.NoError(t, err)
		exported, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		h.exec("TRUNCATE t")
		assert.Equal(t, 2000, h.store("t", o, string(exported)), format)
		assert.Empty(t, h.column("SELECT formatRow('TSV', *) FROM source EXCEPT SELECT formatRow('TSV', *) FROM t"), format)
	}
}

func TestEmptyValuesGetTheirDefaults(t *testing.T) {
	h := hold(t)
	h.exec(`CREATE TABLE t (n UInt8, plain UInt8, five UInt8 DEFAULT 5, maybe Nullable(UInt8) DEFAULT n * 2, s Nullable(String), e Enum8('a' = 3), list Array(UInt8),
		seed String EPHEMERAL 'abc', size UInt8 DEFAULT length(seed), twice UInt8 MATERIALIZED 2 * size, thrice UInt8 ALIAS 3 * size, d Dynamic DEFAULT 9) ENGINE = MergeTree ORDER BY n`)
	h.store("t", csv, "n,plain,five,maybe,s,e,list,seed\n1,,,,,,,\n2,\"\",\\N,\\N,\"\",\"\",\\N,x\n3,0,0,NULL,NULL,a,[1],\"\"\n")
	h.store("t", tsv, "n\tfive\ts\n4\t\t\n5\t1\t\\N\n")
	h.store("t", jsonl, `{"n":6}`+"\n"+`{"n":7,"five":null,"maybe":null,"s":"","list":null,"d":"42"}`)
	assert.Equal(t, []string{
		"(1,0,5,2,NULL,'a',[],3,6,9)", "(2,0,5,NULL,'','a',[],1,2,9)", "(3,0,0,NULL,'NULL','a',[1],0,0,9)",
		"(4,0,5,8,'','a',[],3,6,9)", "(5,0,1,10,NULL,'a',[],3,6,9)",
		"(6,0,5,12,NULL,'a',[],3,6,9)", "(7,0,5,NULL,'','a',[],3,6,'42')",
	}, h.column("SELECT toString((n, plain, five, maybe, s, e, list, size, twice, d)) FROM t ORDER BY n"))
}

func TestTimesAgreeWithClickHouse(t *testing.T) {
	h := hold(t)
	h.exec("CREATE TABLE t (text String, local DateTime, berlin DateTime('Europe/Berlin'), island DateTime('Australia/Lord_Howe')) ENGINE = Memory")
	h.store("t", csv, "text,local,berlin,island\n"+
		strings.Repeat("2024-10-27 02:30:00,", 4)+"\n"+strings.Repeat("2024-04-07 01:45:00,", 4)+"\n")
	assert.EqualValues(t, 2, h.Count(t, "SELECT countIf((local, berlin, island) = (toDateTime(text), toDateTime(text, 'Europe/Berlin'), toDateTime(text, 'Australia/Lord_Howe'))) FROM t"))
}

func TestTheRangeOfADateIsTheServers(t *testing.T) {
	h := hold(t)
	h.exec("CREATE TABLE t (d Date32, t DateTime64(0, 'UTC')) ENGINE = Memory")
	assert.Contains(t, h.refusal("t", csv, "d\n2024-01-01\n1899-12-31\n"), "line 3, column d: `1899-12-31` is outside the range of Date32, 1900-01-01 to 2299-12-31")
	h.store("t", csv, "t\n9999-12-31 23:59:59\n0001-01-01\n")
	assert.Equal(t, []string{"9999-12-31 23:59:59", "0001-01-01 00:00:00"}, h.column("SELECT toString(t) FROM t"))
	assert.Contains(t, h.refusal("missing", csv, "d\n"), "does not exist")
}

func TestClickHouseReadsTheTypesThatAreUnknownHere(t *testing.T) {
	h := hold(t)
	h.exec("CREATE TABLE t (`odd\\` name` UInt8, total AggregateFunction(sum, UInt8), mixed Array(Dynamic), shape Geometry) ENGINE = MergeTree ORDER BY tuple()")
	h.store("t", jsonl, `{"odd`+"`"+` name":1,"mixed":[1,"2"]}`)
	h.store("t", tsv, "odd` name\ttotal\tmixed\tshape\n2\t\\x05"+strings.Repeat(`\0`, 7)+"\t['a\\'']\t(1,2)\n3\t\t\t\n")
	assert.Equal(t, []string{"(1,0,[1,'2'],NULL)", `(2,5,['a\''],(1,2))`, "(3,0,[],NULL)"},
		h.column("SELECT toString((`odd\\` name`, finalizeAggregation(total), mixed, shape)) AS row FROM t ORDER BY row"))
	assert.Contains(t, h.refusal("t", csv, "shape\nround"), "Geometry")
}
