package page

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"
	"github.com/google/uuid"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/event"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
)

func splitEdits(text string) (statement.Script, error) {
	if strings.TrimSpace(text) == "" {
		return statement.Script{}, lockengine.Errorf(lockengine.Invalid, "write a statement first")
	}
	return statement.Split([]byte(text), schemachange.MaxStatements)
}

func (c *call) editorText() string { return strings.ReplaceAll(c.get("sql"), "\r\n", "\n") }

// editResult is what the editor says of the statements that it has sent.
type editResult struct {
	done, failure string
	warnings      []string
}

// applyEdits submits the editor's statements in order, up to the first that is not
// applied. What was applied or is under way leaves the editor, and the rest stays.
func (c *call) applyEdits() error {
	text := c.editorText()
	script, err := splitEdits(text)
	if err != nil {
		return c.correct(err)
	}
	var last change.Change
	var result editResult
	ids := changeIDs(c.get("id"), script)
	for i, piece := range script.Pieces {
		rest := script.Rest(i)
		last, err = c.service.Changes.Submit(c.ctx, c.who, schemachange.Submission{ID: ids[i], SQL: piece.SQL})
		result.done, result.warnings = appliedSoFar(i, script), append(result.warnings, last.Warnings...)
		busy, isBusy := errors.AsType[*schemachange.BusyError](err)
		switch {
		case isBusy:
			return c.open(busyDialog(busy, piece.SQL, &rest), editorFields(text, result, true))
		case err != nil:
			refused := c.explain(err)
			if statusOf(refused.Code) >= http.StatusInternalServerError {
				return c.correct(err) // It may have been taken, so the form must keep its id.
			}
			return c.keepEdits(text, result, refused)
		case last.Status.Ended() && last.Error != nil:
			return c.keepEdits(text, result, last.Error)
		case last.Status != change.Applied:
			return c.tell(changeToast(last), editorFields(rest, result, true))
		}
		text = rest
	}
	result.done = appliedSoFar(len(script.Pieces), script)
	return c.tell(changeToast(last), editorFields(text, result, true))
}

// changeIDs derives each statement's id from the form's and from its own text. So after a lost answer,
// a statement that is sent again is not applied twice, wherever it then stands, and another is a new change.
func changeIDs(form string, script statement.Script) []string {
	ids, repeats := make([]string, len(script.Pieces)), make(map[string]int)
	for i, piece := range script.Pieces {
		text := statement.Redact(piece.SQL) // Anyone who sees the id could otherwise test guesses at a password.
		repeats[text]++
		ids[i] = lease.IDFor("editor", cmp.Or(form, uuid.NewString()), text, strconv.Itoa(repeats[text]))
	}
	return ids
}

func (c *call) keepEdits(text string, result editResult, why *lockengine.Error) error {
	result.failure = sentence(why.Message)
	c.aim("#editor-fields", "outerHTML")
	return c.render(http.StatusOK, editorFields(text, result, false))
}

// appliedSoFar says how many statements were applied, and what was skipped.
func appliedSoFar(applied int, script statement.Script) string {
	var said []string
	if applied > 0 {
		said = append(said, "Applied "+count(applied, "statement")+".")
	}
	for _, skipped := range script.Skipped {
		said = append(said, "Skipped the rollback section after “"+skipped.Marker+"”.")
	}
	return strings.Join(said, " ")
}

func (c *call) previewEdit() error {
	script, err := splitEdits(c.editorText())
	var preview change.Preview
	if err == nil {
		preview, err = c.service.Changes.DryRun(c.ctx, c.who, "", script.Pieces[0].SQL)
	}
	c.aim("#editor-result", "innerHTML")
	if err != nil {
		return c.render(http.StatusOK, notice(bad, sentence(c.explain(err).Message)))
	}
	if len(script.Pieces) > 1 {
		preview.Warnings = append(preview.Warnings, c.warningsOf(script.Rest(0))...)
	}
	return c.render(http.StatusOK, previewResult(preview, len(script.Pieces)))
}

// warningsOf looks past a script's first statement, because a swap usually comes last.
// It leaves out refusals: a statement may name a table that an earlier one creates.
func (c *call) warningsOf(statements string) (warnings []string) {
	batch, _ := c.service.Changes.DryRunBatch(c.ctx, c.who, schemachange.File{Content: []byte(statements)})
	for _, item := range batch.Items {
		if item.Preview != nil {
			warnings = append(warnings, item.Preview.Warnings...)
		}
	}
	return warnings
}

func (c *call) namedTable() (lockengine.Table, error) {
	return lockengine.ParseTable(c.get("name"), c.service.Config.DefaultDatabase)
}

func (c *call) askAbout(dialog func(lockengine.Table) templ.Component) error {
	t, err := c.namedTable()
	if err != nil {
		return err
	}
	return c.open(dialog(t))
}

