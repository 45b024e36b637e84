package upload

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
)

// dataType writes the values of a ClickHouse type as RowBinary. ClickHouse's
// own readers of text wrap, clamp and round without a word, so they are never given any.
type dataType struct {
	// encode is not called for NULL. Its error completes a sentence that starts with the value.
	encode func(dst []byte, v value) ([]byte, error)
	// usual, if set, is a faster encode for the commonest spelling. It leaves any other, and any fault, to encode.
	usual usualFunc
	// zero is the type's own default.
	zero []byte
	// text is set if spaces belong to a value, and the empty string is one.
	text bool
	// nullable is set if zero is NULL.
	nullable bool
	// composite is set for arrays, maps, objects and tuples, and elements for tuples.
	composite bool
	elements  []*dataType
}

// badValue is a refusal that already shows its value.
type badValue struct{ error }

func (t *dataType) append(dst []byte, v value) ([]byte, error) {
	if !t.text {
		v.text = trim(v.text)
	}
	if v.form == null || !t.text && v.form == bare && bytes.EqualFold(v.text, []byte("NULL")) {
		// An array, map or object cannot be Nullable, and programs write NULL for an empty one.
		if !t.nullable && (!t.composite || t.elements != nil) {
			return nil, badValue{errors.New("NULL cannot be stored, as the type is not Nullable")}
		}
		return append(dst, t.zero...), nil
	}
	dst, err := t.encode(dst, v)
	if err == nil {
		return dst, nil
	}
	if _, shown := errors.AsType[badValue](err); !shown {
		err = badValue{fmt.Errorf("%s %w", show(v.text), err)}
	}
	return nil, err
}

func (t *dataType) isEmpty(v value) bool {
	return v.form == absent || v.form != null && !t.text && len(trim(v.text)) == 0
}

// syntax is what reading a value depends on, besides its type.
type syntax struct {
	Options
	server
}

// server is what a ClickHouse says of its types.
type server struct {
	// Zone is that of a column that names none.
	Zone       string `json:"zone"`
	Date32     years  `json:"date32"`
	DateTime64 years  `json:"datetime64"`
}

// arguments splits the list in the first brackets of SQL that ClickHouse has formatted.
func arguments(sql string) (before string, args []string) {
	text, start := []byte(sql), -1
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\'' || c == '`':
			i = max(i, stringEnd(text, i)-1)
		case c == '(' && start < 0:
			before, start = sql[:i], i+1
		case start < 0:
		case c == '(' || c == '[':
			i += max(0, bracketEnd(text[i:])-1)
		case c == ',' || c == ')':
			if arg := strings.TrimSpace(sql[start:i]); arg != "" {
				args = append(args, arg)
			}
			if start = i + 1; c == ')' {
				return before, args
			}
		}
	}
	return sql, nil
}

// cutName takes the name or string from the start of formatted SQL.
func cutName(sql string) (name, rest string) {
	if sql == "" || sql[0] != '`' && sql[0] != '\'' {
		name, rest, _ = strings.Cut(sql, " ")
		return name, rest
	}
	end := stringEnd([]byte(sql), 0)
	if end < 0 {
		return sql, ""
	}
	text, _ := unquote([]byte(sql[:end])) // Only JSON's strings can be malformed.
	return string(text), strings.TrimSpace(sql[end:])
}

// geoTypes are other names for tuples and arrays.
var geoTypes = map[string]string{
	"Point": "Tuple(Float64, Float64)", "Ring": "Array(Point)", "LineString": "Array(Point)",
	"Polygon": "Array(Ring)", "MultiLineString": "Array(LineString)", "MultiPolygon": "Array(Polygon)",
}

