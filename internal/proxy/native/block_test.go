package native

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/proxy/relay/relaytest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// blockOf has ClickHouse write one block, and returns it as the body of a Data packet.
func blockOf(t testing.TB, env *teststack.Env, sql, params string) []byte {
	t.Helper()
	address := strings.TrimSuffix(env.ClickHouseURL, env.Database) + "?default_format=Native&" + params
	resp, err := http.Post(address, "", strings.NewReader(sql))
	require.NoError(t, err)
	defer resp.Body.Close()
	block, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode, "%s", block)
	return append([]byte{0}, block...)
}

func TestTheEndOfABlockIsFoundForEveryType(t *testing.T) {
	t.Parallel()
	env := teststack.NewClickHouse(t)
	for _, value := range relaytest.Values() {
		forms := []struct {
			revision   uint64
			compressed bool
			params     string
		}{{maxRevision, false, ""}, {minRevision, true, "compress=1"}}
		if strings.Contains(value, "JSON") || strings.Contains(value, "Dynamic") {
			for _, setting := range []string{"output_format_native_use_flattened_dynamic_and_json_serialization=1", "output_format_native_write_json_as_string=1"} {
				forms = append(forms, forms[0])
				forms[len(forms)-1].params = setting
			}
		}
		for _, form := range forms {
			sql := fmt.Sprintf("SELECT %s AS v, [v, v], (v, 1) FROM numbers(300)", value)
			data := blockOf(t, env, sql, fmt.Sprintf("client_protocol_version=%d&%s", form.revision, form.params))
			for _, source := range []io.Reader{bytes.NewReader(append(data, "next"...)), iotest.OneByteReader(bytes.NewReader(append(data, "next"...)))} {
				s := newStream(source)
				copied := s.capture(func() { s.skipData(form.revision, form.compressed) })
				require.NoError(t, s.err, "%s, %s", value, form.params)
				require.True(t, bytes.Equal(data, copied), "%s, %s: %d of %d bytes", value, form.params, len(copied), len(data))
			}
		}
	}
}

func TestValuesHaveEveryTypeThatClickHouseKnows(t *testing.T) {
	t.Parallel()
	env := teststack.NewClickHouse(t)
	var missing []string
	require.NoError(t, env.ClickHouse.QueryRow(t.Context(), `
		SELECT arraySort(groupArray(name)) FROM system.data_type_families
		WHERE alias_to = '' AND NOT match(name, '^(Interval|Decimal.|DateTime32|Enum$)')
			AND NOT match((SELECT toTypeName((`+strings.Join(relaytest.Values(), ", ")+`)) FROM numbers(1)), concat('\\b', name, '\\b'))`).Scan(&missing))
	assert.Equal(t, []string{"AggregateFunction"}, missing)
}

// columnBlock is the body of a Data packet with one column.
func columnBlock(typeName string, rows uint64, values ...byte) []byte {
	b := binary.AppendUvarint([]byte{0, 0, 1}, rows)
	return append(append(appendString(appendString(b, "c"), typeName), 0), values...)
}

func u64(n uint64) []byte { return binary.LittleEndian.AppendUint64(nil, n) }

func frame(method byte, size, plainSize uint32, content ...byte) []byte {
	b := binary.LittleEndian.AppendUint32(append(make([]byte, 1+16), method), size)
	return append(binary.LittleEndian.AppendUint32(b, plainSize), content...)
}

var badBlocks = []struct {
	data       []byte
	compressed bool
	says       string
}{
	{columnBlock("AggregateFunction(uniq, UInt8)", 1), false, "cannot carry values of type AggregateFunction(uniq, UInt8)"},
	{columnBlock("UInt8", 1<<40), false, "1099511627776 rows"},
	{columnBlock("FixedString(4000000000)", 1<<31), false, "impossible size"},
	{columnBlock("FixedString(x)", 1), false, "in place of a size"},
	{columnBlock("Array(UInt64)", 1, u64(1<<62)...), false, "impossible size"},
	{columnBlock("String", 1, bytes.Repeat([]byte{0xff}, 11)...), false, "number is too long"},
	{columnBlock(strings.Repeat("Array(", 1000)+"UInt8"+strings.Repeat(")", 1000), 1), false, "too complex"},
	{columnBlock("Dynamic", 1, bytes.Repeat(appendString(append(u64(3), 1), "Dynamic"), 1000)...), false, "too complex"},
	{columnBlock("JSON", 1, binary.AppendUvarint(u64(3), 1<<50)...), false, "too complex"},
	{columnBlock("LowCardinality(String)", 1, u64(9)...), false, "unknown serialization 9"},
	{[]byte{0, 9}, false, "unknown field 9"},
	{frame(0x82, 1<<30, 1<<30), true, "the limit is 268435456"},
	{frame(0x82, 10, 1<<20, 0), true, "impossible sizes"},
	{frame(0x82, 11, 5, 0xff, 0xff), true, "corrupt"},
	{frame(0x90, 11, 5, 0xff, 0xff), true, "corrupt"},
	{frame(0x91, 9, 0), true, "method 0x91"},
	{frame(0x02, 13, 4, 0, 0, 0, clientQuery), true, "goes on after its block"},
}

