package native

import "slices"

// columnReader passes over one column of a block, without keeping its values.
type columnReader struct {
	*reader
	parts int
}

const sharedVariant = "SharedVariant"

// The versions that a column states before its values.
const (
	dynamicV1, dynamicV2, dynamicFlattened            = 1, 2, 3
	objectV1, objectAsText, objectV2, objectFlattened = 0, 1, 2, 3
)

func (r *reader) skipColumn(typeName string, rows uint64) {
	c := columnReader{reader: r}
	col := c.parseType(typeName, 0)
	c.prefix(col, 0)
	c.values(col, rows)
}

// prefix reads what a column and all its parts state before any of their values.
func (c *columnReader) prefix(col *column, depth int) {
	if c.err != nil {
		return
	}
	switch col.layout {
	case lowCardinality:
		c.expect("LowCardinality", 1)
		return
	case variant:
		c.expect("Variant", 0)
	case dynamic:
		c.dynamicPrefix(col, depth)
	case object:
		c.objectPrefix(col, depth)
	}
	for _, part := range col.parts {
		c.prefix(part, depth+1)
	}
}

func (c *columnReader) expect(family string, versions ...uint64) uint64 {
	version := c.fixed(8)
	if !slices.Contains(versions, version) {
		c.malformed("a %s column has the unknown serialization %d", family, version)
	}
	return version
}

// count reads the number of parts that follow.
func (c *columnReader) count() int {
	n := c.uvarint()
	if n > uint64(max(maxParts-c.parts, 0)) {
		c.malformed("a column's type is too complex")
		return 0
	}
	return int(n)
}

// dynamicPrefix turns a Dynamic column into the variant of the types that this block has.
func (c *columnReader) dynamicPrefix(col *column, depth int) {
	version := c.expect("Dynamic", dynamicV1, dynamicV2, dynamicFlattened)
	if version == dynamicV1 {
		c.uvarint() // max_types
	}
	var names []string
	for n, size := c.count(), 0; len(names) < n && c.err == nil; {
		names = append(names, c.string())
		if size += len(names[len(names)-1]); size > maxName {
			c.malformed("a column's type is too complex")
		}
	}
	switch {
	case version != dynamicFlattened:
		names = append(names, sharedVariant)
		slices.Sort(names)
		c.expect("Variant", 0)
	case len(names) > 0xffff:
		col.width = 4
	case len(names) > 0xff:
		col.width = 2
	}
	col.layout = variant
	for _, name := range names {
		col.parts = append(col.parts, c.parseType(name, depth+1))
	}
}

// objectPrefix turns a JSON column into the tuple of the paths that this block has.
func (c *columnReader) objectPrefix(col *column, depth int) {
	version := c.expect("JSON", objectV1, objectAsText, objectV2, objectFlattened)
	if version == objectAsText {
		*col = column{layout: text}
		return
	}
	if version == objectV1 {
		c.uvarint() // max_dynamic_paths
	}
	paths := c.count()
	c.skipStrings(uint64(paths))
	col.layout = tuple
	for range paths {
		col.parts = append(col.parts, c.parseType("Dynamic", depth+1))
	}
	if version != objectFlattened {
		// The paths beyond max_dynamic_paths.
		col.parts = append(col.parts, c.parseType("Map(String, String)", depth+1))
	}
}

func (c *columnReader) values(col *column, rows uint64) {
	if rows == 0 || c.err != nil {
		return
	}
	switch col.layout {
	case fixedWidth:
		c.skip(rows, col.width)
		return
	case text:
		c.skipStrings(rows)
		return
	case lowCardinality:
		indexWidth := uint64(1) << (c.fixed(8) & 3)
		c.values(col.parts[0], c.fixed(8))
		c.skip(c.fixed(8), indexWidth)
		return
	case variant:
		for i, n := range c.discriminators(col, rows) {
			c.values(col.parts[i], n)
		}
		return
	case nullable:
		c.skip(rows, 1)
	case array:
		// The last offset is the number of elements.
		c.skip(rows-1, 8)
		rows = c.fixed(8)
	}
	for _, part := range col.parts {
		c.values(part, rows)
	}
}

// discriminators counts the rows of each of a variant's types. The rest are NULL.
func (c *columnReader) discriminators(col *column, rows uint64) []uint64 {
	counts := make([]uint64, len(col.parts))
	for ; rows > 0 && c.err == nil; rows-- {
		if d := c.fixed(int(col.width)); d < uint64(len(counts)) {
			counts[d]++
		}
	}
	return counts
}