// parseType takes a type as system.columns spells it. It returns nil for one that is or holds a type unknown here.
func (s *syntax) parseType(name string) *dataType {
	family, args := arguments(cmp.Or(geoTypes[name], name))
	arg := func(i int) string {
		if i < len(args) {
			return args[i]
		}
		return ""
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(arg(i))
		return n
	}
	zone := func(i int) string {
		zone, _ := cutName(arg(i))
		return cmp.Or(zone, s.Zone)
	}
	switch family {
	case "Int8", "Int16", "Int32", "Int64", "Int128", "Int256", "UInt8", "UInt16", "UInt32", "UInt64", "UInt128", "UInt256":
		bits, _ := strconv.Atoi(strings.TrimLeft(family, "UInt"))
		return s.integer(name, bits, family[0] == 'I')
	case "Decimal":
		return s.decimal(name, number(0), number(1))
	case "BFloat16":
		return s.float(name, 2)
	case "Float32":
		return s.float(name, 4)
	case "Float64":
		return s.float(name, 8)
	case "Bool":
		return &dataType{zero: []byte{0}, encode: encodeBool}
	case "Date":
		return s.date(name, 2, 0, math.MaxUint16*day)
	case "Date32":
		low, high := s.Date32.seconds()
		return s.date(name, 4, low, high)
	case "DateTime":
		return s.dateTime(family, zone(0), 4, 0, 0, math.MaxUint32)
	case "DateTime64":
		low, high := s.DateTime64.seconds()
		return s.dateTime(family+"("+arg(0)+")", zone(1), 8, number(0), low, high)
	case "Time":
		return duration(name, 4, 0)
	case "Time64":
		return duration(name, 8, number(0))
	case "String":
		return &dataType{zero: []byte{0}, text: true, encode: encodeString, usual: usualString}
	case "FixedString":
		return fixedString(name, number(0))
	case "Enum8":
		return enum(args, 1)
	case "Enum16":
		return enum(args, 2)
	case "UUID":
		return &dataType{zero: make([]byte, 16), encode: encodeUUID}
	case "IPv4":
		return &dataType{zero: make([]byte, 4), encode: encodeIPv4}
	case "IPv6":
		return &dataType{zero: make([]byte, 16), encode: encodeIPv6}
	case "JSON":
		return &dataType{zero: []byte("\x02{}"), composite: true, encode: encodeJSON}
	case "LowCardinality", "SimpleAggregateFunction":
		return s.parseType(arg(len(args) - 1))
	}
	return s.parseContainer(family, args)
}

func encodeString(dst []byte, v value) ([]byte, error) {
	return append(binary.AppendUvarint(dst, uint64(len(v.text))), v.text...), nil
}

func fixedString(name string, size int) *dataType {
	padding := make([]byte, size)
	return &dataType{zero: padding, text: true, encode: func(dst []byte, v value) ([]byte, error) {
		if len(v.text) > size {
			return nil, fmt.Errorf("has %d bytes, too many for %s", len(v.text), name)
		}
		return append(append(dst, v.text...), padding[len(v.text):]...), nil
	}}
}

// enum takes a name, or else a name's number. Each of members is like 'name' = 1.
func enum(members []string, size int) *dataType {
	byName, byNumber := make(map[string]int64), make(map[string]int64)
	var names []string
	for _, member := range members {
		name, rest := cutName(member)
		number := strings.TrimPrefix(rest, "= ")
		n, _ := strconv.ParseInt(number, 10, 16)
		byName[name], byNumber[number], names = n, n, append(names, name)
	}
	t := &dataType{zero: appendInt(nil, byName[names[0]], size)}
	t.text = slices.ContainsFunc(names, func(name string) bool {
		return name == "" || name != strings.TrimSpace(name) || strings.EqualFold(name, "NULL")
	})
	t.encode = func(dst []byte, v value) ([]byte, error) {
		n, named := byName[string(v.text)]
		if number, ok := byNumber[string(v.text)]; ok && (!named || v.form == literal) {
			n, named = number, true
		}
		if !named {
			return nil, fmt.Errorf("is not one of the Enum's values, %s", show([]byte(strings.Join(names, ", "))))
		}
		return appendInt(dst, n, size), nil
	}
	return t
}

func encodeUUID(dst []byte, v value) ([]byte, error) {
	id, err := uuid.ParseBytes(v.text)
	// ParseBytes takes any two characters for the braces of this form.
	if err != nil || len(v.text) == 38 && (v.text[0] != '{' || v.text[37] != '}') {
		return nil, errors.New("is not a UUID")
	}
	slices.Reverse(id[:8])
	slices.Reverse(id[8:])
	return append(dst, id[:]...), nil
}

func encodeIPv4(dst []byte, v value) ([]byte, error) {
	address, err := netip.ParseAddr(string(v.text))
	if err != nil || !address.Is4() {
		return nil, errors.New("is not an IPv4 address")
	}
	b := address.As4()
	return append(dst, b[3], b[2], b[1], b[0]), nil
}

func encodeIPv6(dst []byte, v value) ([]byte, error) {
	address, err := netip.ParseAddr(string(v.text))
	if err != nil || address.Zone() != "" {
		return nil, errors.New("is not an IPv6 address")
	}
	b := address.As16()
	return append(dst, b[:]...), nil
}

func encodeJSON(dst []byte, v value) ([]byte, error) {
	if object := jsontext.Value(v.text); object.Kind() != '{' || !object.IsValid() {
		return nil, errors.New("is not a JSON object with each key once")
	}
	return encodeString(dst, v)
}

// encodeAsJSON writes a value of JSON as its own text.
func encodeAsJSON(dst []byte, v value) (_ []byte, err error) {
	if v.form == quoted {
		v.text, err = jsontext.AppendQuote(nil, v.text)
	}
	if err != nil || !jsontext.Value(v.text).IsValid() {
		return nil, errors.New("is not JSON")
	}
	return encodeString(dst, v)
}