func TestABadBlockIsRefusedWithoutWaitingForMore(t *testing.T) {
	for _, c := range badBlocks {
		s := newStream(bytes.NewReader(c.data))
		s.skipData(maxRevision, c.compressed)
		assert.ErrorContains(t, s.err, c.says)
	}
}

// However the input is cut up, the same bytes are taken for the packet, and they are copied unchanged.
func sameInPieces(t *testing.T, data []byte, read func(*stream)) {
	whole, pieces := newStream(bytes.NewReader(data)), newStream(iotest.OneByteReader(bytes.NewReader(data)))
	a, b := whole.capture(func() { read(whole) }), pieces.capture(func() { read(pieces) })
	require.Equal(t, whole.err == nil, pieces.err == nil)
	if whole.err == nil {
		require.Equal(t, a, b)
		require.True(t, bytes.HasPrefix(data, a))
	}
}

func FuzzServerPacket(f *testing.F) {
	for _, c := range badBlocks {
		f.Add(append([]byte{serverData}, c.data...), c.compressed)
	}
	for typeName, values := range map[string][]byte{
		"Map(String, Nullable(Decimal(9, 2)))":      slices.Concat(u64(1), []byte{1, 'k', 0, 1, 2, 3, 4}),
		"Tuple(`a b` Enum8('(' = 1), Point)":        make([]byte, 17),
		"LowCardinality(Nullable(String))":          slices.Concat(u64(1), u64(0x600), u64(1), []byte{0}, u64(1), []byte{0}),
		"Dynamic":                                   slices.Concat(u64(1), appendString([]byte{32, 1}, "Int8"), u64(0), []byte{0, 7}),
		"JSON(max_dynamic_paths=1, a Int8, SKIP b)": slices.Concat(u64(3), []byte{1, 1, 'p'}, u64(3), []byte{0, 7, 0}),
	} {
		f.Add(append([]byte{serverData}, columnBlock(typeName, 1, values...)...), false)
	}
	f.Add([]byte{serverProgress, 1, 2, 3, 4, 5, 6}, false)
	f.Add(exceptionPacket(errCancelled), false)
	f.Fuzz(func(t *testing.T, data []byte, compressed bool) {
		sameInPieces(t, data, func(s *stream) { s.skipServerPacket(maxRevision, compressed) })
		sameInPieces(t, data, func(s *stream) { _ = s.lastPacket() })
		sameInPieces(t, data, func(s *stream) { new(result).readData(&s.reader, maxRevision) })
	})
}

// A query that is read and written again must read the same.
func FuzzQuery(f *testing.F) {
	for _, revision := range []uint64{minRevision, withParallelReplicas, maxRevision} {
		q := query{id: "id", clientInfo: []byte{0}, settings: []setting{{"max_threads", 1, "2"}}, stage: stageComplete}
		f.Add(appendSQL(q.encode(revision), "INSERT INTO t VALUES (1)", revision), uint8(revision-minRevision))
		q.clientInfo = slices.Concat([]byte{1, 0, 0, 0}, u64(0), []byte{1}, make([]byte, 13))
		f.Add(appendSQL(q.encode(revision), "SELECT 1", revision), uint8(revision-minRevision))
	}
	f.Fuzz(func(t *testing.T, data []byte, newer uint8) {
		revision := min(minRevision+uint64(newer), maxRevision)
		var rest, restAgain bytes.Buffer
		s := newStream(bytes.NewReader(data))
		q, st := s.readQuery(revision, &rest)
		if s.err != nil {
			return
		}
		s = newStream(bytes.NewReader(append(q.encode(revision), rest.Bytes()...)))
		qAgain, stAgain := s.readQuery(revision, &restAgain)
		require.NoError(t, s.err)
		require.Equal(t, q, qAgain)
		require.Equal(t, st, stAgain)
		require.Equal(t, rest.Bytes(), restAgain.Bytes())
	})
}
