package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

// reportPlan prints the dry run of a rebuild or backfill, and fails if it has obstacles.
func (a *app) reportPlan(p *rest.Preview) error {
	if err := report(a, p, func(w io.Writer) { printPlan(w, p) }); err != nil || len(p.Plan.Obstacles) == 0 {
		return err
	}
	return lockengine.Errorf(lockengine.Conflict, "the plan has %s, so it would start only with --force", counted(len(p.Plan.Obstacles), "obstacle"))
}

// printPlan ends with what needs a decision, so that it is still on the screen.
func printPlan(w io.Writer, p *rest.Preview) {
	plan := p.Plan
	field(w, "Change", p.Label)
	lockFields(w, p)
	waitFields(w, p)
	field(w, "Rows", grouped(plan.Rows))
	field(w, "Disk", humanize.IBytes(uint64(plan.BytesNeeded))+" needed, "+humanize.IBytes(uint64(plan.BytesFree))+" free")
	printDefinition(w, plan.Definition)
	steps := make([]string, len(plan.Steps))
	for i, step := range plan.Steps {
		steps[i] = fmt.Sprintf("%d. %s", i+1, step)
	}
	section(w, "Steps", "", steps)
	section(w, "Dependents", "- ", plan.Dependents)
	section(w, "Warnings", "- ", p.Warnings)
	section(w, "Obstacles", "- ", plan.Obstacles)
	if p.Note != "" {
		fmt.Fprintln(w)
		sayf(w, "%s", p.Note)
	}
}

func printDefinition(w io.Writer, sql string) {
	section(w, "Definition", "", strings.Split(sql, "\n"))
}

// section writes indented lines under a title, or nothing if there are none.
func section(w io.Writer, title, bullet string, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintf(w, "\n%s:\n", title)
	}
	for _, line := range lines {
		sayf(w, "  %s%s", bullet, line)
	}
}
