package upload

import (
	"bytes"
	"context"
	stdcsv "encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

// convert returns a file's rows as they would be sent to a table whose columns are like "id UInt8".
func convert(o Options, file io.Reader, limit int64, columns ...string) (*encoder, []byte, error) {
	t := new(table)
	for _, definition := range columns {
		name, kind := cutName(definition)
		kind, expression, _ := strings.Cut(kind, " MATERIALIZED ")
		c := &column{Name: name, Type: kind, Default: expression}
		if t.columns = append(t.columns, c); expression != "" {
			c.DefaultKind = "MATERIALIZED"
		}
	}
	t.prepare(&syntax{o, server{Zone: "UTC", Date32: years{1900, 2299}, DateTime64: years{1900, 2299}}}, true)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	e, out := &encoder{options: o, table: t, file: file, limit: limit}, new(bytes.Buffer)
	_, err := e.open(ctx)
	if err == nil {
		err = e.writeTo(out, false)
	}
	return e, out.Bytes(), err
}

// read converts a file twice, whole and byte by byte, which must not differ.
func read(t require.TestingT, o Options, file string, columns ...string) ([]byte, error) {
	_, whole, err := convert(o, strings.NewReader(file), MaxBytes, columns...)
	_, trickled, trickledErr := convert(o, iotest.OneByteReader(strings.NewReader(file)), MaxBytes, columns...)
	require.Equal(t, whole, trickled, "%q", file)
	require.Equal(t, err == nil, trickledErr == nil, "%q: %v, %v", file, err, trickledErr)
	if err != nil {
		line, _, _ := strings.Cut(err.Error(), ":")
		require.ErrorContains(t, trickledErr, line, "%q", file)
	}
	return whole, err
}

var (
	csv   = Options{Format: CSV}
	tsv   = Options{Format: TSV}
	jsonl = Options{Format: JSONLines}
)

func TestAValueThatWouldChangeIsRefusedWhereverItStands(t *testing.T) {
	const outside, fraction = "outside the range", "finer fraction"
	for kind, values := range map[string]map[string]string{
		"UInt8":         {"256": "outside the range of UInt8, 0 to 255", "-1": outside, "1.5": "whole number", "0x10": "not a number", "1e400": outside, "1.000": "--decimal-separator", "1 000": "--decimal-separator", "-": "not a number"},
		"Int8":          {"128": outside, "-129": outside},
		"UInt16":        {"65536": outside},
		"Int32":         {"3000000000": outside, "12abc": "not a number"},
		"Int64":         {"9223372036854775808": outside, "-9223372036854775809": outside},
		"UInt64":        {"18446744073709551616": outside, "-1": outside},
		"UInt128":       {"340282366920938463463374607431768211456": outside},
		"Int256":        {"6" + strings.Repeat("0", 76): outside},
		"Decimal(5, 2)": {"1.999": "decimal places", "1000": "-999.99 to 999.99", "1e-3": "decimal places", "1,5": "--decimal-separator", "nan": "not a number"},
		"Float32":       {"3.5e38": "too large", "1e-50": "too small", "16777217": "would become 16777216", "0x1p2": "not a number", "1_0": "not a number"},
		"Float64":       {"1e309": "too large", "-1e-400": "too small", "9007199254740993": "would become"},
		"BFloat16":      {"257": "would become 256"},
		"Bool":          {"2": "true or false", "maybe": "true or false"},
		"Date": {
			"1965-05-17": outside, "2149-06-07": outside, "2023-02-30": "calendar", "2024-13-01": "calendar", "0000-00-00": "calendar", "2024-02-01 10:00:00": "time of day",
			"03/04/2024": "--date-order", "25.03.2024": "--date-order", "03/04/24": "four digits", "45323": "not a date", "1 Foo 2024": "not a date",
		},
		"Date32": {"1899-12-31": outside, "2300-01-01": outside},
		"DateTime": {
			"1965-05-17 10:00:00": outside, "2106-02-07 06:28:16": outside, "1970-01-01 00:00:00+01:00": outside, "4294967296": outside, "20240201": "Unix time", "45323": "not a date",
			"2024-02-01 10:00:00.5": fraction, "1706781600123": fraction, "03/25/2024 10:00:00": "--date-order", "2024-02-01 24:00:00": "time of day",
			"2024-02-01 23:59:60": "time of day", "2024-02-01 10:61:00": "time of day", "2024-02-01 10:00:00 CST": "time of day", "2024-02-01 13:00 PM": "time of day",
		},
		"DateTime('Europe/Berlin')": {"2024-03-31 02:30:00": "does not exist in Europe/Berlin"},
		"DateTime('Pacific/Apia')":  {"2011-12-30 12:00:00": "does not exist"},
		"DateTime64(3)":             {"2024-02-01 10:00:00.1234": fraction, "1899-12-31 23:59:59": outside, "2300-01-01": outside},
		"DateTime64(9)":             {"2262-04-11 23:47:16.854775808": outside, "2024-02-01 10:00:00.0000000001": fraction},
		"Time":                      {"1000:00:00": outside, "10:30": "10:30:00", "10:00:00.5": fraction, "10:60:00": "not a time"},
		"Time64(1)":                 {"10:00:00.55": fraction},
		"Enum8('a' = 1)":            {"b": "Enum", "257": "Enum", "A": "Enum"},
		"FixedString(2)":            {"éa": "3 bytes"},
		"UUID":                      {"0f8fad5b-d9cb-469f-a165-70867728950g": "UUID", "x0f8fad5b-d9cb-469f-a165-70867728950ex": "UUID"},
		"IPv4":                      {"10.0.0.256": "IPv4", "10.0.0": "IPv4", "010.0.0.1": "IPv4", "::1": "IPv4"},
		"IPv6":                      {"1::2::3": "IPv6", "fe80::1%eth0": "IPv6"},
	} {
		for text, reason := range values {
			for around, cell := range map[string]string{
				"%s": "%s", "LowCardinality(Nullable(%s))": "%s", "Array(Nullable(%s))": "[NULL,'%s']", "Map(%s, UInt8)": "{'%s':1}", "Map(String, Array(%s))": "{'k':['%s']}", "Tuple(a UInt8, b %s)": "(1,'%s')",
			} {
				column, cell := "v "+fmt.Sprintf(around, kind), fmt.Sprintf(cell, text)
				for o, file := range map[Options]string{csv: "v\n\n\"" + cell + "\"\n", tsv: "v\r\n\r\n" + cell, jsonl: "\n\n{\"v\":\"" + cell + "\"}"} {
					_, _, err := convert(o, strings.NewReader(file), MaxBytes, column)
					if assert.ErrorContains(t, err, "line 3, column v: `"+text+"` ", "%s: %q", column, file) {
						assert.ErrorContains(t, err, reason, column)
					}
				}
			}
		}
	}
}

func TestMalformedContainersAndNullsAreRefused(t *testing.T) {
	for kind, values := range map[string]map[string]string{
		"UInt8":                     {"null": "not Nullable", "300": "outside the range", "[1]": "not a number"},
		"String":                    {"null": "not Nullable", `"\ud800"`: "JSON string"},
		"Array(UInt8)":              {"[null]": "not Nullable", "[1 2]": "is expected", "[1,]": "is expected", "1": "not an array", `"[1]x"`: "follows", `"[1"`: "never closed"},
		"Tuple(a UInt8, b UInt8)":   {"[1]": "1 elements", "[1,2,3]": "3 elements", `{"c":1}`: "unknown", `{"a":1,"a":2}`: "repeated", "null": "not Nullable"},
		"Variant(Date, UInt8)":      {"300": "Variant"},
		"JSON":                      {"[1]": "JSON object", `{"a":1,"a":2}`: "JSON object"},
		"Array(FixedString(99999))": {"[" + strings.Repeat(`"",`, 700) + `""]`: "over the limit"},
	} {
		for text, reason := range values {
			_, _, err := convert(jsonl, strings.NewReader(`{"v":`+text+"}"), MaxBytes, "v "+kind)
			assert.ErrorContains(t, err, reason, "%s: %.50s", kind, text)
		}
	}
}

var orders = []string{"id UInt16", "name String", "at DateTime", "price Decimal(9, 2)", "ok Bool", "total UInt8 MATERIALIZED 1"}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const (
		header = "id,name,at,price,ok"
		first  = "1,Zoë,2024-02-01 10:00:00,1234.5,true"
		second = `2,"say ""hi""",2024-03-25 00:00:00,0.1,false`
		clean  = header + "\n" + first + "\n" + second + "\n"
		object = `{"id":1,"name":"Zo\u00eb","at":"2024-02-01T10:00:00Z","price":1234.5,"ok":true}`
		other  = `{"ok":false,"ID":"2","name":"say \"hi\"","at":"2024-03-25","price":1e-1}`
	)
	want, err := read(t, csv, clean, orders...)
	require.NoError(t, err)
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(with(",", "\t", "\n", "\r\n"))
	require.NoError(t, err)
	allQuoted := `"id","name","at","price","ok"` + "\n" + `"1","Zoë","2024-02-01 10:00:00","1234.5","true"` + "\n" + `"","","","",""` + "\n" + `"2","say ""hi""","2024-03-25","0.1","false"`
	files := map[string]Options{
		"\ufeff" + with("\n", "\r\n"): csv, with("\n", "\r"): csv, strings.TrimSpace(clean): csv, utf16: tsv, allQuoted: csv, strings.ReplaceAll(allQuoted, ",", "\t"): tsv,
		with(",", ";"): csv, with(",", "|"): csv, with(",", "\t"): tsv, with(",", "\t") + "\n": csv, "sep=;\n" + with(",", ";"): csv, with(",", " , "): csv,
		with("\n", ",\n"): csv, with("ok\n", "ok,,\n"): csv, with("e\n", "e,\n"): csv, with("\n", "\n\n,,,,\n  \n"): csv, with(",", "\t", "\n", "\n\t\t\n"): tsv,
		with(header, " ID ,\u00a0Name,AT,price\t,Ok"): csv, "\n,,\n" + clean: csv, "Orders by id, name\nIt's \"final,,,,\n\n" + clean: csv,
		with("01 10:00:00", "01T11:00:00+01:00", "25 00:00:00", "25T00:00:00.000Z"): csv,
		with(",", "\t", `"say ""hi"""`, `say "hi"`):                                 tsv,
		with(",", "#"):              {Format: CSV, Delimiter: "#"},
		"a,b,c,d,e\n\xff\n" + clean: {Format: CSV, SkipLines: 2},
		with("\n1,", "\nx,,1,", "\n2,", "\ny,z,2,", "id,", "total,,id,"):             {Format: CSV, SkipUnknownColumns: true},
		with("2024-02-01", "01.02.2024", "2024-03-25", "25/3/2024"):                  {Format: CSV, DateOrder: "dmy"},
		with("2024-02-01 10:00:00", "2/1/2024 10:00 AM", "2024-03-25", "03-25-2024"): {Format: CSV, DateOrder: "mdy"},
		with(",", ";", "1234.5", "1.234,50", "0.1", "0,1"):                           {Format: CSV, DecimalSeparator: ","},
		with("1234.5", `"1,234.50"`):                                                 {Format: CSV, DecimalSeparator: "."},
	}
	maps.Copy(files, map[string]Options{
		object + "\n" + other: jsonl, "\ufeff\r\n" + object + "\r\n{}\r\n" + other + "\r\n": {Format: JSONLines, DecimalSeparator: ","},
		"[\n" + strings.ReplaceAll(object, ",", " ,\n  ") + ",\n" + other + "\n]\n": jsonl,
		`{"x":{"y":["}"]},` + object[1:] + other:                                    {Format: JSONLines, SkipUnknownColumns: true},
	})
	for file, o := range files {
		got, err := read(t, o, file, orders...)
		if assert.NoError(t, err, "%q", file) {
			assert.Equal(t, want, got, "%q", file)
		}
	}
	e, _, err := convert(csv, strings.NewReader("Orders\n\n"+clean), MaxBytes, orders...)
	require.NoError(t, err)
	assert.Equal(t, []string{"the text above the column names on line 3 was taken for a title"}, e.notes)
}

