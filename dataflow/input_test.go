package dataflow_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"

	"github.com/tablelock/tablelock/dataflow"
	"github.com/tablelock/tablelock/lockengine"
)

// named returns a stalling transformation whose steps' names all end in suffix.
func named(suffix string) string {
	flow := ktr(twoLegs, source, a, b, appendAB)
	for _, name := range []string{"src", "a", "b", "j"} {
		flow = strings.ReplaceAll(flow, ">"+name+"<", ">"+name+suffix+"<")
	}
	return flow
}

// isSubsequence reports whether whole is part with bytes inserted.
func isSubsequence(part, whole []byte) bool {
	for _, c := range whole {
		if len(part) > 0 && part[0] == c {
			part = part[1:]
		}
	}
	return len(part) == 0
}

func TestEncodingsAreReadAndKeptByAFix(t *testing.T) {
	for _, c := range []struct {
		declared, suffix string
		encoding         encoding.Encoding
	}{
		{"UTF-8", " שלום 🙂 ", unicode.UTF8BOM},
		{"ISO-8859-1", " größe", charmap.ISO8859_1},
		{"windows-1251", " заказы", charmap.Windows1251},
		{"GBK", "表输入", simplifiedchinese.GBK},
		{"Shift_JIS", "ソート", japanese.ShiftJIS},
		{"UTF-16", "表 🙂", unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)},
		{"UTF-16", "表", unicode.UTF16(unicode.BigEndian, unicode.UseBOM)},
		{"UTF-16BE", "表", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
	} {
		text := `<?xml version="1.0" encoding="` + c.declared + `"?>` + "\n<!-- " + c.suffix + " -->" + named(c.suffix)
		content, err := c.encoding.NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		require.NoError(t, err)
		assert.Equal(t, "j"+c.suffix+" certain 201", verdict(check(t, content)), c.declared)

		after := fixed(t, tree(t, "flow.ktr", content))
		assert.True(t, isSubsequence([]byte(content), []byte(after)), "%s: bytes were lost", c.declared)
		decoded, err := c.encoding.NewDecoder().String(after)
		require.NoError(t, err)
		assert.Contains(t, decoded, "<tail_name>Buffer b"+c.suffix+"</tail_name>")
		assert.Equal(t, strings.Count(decoded, "\n"), strings.Count(decoded, "\r\n"))
	}
}

func TestFixChangesOnlyWhatItMust(t *testing.T) {
	before := ktr(twoLegs, source, a, b, appendAB, step("Buffer b", "Dummy"), "<!-- kept &amp; <![CDATA[ odd ]]> --><notepads   x='1'/>")
	after := fixed(t, tree(t, "flow.ktr", before))
	start := strings.Index(after, "\n  <step><name>Buffer b 2")
	require.Positive(t, start)
	added := after[start : start+strings.Index(after[start:], "</step>")+len("</step>")]
	assert.Contains(t, added, "<type>BlockingStep</type>")
	assert.Contains(t, added, passAll)
	want := strings.NewReplacer(hops("b>j"), strings.ReplaceAll(hops("b>x x>j"), ">x<", ">Buffer b 2<"), "<tail_name>b<", "<tail_name>Buffer b 2<").Replace(before)
	assert.Equal(t, want, strings.Replace(after, added, "", 1))
}

func TestUntidyFilesAreRead(t *testing.T) {
	for name, content := range map[string]string{
		"an undeclared prefix":  ktr(diamond, source, total, lookup, "<xs:note xs:by='x'><xs:text/></xs:note>"),
		"a stale hop":           ktr(diamond+" src>gone", source, total, lookup),
		"a hop listed twice":    ktr(diamond+" src>j", source, total, lookup),
		"a nested step element": ktr(diamond, step("src", "CsvInput", set("steps", step("total", "SortRows"))), total, lookup),
		"a document type":       `<!DOCTYPE transformation SYSTEM "kettle.dtd">` + stalling,
		"no enabled element":    strings.ReplaceAll(stalling, "<enabled>Y</enabled>", ""),
		"character references":  strings.ReplaceAll(stalling, "<to>j<", "<to>&#x6a;<"),
	} {
		assert.Equal(t, "j certain 100", verdict(check(t, content)), name)
	}
}