func (c *call) askTruncate() error { return c.askAbout(truncateDialog) }
func (c *call) askOptimize() error { return c.askAbout(optimizeDialog) }
func (c *call) truncate() error    { return c.submitOnTable("TRUNCATE TABLE %s", false) }

func (c *call) optimize() error {
	if c.get("final") != "" {
		return c.submitOnTable("OPTIMIZE TABLE %s FINAL", true)
	}
	return c.submitOnTable("OPTIMIZE TABLE %s", true)
}

func (c *call) submitOnTable(format string, maintenance bool) error {
	t, err := c.namedTable()
	if err != nil {
		return err
	}
	sql := fmt.Sprintf(format, t.SQL())
	submitted, err := c.service.Changes.Submit(c.ctx, c.who, schemachange.Submission{ID: c.get("id"), SQL: sql, Maintenance: maintenance, TellWait: true})
	if busy, ok := errors.AsType[*schemachange.BusyError](err); ok {
		return c.open(busyDialog(busy, sql, nil))
	}
	if err != nil {
		return err
	}
	if submitted.Status == change.Waiting {
		return c.open(changeDialog(submitted))
	}
	return c.tell(changeToast(submitted))
}

func changeToast(ch change.Change) toast {
	t := endingOf(event.Event{
		Kind: event.ChangeEnded, Subject: ch.ID, Label: ch.Label, Tables: ch.Tables, Status: string(ch.Status), Job: ch.Job, Error: ch.Error,
	})
	if !ch.Status.Ended() {
		// The feed may bring the ending first, and this must not replace it.
		t.id, t.text = "", "You will be told here when it ends."
	}
	return t
}

func (c *call) acceptOffer() error {
	var deadline time.Time
	if limit, err := time.ParseDuration(c.get("limit")); err == nil {
		deadline = time.Now().Add(limit)
	}
	queued, err := c.service.Changes.Accept(c.ctx, c.who, c.get("id"), deadline)
	if err != nil {
		return c.refuse("Not queued", err)
	}
	return c.openQueued(queued)
}

// declineOffer may find the change queued: the answer to Run when free can have been lost.
func (c *call) declineOffer() error {
	declined, err := c.service.Changes.Decline(c.ctx, c.who, c.get("id"))
	switch {
	case err != nil:
		return err
	case declined.Job != "":
		return c.openQueued(declined)
	}
	return c.tell(toast{id: "change-" + declined.ID, tone: plain, title: "Change not queued", subject: declined.Label, text: "Nothing was changed."})
}

func (c *call) openQueued(queued change.Change) error {
	if c.r.Form.Has("rest") {
		return c.open(changeDialog(queued), editorFields(c.get("rest"), editResult{}, true))
	}
	return c.open(changeDialog(queued))
}

func (c *call) followChange() error {
	ch, err := c.service.Changes.Show(c.ctx, c.who, c.get("id"))
	if err != nil {
		return err
	}
	return c.render(http.StatusOK, changeDialog(ch))
}

// openChange shows how a change stands, or its offer if it has one.
func (c *call) openChange() error {
	ch, err := c.service.Changes.Show(c.ctx, c.who, c.get("id"))
	if err != nil {
		return err
	}
	if ch.Offer == nil || len(ch.Statements) == 0 {
		return c.open(changeDialog(ch))
	}
	busy := &schemachange.BusyError{Offer: ch.Offer, Err: &lockengine.Error{Table: ch.Table, Reason: ch.Reason}}
	statements := make([]string, len(ch.Statements))
	for i, s := range ch.Statements {
		statements[i] = s.SQL
	}
	return c.open(busyDialog(busy, strings.Join(statements, ";\n"), nil))
}

// whatNext says what becomes of a change that is left alone.
func whatNext(status change.Status) string {
	switch status {
	case change.Waiting:
		return "The table is busy. Unless you cancel the change, it runs if the table becomes free in the next seconds."
	case change.Offered:
		return "The table stayed busy, and nothing was changed. It runs only if you choose Run when free."
	case change.Queued:
		return "Unless you cancel the change, it runs when the table is free."
	case change.Running:
		return "It is too late to cancel it. You are told when it ends."
	case change.Busy:
		return "The table stayed busy, and nothing was changed."
	default:
		return ""
	}
}

func (c *call) cancelChange() error {
	cancelled, err := c.service.Changes.Cancel(c.ctx, c.who, c.get("id"))
	if err != nil {
		return c.refuse("Not cancelled", err)
	}
	if !cancelled.Status.Ended() {
		return c.tell(toast{tone: active, title: "Cancelling the " + string(cancelled.Kind), subject: cancelled.Label, text: "You will be told here when it has cleaned up."})
	}
	return c.tell(changeToast(cancelled))
}