func TestDoubtfulFilesAreRefusedWithTheCause(t *testing.T) {
	for o, files := range map[Options]map[string]string{
		csv: {
			"": "the file is empty", " \n,,\n": "the file is empty",
			"id,nmae\n1,x":                 "line 1: the table has no column `nmae`; did you mean name? Rename it or, to leave it out, give --skip-unknown-columns",
			"id,total\n1,1":                "total is MATERIALIZED",
			"id,name,ID\n1,x,2":            "line 1: the column id is named twice",
			"1,x\n2,y":                     "line 1: `1,x` names no column of the table",
			"id:name\n1:x":                 "--delimiter",
			"1,x\nid,name\n2,y":            "line 1: this may be a title or a row, as the column names are on line 2; to ignore what is above them, give --skip-lines 1",
			"id,name\n1,x\n2":              "line 3: the row ends after 1 of the header's 2 values",
			"id,name\n1,Smith, Jo":         "line 2: the row has 3 values and the header 2",
			"name,id\nx,1\nSmith,2,":       "line 3: the row has 3 values",
			"name,id\nSmith,2,\nx,1":       "line 3: the row has 2 values, and the first row has 3",
			",id\n0,1":                     "line 2: `0` is in position 1, where the header has no name",
			"id,name\n1,\"a\nb\"\n2,\"c\n": "line 4: a quote is never closed",
			"id,name\n1,\"a\"b":            "line 2: text follows a closing quote",
			"id,name\r1,x\r2,Zo\xeb\r":     "line 3: the file is not UTF-8",
			"i\x00d\x00\n\x00":             "line 1: the file is not UTF-8",
			"id\n\\N":                      "line 2, column id: NULL cannot be stored",
		},
		{Format: CSV, DecimalSeparator: ","}: {"price\n1.5": "decimal comma"},
		{Format: CSV, DecimalSeparator: "."}: {"price\n\"1,5\"": "not a number"},
		{Format: CSV, DateOrder: "dmy"}:      {"at\n03/25/2024": "calendar"},
		tsv: {
			"name\nC:\\new\\table.txt\n":    "line 2, column name: `C:\\new\\table.txt` can be read in two ways; give --escapes none",
			"name\r\ncorp\\tom\r\n":         "--escapes",
			"name\na\\tb\nc\\d\n":           "line 3",
			"name\na\\tb\n\"c \"\"d\"\"\"":  "line 3: the quotes of",
			"id\tname\n1\t\"a\n2\tb\"\n3\t": "--escapes",
		},
		jsonl: {
			"":                          "the file is empty",
			"{\"id\":1}\n{\"nmae\":1}":  "line 2: the table has no column `nmae`",
			`{"id":1,"id":2}`:           "id is given twice",
			"{\"id\":1}\r\n{\"id\":2":   "line 2: a quote or bracket is never closed",
			"{\"id\":1\n{\"id\":2}":     "line 1: ',' is expected",
			"{\"name\":x}":              "text needs quotes",
			"{\"id\":1}\nid\n":          "line 2: a JSON object is expected",
			"[{\"id\":1},":              "ends before its array",
			"\n{\"name\":\"Zo\xeb\"}\n": "line 2: the file is not UTF-8",
		},
		{Format: JSONLines, SkipUnknownColumns: true}: {`{"x":1}`: "no column of the table"},
	} {
		for file, want := range files {
			_, err := read(t, o, file, orders...)
			assert.ErrorContains(t, err, want, "%q", file)
		}
	}
}

