package native

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// layout is how a type's values lie in a block.
type layout int

const (
	fixedWidth layout = iota
	text
	nullable
	array
	tuple
	lowCardinality
	variant
	// These two say more of themselves in each block, and then take one of the other layouts.
	dynamic
	object
)

// column is a type, reduced to what it takes to find the end of its values.
type column struct {
	layout layout
	// width is that of a fixedWidth value, or of a variant's discriminators.
	width uint64
	parts []*column
}

// The limits of one column's type.
const (
	maxDepth = 64
	maxParts = 1 << 17
)

var widths = map[string]uint64{
	"Nothing": 1, "Bool": 1, "UInt8": 1, "Int8": 1, "Enum8": 1,
	"UInt16": 2, "Int16": 2, "Enum16": 2, "Date": 2, "BFloat16": 2,
	"UInt32": 4, "Int32": 4, "Float32": 4, "Date32": 4, "DateTime": 4, "DateTime32": 4, "Time": 4, "IPv4": 4, "Decimal32": 4,
	"UInt64": 8, "Int64": 8, "Float64": 8, "DateTime64": 8, "Time64": 8, "Decimal64": 8,
	"UInt128": 16, "Int128": 16, "UUID": 16, "IPv6": 16, "Decimal128": 16, "Point": 16,
	"UInt256": 32, "Int256": 32, "Decimal256": 32,
}

var aliases = map[string]string{
	"Ring": "Array(Point)", "LineString": "Array(Point)", "MultiPoint": "Array(Point)",
	"Polygon": "Array(Ring)", "MultiLineString": "Array(Ring)", "MultiPolygon": "Array(Polygon)",
	"Geometry": "Variant(LineString, MultiLineString, MultiPolygon, Point, Polygon, Ring, MultiPoint)",
	// A Dynamic column keeps here the values of types beyond its max_types.
	sharedVariant: "String",
}

// parseType reads the name of a type as ClickHouse writes it.
func (c *columnReader) parseType(name string, depth int) *column {
	if c.parts++; depth > maxDepth || c.parts > maxParts {
		c.malformed("a column's type is too complex")
	}
	if c.err != nil {
		return &column{}
	}
	family, rest, _ := strings.Cut(name, "(")
	if width, ok := widths[family]; ok {
		return &column{width: width}
	}
	if alias, ok := aliases[family]; ok {
		return c.parseType(alias, depth+1)
	}
	args := arguments(rest)
	of := func(l layout, types ...string) *column {
		col := &column{layout: l, width: 1}
		for _, t := range types {
			col.parts = append(col.parts, c.parseType(withoutLabel(t), depth+1))
		}
		return col
	}
	switch n := len(args); {
	case family == "String":
		return of(text)
	case strings.HasPrefix(family, "Interval"):
		return &column{width: 8}
	case family == "FixedString" && n == 1:
		return &column{width: c.size(args[0])}
	case family == "Decimal" && n > 0:
		wider, _ := slices.BinarySearch([]uint64{9, 18, 38}, c.size(args[0]))
		return &column{width: 4 << wider}
	case family == "QBit" && n > 1:
		// Each bit of the element type has a plane, with one bit for each element.
		return &column{width: 8 * widths[args[0]] * ((c.size(args[1]) + 7) / 8)}
	case family == "SimpleAggregateFunction" && n == 2:
		return c.parseType(args[1], depth+1)
	case family == "Nullable" && n == 1:
		return of(nullable, args...)
	case family == "LowCardinality" && n == 1:
		col := of(lowCardinality, args...)
		if col.parts[0].layout == nullable {
			col.parts = col.parts[0].parts // NULL is one of the dictionary's values.
		}
		return col
	case family == "Array" && n == 1, family == "Map" && n == 2, family == "Nested" && n > 0:
		return of(array, args...)
	case family == "Tuple" && n == 0:
		return &column{width: 1}
	case family == "Tuple":
		return of(tuple, args...)
	case family == "Variant":
		return of(variant, args...)
	case family == "Dynamic":
		return of(dynamic)
	case family == "JSON":
		return of(object, slices.DeleteFunc(args, func(arg string) bool {
			label, _, _ := strings.Cut(arg, " ")
			return label == "SKIP" || strings.Contains(label, "=") && label[0] != '`'
		})...)
	}
	// Only an aggregate function itself knows how long its states are.
	c.fail(relay.NotImplemented.Errorf("the proxy cannot carry values of type %.100s in this statement over the native protocol; use HTTP", name))
	return &column{}
}

func (c *columnReader) size(arg string) uint64 {
	n, err := strconv.ParseUint(arg, 10, 32)
	if err != nil {
		c.malformed("a column's type has %.20q in place of a size", arg)
	}
	return n
}

// arguments splits what follows a type's opening parenthesis.
func arguments(list string) (args []string) {
	for i, start, depth := 0, 0, 0; i < len(list) && len(args) <= maxParts; i++ {
		switch b := list[i]; {
		case b == '\'' || b == '`' || b == '"':
			i += quotedLength(list[i:]) - 1
		case b == '(':
			depth++
		case b == ')' && depth > 0:
			depth--
		case b == ')' || b == ',' && depth == 0:
			if arg := strings.TrimSpace(list[start:i]); arg != "" {
				args = append(args, arg)
			}
			start = i + 1
		}
	}
	return args
}

// quotedLength returns the length of the quoted text that s starts with.
func quotedLength(s string) int {
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case s[0]:
			return i + 1
		}
	}
	return len(s)
}

// withoutLabel removes the name from an element of a tuple, or the path from one of JSON.
func withoutLabel(element string) string {
	if element[0] == '`' || element[0] == '"' {
		return strings.TrimSpace(element[quotedLength(element):])
	}
	if label, rest, _ := strings.Cut(element, " "); !strings.Contains(label, "(") {
		return cmp.Or(strings.TrimSpace(rest), element)
	}
	return element
}
