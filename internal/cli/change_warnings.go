package cli

import (
	"regexp"

	"github.com/tablelock/tablelock/internal/rest"
)

// maySwap matches SQL that may put other rows in a table's place. Its warnings are fetched with a dry
// run, since the answer to the change itself comes when the rows are gone. That answer reports any refusal.
var maySwap = regexp.MustCompile(`(?i)\b(EXCHANGE|RENAME|REPLACE)\b`)

// warn writes a change's warnings to stderr, unless those of its dry run are there.
func (a *app) warn(warnings []string) {
	if a.warned {
		return
	}
	for _, warning := range warnings {
		a.warned = true
		sayf(a.stderr, "tablelock: warning: %s", warning)
	}
}

func warningsOf(batch *rest.BatchPreview) (warnings []string) {
	for _, item := range batch.Items {
		if item.Preview != nil {
			warnings = append(warnings, item.Preview.Warnings...)
		}
	}
	return warnings
}