// asCSV returns rows of text as encoding/csv writes them, with every cell that needs it in quotes.
func asCSV(t require.TestingT, delimiter rune, rows [][]string) string {
	var file strings.Builder
	w := stdcsv.NewWriter(&file)
	w.Comma = delimiter
	require.NoError(t, w.WriteAll(rows))
	return file.String()
}

func stringRows(texts ...string) (encoded []byte) {
	for _, text := range texts {
		encoded, _ = encodeString(append(encoded, hasValue), value{text: []byte(text)})
	}
	return encoded
}

func TestBothKindsOfTSV(t *testing.T) {
	plain, escaped := Options{Format: TSV, Escapes: "none"}, Options{Format: TSV, Escapes: "backslash"}
	for _, c := range []struct {
		options Options
		rows    string
		want    []string
	}{
		{tsv, `a\tb\\c\'\x41` + "\n" + `C:\\new` + "\n" + `"hello"` + "\n" + `"a" b` + "\n" + ` "open`, []string{"a\tb\\c'A", `C:\new`, `"hello"`, `"a" b`, ` "open`}},
		{tsv, `C:\Users\tom` + "\n" + `C:\new`, []string{`C:\Users\tom`, `C:\new`}},
		{tsv, "\"two\nlines\"\n\"Smith, Jo\"\n" + `a\tb`, []string{"two\nlines", "Smith, Jo", `a\tb`}},
		{plain, `C:\new\table.txt` + "\n" + `"say ""hi"""`, []string{`C:\new\table.txt`, `say "hi"`}},
		{escaped, `C:\new` + "\n" + `"a ""b"""` + "\nc\\\nd", []string{"C:\new", `"a ""b"""`, "c\nd"}},
	} {
		got, err := read(t, c.options, "s\n"+c.rows, "s String")
		require.NoError(t, err, c.rows)
		assert.Equal(t, stringRows(c.want...), got, c.rows)
	}
}

