// Package search is what a text filter means, wherever there is one: each of its words must occur,
// in any case. Quotes do not count, so qa.my table finds the table that is spelled with backticks.
package search

import "strings"

var unquote = strings.NewReplacer("`", "", `"`, "")

// Words returns a filter's words, without quotes. A query compares them as Matches does.
func Words(filter string) []string { return strings.Fields(unquote.Replace(filter)) }

// Count returns how many of the filter's words occur in one of the texts.
func Count(filter string, texts ...string) (n int) {
	all := strings.ToLower(unquote.Replace(strings.Join(texts, "\n")))
	for _, word := range Words(strings.ToLower(filter)) {
		if strings.Contains(all, word) {
			n++
		}
	}
	return n
}

// Matches reports whether each of the filter's words occurs in one of the texts.
func Matches(filter string, texts ...string) bool {
	return Count(filter, texts...) == len(Words(filter))
}
