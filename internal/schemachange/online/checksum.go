package online

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// An aggregate state's bytes can differ after it has been read and written.
	aggregateState = regexp.MustCompile(`\bAggregateFunction\(`)
	// Every version hashes these directly.
	plainType = regexp.MustCompile(`^(Array\(|LowCardinality\(|Nullable\()?(U?Int\d+|Float\d+|Bool|String|UUID|IPv\d|Date|Date32|(FixedString|DateTime|DateTime64|Decimal|Enum\d+)(\(.*\))?)\)?$`)
	// Types that differ only in these write one value in one way.
	widthOrWrapper = regexp.MustCompile(`\bU?Int\d+\b|\b(Nullable|LowCardinality)\(|\)`)
)

// checksums returns an expression for a row as read and one for that row as staged, which are
// equal if no value has changed. It also names the columns that they leave out.
func checksums(columns []column, unstored []string) (read, staged string, skipped []string) {
	reads, stageds := []string{"0"}, []string{"0"}
	for _, c := range columns {
		name := quoteName(c.Name)
		switch {
		case aggregateState.MatchString(c.Type), c.NewType == "" && slices.Contains(unstored, c.Name):
			skipped = append(skipped, c.Name)
		case c.NewType == "":
			reads, stageds = append(reads, hashable(name, c.Type)), append(stageds, hashable(name, c.Type))
		case sameSpelling(c.Type, c.NewType):
			// Casting back would hide an overflow that only changes the sign.
			reads, stageds = append(reads, hashable(name, "")), append(stageds, hashable(name, ""))
		default:
			reads, stageds = append(reads, hashable(name, c.Type)), append(stageds, hashable(fmt.Sprintf("CAST(%s AS %s)", name, c.Type), c.Type))
		}
	}
	return "cityHash64(" + strings.Join(reads, ", ") + ")", "cityHash64(" + strings.Join(stageds, ", ") + ")", skipped
}

func sameSpelling(a, b string) bool {
	bare := func(typ string) string {
		return widthOrWrapper.ReplaceAllStringFunc(typ, func(found string) string {
			if strings.Contains(found, "Int") {
				return "Int"
			}
			return ""
		})
	}
	return bare(a) == bare(b)
}

// hashable keeps a NULL from making the whole row's hash NULL.
func hashable(value, typ string) string {
	switch {
	case !plainType.MatchString(typ):
		return "toString(tuple(" + value + "))"
	case strings.HasPrefix(typ, "Nullable("):
		return "ifNull(cityHash64(" + value + "), 0)"
	}
	return value
}
