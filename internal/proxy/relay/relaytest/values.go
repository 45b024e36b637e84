package relaytest

import (
	_ "embed"
	"strings"
)

//go:embed testdata/values.txt
var values string

// Values returns expressions over the column number, which between them have every type of ClickHouse but AggregateFunction.
func Values() []string { return strings.Split(strings.TrimSpace(values), "\n") }