func TestAnyTextSurvivesCSV(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		texts := rapid.SliceOfN(rapid.StringMatching(`[a"\\,;\t\r\n é]{0,6}x`), 1, 5).Draw(t, "texts")
		rows, want := [][]string{{"a", "b"}}, []byte(nil)
		for _, text := range texts {
			rows, want = append(rows, []string{text, text}), append(want, stringRows(text, text)...)
		}
		o, delimiter := csv, rapid.SampledFrom([]rune(",;\t")).Draw(t, "delimiter")
		if delimiter == '\t' {
			o = Options{Format: TSV, Escapes: "none"}
		}
		got, err := read(t, o, asCSV(t, delimiter, rows), "a String", "b String")
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func FuzzAnyFileIsReadOrRefused(f *testing.F) {
	for _, seed := range []string{"s,n,t,a\nx,1.5,2024-02-01 10:00:00+01,\"{'k':[(1,'a')]}\"", "s\tn\n\"a\"\"\t1\n\\t\t2", `{"s":"\n","a":{"k":[[1,"a"]]},"t":"1 Feb 2024 1:00 PM"}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, file string) {
		for _, o := range []Options{csv, tsv, jsonl} {
			_, _ = read(t, o, file, "s String", "n Decimal(9, 2)", "t DateTime64(3)", "a Map(String, Array(Tuple(Float32, String)))") // read asserts.
		}
	})
}

// endless repeats one byte.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

func TestLimitsEndAnEndlessFile(t *testing.T) {
	for _, c := range []struct {
		start  string
		repeat byte
		limit  int64
		want   string
	}{
		{"s\n", '\n', 1 << 20, "over the limit of 32 GiB"},
		{"s\n\"", 'x', MaxBytes, "line 2: the row is over the limit of 32 MiB"},
		{"s\n", ',', MaxBytes, "line 2: the row is over the limit of 100,000 values"},
	} {
		_, _, err := convert(csv, io.MultiReader(strings.NewReader(c.start), endless(c.repeat)), c.limit, "s String")
		assert.ErrorContains(t, err, c.want)
	}
	_, _, err := convert(csv, strings.NewReader("s\n"+strings.Repeat("x\n", 100)), 5000, "s FixedString(100)")
	assert.ErrorIs(t, err, ErrTooLarge, "rows may grow")
	for _, cut := range []error{io.ErrUnexpectedEOF, errors.New("reset")} {
		_, _, err = convert(csv, io.MultiReader(strings.NewReader("s\nx\nha"), iotest.ErrReader(cut)), MaxBytes, "s String")
		assert.ErrorContains(t, err, "did not arrive whole")
	}
}
