package page

import "strings"

// filter returns a filter's field without stray spaces.
func (c *call) filter(name string) string { return strings.Join(strings.Fields(c.get(name)), " ") }

// filterLabels word the fields that narrow a list, in the order in which they are told.
var filterLabels = []struct{ field, label string }{
	{"q", "“%”"}, {"person", "the person “%”"}, {"email", "the user %"}, {"table", "the table %"}, {"load", "the load %"},
	{"state", "the state %"}, {"status", "the status %"}, {"action", "the action %"}, {"outcome", "the outcome %"},
	{"busy", "only busy tables"}, {"mine", "only mine"},
}

// filterWords describes the view's filter. It is empty if there is none.
func (c *call) filterWords() string {
	var parts []string
	for _, f := range filterLabels {
		value := c.filter(f.field)
		if f.field == "action" || f.field == "outcome" {
			value = words(value)
		}
		if value != "" {
			parts = append(parts, strings.Replace(f.label, "%", value, 1))
		}
	}
	return strings.Join(parts, ", ")
}
