package page

import (
	"regexp"
	"strings"
)

// forOthers matches the parts of a message that are for the command line and for programs: a
// command whose work a button does here, and an id that the page shows as a link or sends by itself.
// Advice to run something "under 'tablelock run'" stays, since the page has nothing in its place.
var forOthers = regexp.MustCompile(strings.Join([]string{
	` \('tablelock [^']*'\)`,
	` with 'tablelock [^']*'`,
	`; 'tablelock [^']*' [a-z ]*[a-z]`,
	` \(job [0-9a-f]{8}-[0-9a-f-]+\)`,
	`(the (?:job|change|lease)) [0-9a-f]{8}-[0-9a-f-]{27}`,
	` with the same id`,
}, "|"))

// forPage returns a message of the service's as the page shows it.
func forPage(message string) string { return forOthers.ReplaceAllString(message, "${1}") }

// plainStart does not match a table or an email address, whose case must be kept.
var plainStart = regexp.MustCompile(`^[a-z]+[ ,]`)

// sentence makes an error's message stand alone.
func sentence(text string) string {
	if text = forPage(text); plainStart.MatchString(text) {
		text = capital(text)
	}
	return strings.TrimSuffix(strings.TrimSpace(text), ".") + "."
}