func TestBadFilesAreRefusedWithTheirLine(t *testing.T) {
	private := tree(t, "private.txt", "hunter2")
	for _, c := range []struct {
		content, want string
		code          lockengine.Code
	}{
		{"", "f.ktr:1: malformed XML: there is no root element", lockengine.Invalid},
		{"<transformation>\r<step>\r\r\n</order>", "f.ktr:4: malformed XML: this end tag does not match the start tag on line 2", lockengine.Invalid},
		{"x<?xml version='1.0'?><job/>", "f.ktr:1: malformed XML: there is text outside", lockengine.Invalid},
		{"<transformation>\n<step>\n</order>", "f.ktr:3: malformed XML: this end tag does not match the start tag on line 2", lockengine.Invalid},
		{"<transformation>\n<step>", "f.ktr:2: malformed XML: the file ends", lockengine.Invalid},
		{"\n<?xml version='1.0'?><job/>", "f.ktr:2: malformed XML: the <?xml?> declaration", lockengine.Invalid},
		{"<job/>\n<job/>", "f.ktr:2: malformed XML: there is a second root", lockengine.Invalid},
		{"<job>\n\xe9</job>", "f.ktr:2: malformed XML: the text is not UTF-8", lockengine.Invalid},
		{"<?xml version='1.0' encoding='EBCDIC'?><job/>", `f.ktr:1: the encoding "EBCDIC"`, lockengine.Invalid},
		{"<html/>", "f.ktr:1: not a Kettle or Hop file", lockengine.Invalid},
		{`<!DOCTYPE job [<!ENTITY x SYSTEM "` + private + `">]>` + "\n<job>&x;</job>", "f.ktr:2: malformed XML: an & starts no standard entity", lockengine.Invalid},
		{`<!DOCTYPE job [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><job>&b;</job>`, "never expanded", lockengine.Invalid},
		{"<job><password>a&hunter2;</password></job>", "malformed XML", lockengine.Invalid},
		{"<job><password>a<hunter2></password></job>", "malformed XML", lockengine.Invalid},
		{"<job>" + strings.Repeat("<a>", 1e6), "nested more than 200 deep", lockengine.TooLarge},
		{"<job>" + strings.Repeat(" ", dataflow.MaxFileSize), "larger than 32 MiB", lockengine.TooLarge},
		{set("transformation", strings.Repeat("<step/>", 2_501)), "more than 2500 steps", lockengine.TooLarge},
		{onMainLeg(step("x", "Dummy", set("copies", 1<<40))), "too many step copies", lockengine.TooLarge},
	} {
		_, err := dataflow.CheckBytes("f.ktr", []byte(c.content), dataflow.Options{})
		require.ErrorContains(t, err, c.want)
		assert.Equal(t, c.code, lockengine.CodeOf(err), c.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAnotherKindOfFileIsNamedAsSuch(t *testing.T) {
	for _, content := range []string{
		"", "id,name\n1,a<b\n", `{"steps": ["a & b"]}`, "PK\x03\x04\x00\xff", "%PDF-1.7\n\xe2\xe3", "\xff\xfeS\x00Q\x00L\x00",
		"<!DOCTYPE html>\n<html><meta charset=utf-8></html>", "<?xml version='1.0'?><project/>",
	} {
		_, err := dataflow.CheckBytes("f.ktr", []byte(content), dataflow.Options{})
		require.ErrorContains(t, err, "not a Kettle or Hop file", content)
		assert.Regexp(t, `\.ktr.*\.kjb.*\.hpl.*\.hwf`, err.Error())
		assert.ErrorIs(t, err, lockengine.Invalid)
	}
}

func TestEveryKindOfLineEndGivesTheSameLinesAndFix(t *testing.T) {
	flow, err := os.ReadFile("testdata/share-of-total.ktr")
	require.NoError(t, err)
	want := fixed(t, tree(t, "flow.ktr", string(flow)))
	for _, end := range []string{"\n", "\r\n", "\r"} {
		content := strings.ReplaceAll(string(flow), "\n", end)
		assert.Equal(t, 37, check(t, content).Findings[0].Line, "%q", end)
		assert.Equal(t, strings.ReplaceAll(want, "\n", end), fixed(t, tree(t, "flow.ktr", content)), "%q", end)
	}
}

// everything returns all that can be printed of a report.
func everything(t testing.TB, report *dataflow.Report) string {
	var out bytes.Buffer
	require.NoError(t, report.WriteText(&out))
	require.NoError(t, json.NewEncoder(&out).Encode(report))
	require.NoError(t, dataflow.WriteSARIF(&out, []*dataflow.Report{report}))
	return out.String() + string(report.SVG())
}

func TestPasswordsAreNeverPrinted(t *testing.T) {
	path := tree(t, "flow.ktr", ktr(diamond+" j>w w>m m>n n>q", source, total, lookup,
		set("info", parameter("DB_PASSWORD", "hunter2")),
		set("connection", set("name", "dwh"), set("password", "hunter2"), set("database", "sales?password=hunter2")),
		step("w", "TableOutput", dwh, set("table", "${DB_PASSWORD}")),
		step("m", "Mapping", set("filename", "sftp://etl:hunter2@example.com/sub.ktr")),
		step("n", "Mapping", set("filename", "${DB_PASSWORD}.ktr")),
		step("q", "ExecSQL", dwh, set("sql", "hunter2; CREATE USER u IDENTIFIED BY 'hunter2'; SELECT * FROM t, mysql('h', 'u', 'hunter2')"))))
	printed := everything(t, checkFile(t, path, dataflow.Options{}))
	assert.Contains(t, printed, "${DB_PASSWORD}")
	assert.NotContains(t, printed, "hunter2")
}

func TestOneBadFileHidesNoOther(t *testing.T) {
	dir := filepath.Dir(tree(t, "a.ktr", "<transformation>", "deep/b.KTR", stalling, "notes.txt", "x", ".git/c.ktr", "x", "._d.ktr", "x"))
	require.NoError(t, os.Symlink(dir, filepath.Join(dir, "loop")))
	reports, err := dataflow.CheckPaths(t.Context(), []string{dir, filepath.Join(dir, "a.ktr"), filepath.Join(dir, "gone.ktr")}, dataflow.Options{})
	require.NoError(t, err)
	var got []string
	for _, r := range reports {
		got = append(got, fmt.Sprint(filepath.Base(r.Path), " ", string(r.ErrorCode), " ", r.ErrorLine, " ", verdict(r)))
	}
	assert.Equal(t, []string{"a.ktr invalid 1 ", "b.KTR  0 j certain 100", "gone.ktr invalid 0 "}, got)
}

func FuzzCheck(f *testing.F) {
	for _, shape := range shapes {
		f.Add([]byte(shape.flow))
	}
	f.Add([]byte(kjb("start>a", entry("a", "SQL", dwh, set("sql", "DELETE FROM t")))))
	f.Add([]byte("\xff\xfe<\x00j\x00o\x00b\x00/\x00>\x00"))
	f.Fuzz(func(t *testing.T, content []byte) {
		report, err := dataflow.CheckBytes("flow.ktr", content, dataflow.Options{})
		if err != nil {
			require.Contains(t, []lockengine.Code{lockengine.Invalid, lockengine.TooLarge}, lockengine.CodeOf(err))
			return
		}
		require.NotContains(t, everything(t, report), "\x1b")
		drawn(t, report)
	})
}
