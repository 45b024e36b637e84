package page

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/model/search"
	"github.com/tablelock/tablelock/internal/postgres"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	holdersPerPage = 50
	// waitersPerRow is how many an open row shows. The rest have a page of their own.
	waitersPerRow  = 20
	waitersPerPage = 100
	waitsPerRow    = 20
	longHeld       = "long-held"
)

// board is what the Locks view shows of a listing.
type board struct {
	rows  []row
	pager pager
	// others are the waiters whose holder is not listed.
	others []*admin.Waiter
	// totals counts the whole listing, whatever the filter.
	totals          totals
	statementsError string
}

type totals struct{ holders, waiters, stale, releasing, longHeld int }

// row is a holder with those who wait for it.
type row struct {
	*admin.Holder
	line []*admin.Waiter
	// named is the resource that the row is shown under.
	named lockengine.Resource
	// forWaiters marks a row that the filter shows only for those in its line.
	forWaiters bool
}

// boardFilter picks rows. A holder that matches brings all its waiters, and a waiter its holders.
// table, if set, is the one whose page this is.
type boardFilter struct{ text, state, table string }

// named returns the resource that the viewer asked about, and otherwise the main one.
func (f boardFilter) named(resources []lockengine.Resource) lockengine.Resource {
	var best []lockengine.Resource
	most := -1
	for _, r := range resources {
		if f.table != "" && r.Table != f.table {
			continue
		}
		n := 2 * search.Count(f.text, r.String())
		// The filter t1 means t1 rather than t10.
		if text := strings.Join(search.Words(f.text), " "); n > 0 && strings.HasSuffix(strings.ToLower(strings.TrimSuffix(r.Table, "`")), strings.ToLower(text)) {
			n++
		}
		if n > most {
			best, most = nil, n
		}
		if n == most {
			best = append(best, r)
		}
	}
	if len(best) == 0 {
		best = resources
	}
	return mainResource(best)
}

func (f boardFilter) hasText(l *lease.Lease) bool { return admin.Filter{Text: f.text}.Matches(l) }

func (f boardFilter) hasState(h *admin.Holder) bool {
	return f.state == "" || f.state == h.Shown || f.state == longHeld && h.LongHeld || f.state == "waiting" && h.Waiters > 0
}

func arrange(list admin.Listing, f boardFilter) board {
	b := board{statementsError: list.StatementsError, totals: totals{holders: len(list.Holders), waiters: len(list.Waiters)}}
	// wanted has the queue in which a waiter that matches waits, for each of its holders.
	wanted := make(map[string]lockengine.QueueKey)
	for _, w := range list.Waiters {
		if f.text != "" && f.hasText(w.Lease) {
			for _, id := range w.Behind {
				wanted[id] = cmp.Or(wanted[id], w.At)
			}
		}
	}
	rowOf := make(map[string]int)
	for i := range list.Holders {
		h := &list.Holders[i]
		b.totals.add(h)
		r := row{Holder: h, named: f.named(h.Resources), forWaiters: !f.hasText(h.Lease)}
		if !f.hasState(h) || r.forWaiters && wanted[h.ID] == "" {
			continue
		}
		if at := slices.IndexFunc(h.Resources, func(held lockengine.Resource) bool { return held.Queue() == wanted[h.ID] }); r.forWaiters && at >= 0 {
			r.named = h.Resources[at]
		}
		rowOf[h.ID], b.rows = len(b.rows), append(b.rows, r)
	}
	for i := range list.Waiters {
		w, listed := &list.Waiters[i], false
		for _, id := range w.Behind {
			if at, ok := rowOf[id]; ok && (!b.rows[at].forWaiters || f.hasText(w.Lease)) {
				b.rows[at].line, listed = append(b.rows[at].line, w), true
			}
		}
		if !listed && (f.state == "" || f.state == "waiting") && f.hasText(w.Lease) {
			b.others = append(b.others, w)
		}
	}
	slices.SortStableFunc(b.rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.urgency(), b.urgency()), cmp.Compare(a.named.Queue(), b.named.Queue()))
	})
	return b
}

func (t *totals) add(h *admin.Holder) {
	switch h.Shown {
	case admin.StateStale:
		t.stale++
	case admin.StateReleasing:
		t.releasing++
	}
	if h.LongHeld {
		t.longHeld++
	}
}

// urgency puts what may need a person on the first page, and then what holds someone up.
func (r row) urgency() int {
	switch {
	case r.Shown == admin.StateStale:
		return 0
	case r.LongHeld, len(r.Waits) > 0:
		return 1
	case len(r.line) > 0:
		return 2
	}
	return 3
}

func (c *call) board(f admin.Filter) (board, error) {
	list, err := c.service.Locks(c.ctx, c.who, f)
	return arrange(list, boardFilter{text: c.filter("q"), state: c.get("state"), table: f.Table}), err
}

func (c *call) locks() error {
	b, err := c.pageOfBoard()
	if err != nil {
		return err
	}
	return c.show(view{"Locks", "Locks", true}, c.locksView(b))
}

// pageOfBoard reads only the rows that it shows, unless its filter has to look at every waiter.
func (c *call) pageOfBoard() (board, error) {
	state := c.get("state")
	if c.filter("q") != "" || state == "waiting" {
		b, err := c.board(admin.Filter{})
		b.rows, b.pager = paged(b.rows, c.get("page"), holdersPerPage)
		return b, err
	}
	n, _ := strconv.ParseUint(c.get("page"), 10, 31) // Anything else is the first page.
	page, err := c.service.PageOfLocks(c.ctx, c.who, postgres.PageFilter{State: state, Page: int(n), Size: holdersPerPage, PerShape: waitersPerRow})
	b := arrange(page.Listing, boardFilter{state: state})
	b.totals = totals{page.Totals.Holders, page.Totals.Waiters, page.Totals.Stale, page.Totals.Releasing, page.LongHeld}
	b.pager = pagerOf(page.Matching, int(n), holdersPerPage)
	return b, err
}

// lengthOf counts a line's waiters, with those that were not read.
func lengthOf(line []*admin.Waiter) (n int) {
	for _, w := range line {
		n += 1 + w.Alike
	}
	return n
}

// waiters lists the whole line behind one holder, or the waiters without a listed holder.
func (c *call) waiters() error {
	b, err := c.board(admin.Filter{Table: c.get("table")})
	if err != nil {
		return err
	}
	title, line := "Waiters whose holder is not listed", b.others
	if id := c.get("holder"); id != "" {
		title, line = "Waiters behind a holder that has ended", nil
		if i := slices.IndexFunc(b.rows, func(r row) bool { return r.ID == id }); i >= 0 {
			title, line = "Waiters behind "+fmt.Sprint(b.rows[i].Who), b.rows[i].line
		}
	}
	line, p := paged(line, c.get("page"), waitersPerPage)
	return c.show(view{"Locks", title, true}, c.waitersView(title, line, p))
}

// isOpen reports whether a row shows its waiters. The address lists the rows that
// the viewer has flipped, from open on a table's page or after Expand all, and else from closed.
// A row that the filter shows for its waiters also starts open.
func (c *call) isOpen(r row) bool {
	return slices.Contains(c.r.Form["flip"], r.flipKey()) != (c.get("expand") != "" || c.r.URL.Path == "/table" || r.forWaiters)
}

// flipKey keeps a row that was opened before the filter was typed from being shut by it.
func (r row) flipKey() string {
	if r.forWaiters {
		return r.ID + ".waiters"
	}
	return r.ID
}

// withFirst returns the resources with one of them moved to the front.
func withFirst(first lockengine.Resource, all []lockengine.Resource) []lockengine.Resource {
	i := slices.Index(all, first)
	if i < 0 {
		return all
	}
	return slices.Concat(all[i:i+1], all[:i], all[i+1:])
}

// mainResource is the one that a row is named after: what the holder itself said that it writes.
func mainResource(resources []lockengine.Resource) lockengine.Resource {
	rank := func(r lockengine.Resource) (n int) {
		if r.Via != "" {
			n += 2
		}
		if r.Mode != lockengine.Exclusive {
			n++
		}
		return n
	}
	if len(resources) == 0 {
		return lockengine.Resource{}
	}
	return slices.MinFunc(resources, func(a, b lockengine.Resource) int { return rank(a) - rank(b) })
}

// awaited is the resource at whose line a waiter stands.
func awaited(w *admin.Waiter) lockengine.Resource {
	if i := slices.IndexFunc(w.Resources, func(r lockengine.Resource) bool { return r.Queue() == w.At }); i >= 0 {
		return w.Resources[i]
	}
	return mainResource(w.Resources)
}

// resourceList has a line for each of the first locks, with the shared one that a part implies on its table.
func resourceList(resources []lockengine.Resource) string { return resourceLines(resources, 25) }

func resourceLines(resources []lockengine.Resource, most int) string {
	var lines []string
	for i, r := range resources {
		if i == most {
			lines = append(lines, fmt.Sprintf("and %s more", number(len(resources)-most)))
			break
		}
		line := fmt.Sprintf("%s  %s", r.Mode, r)
		if r.AllParts {
			line += ", with all its parts"
		}
		if r.Via != "" {
			line += ", because it is " + r.Via
		}
		lines = append(lines, line)
		if implied := "S  " + r.Table; r.Source != "" && !slices.Contains(lines, implied) {
			lines = append(lines, implied)
		}
	}
	return strings.Join(lines, "\n")
}

func explainMode(r lockengine.Resource) string {
	switch {
	case r.Append:
		return "Append: it only adds rows. It steps aside when someone is about to work on the whole table."
	case r.Kind == lockengine.KindRebuild:
		return "Exclusive, but for reads and appends: a rebuild or backfill is copying rows."
	case r.BesideAppends:
		return "Exclusive, but for appends: it only changes rows that are already there."
	case r.Mode == lockengine.Shared && r.Kind == lockengine.KindRead:
		return "Shared: other readers may go beside it. Whatever writes these rows waits."
	case r.Mode == lockengine.Shared:
		return "Shared: others may share the table. Whatever needs the whole table waits."
	case r.Source != "":
		return "Exclusive: nothing else may use this source's part. Other sources go on beside it."
	}
	return "Exclusive: nothing else may use it until this holder is done."
}

func explainState(state string) string {
	switch state {
	case admin.StateStale:
		return "Stale: its process has stopped reporting. tablelock takes the lock over by itself, and Release now does so at once if ClickHouse is idle for it."
	case admin.StateReleasing:
		return "Releasing: it has ended or was aborted. The lock passes on as soon as ClickHouse has finished its work."
	case longHeld:
		return "Long-held: it has held for over three times this step's median of the last 30 days. It may be stuck, or just have more to do."
	}
	return "Held: it is running."
}

// stateNote says, under a holder's badge, what will happen to it next.
func stateNote(h *admin.Holder) string {
	switch {
	case h.Shown == admin.StateReleasing && slices.ContainsFunc(h.Waits, lease.Wait.IsFailing):
		return "waits for " + waitNoun(h.Waits) + ", failing"
	case h.Shown == admin.StateReleasing && len(h.Waits) > 0:
		return "waits for " + waitNoun(h.Waits)
	case h.Shown == admin.StateHeld && len(h.Waits) > 0:
		return "its workflow cannot be checked"
	case h.Shown != admin.StateStale:
		return ""
	case h.Class == lockengine.ClassOptimize:
		return "kept until its merge ends"
	case h.Silence() < h.TakeoverAfter:
		return "takeover in " + age(h.TakeoverAfter-h.Silence())
	}
	return "takeover is due"
}

func waitNoun(waits []lease.Wait) string {
	waits = distinctWaits(waits)
	kind := waits[0].Kind
	switch {
	case slices.ContainsFunc(waits, func(w lease.Wait) bool { return w.Kind != kind }):
		return count(len(waits), "thing")
	case kind == lease.WaitAcknowledgement:
		return "its process to stop"
	case kind == lease.WaitChild:
		return count(len(waits), "nested lease")
	case kind == lease.WaitBacklog:
		return "buffered rows"
	case kind == lease.WaitCheck:
		return "a check that works"
	}
	return count(len(waits), string(kind))
}

func heldFor(l *lease.Lease) time.Duration { return l.Now.Sub(*l.GrantedAt) }

func longestWait(line []*admin.Waiter) (longest time.Duration) {
	for _, w := range line {
		longest = max(longest, w.Now.Sub(w.RequestedAt))
	}
	return longest
}

// nameOf returns what a lease is called, and the words that go under that.
func nameOf(w lockengine.Who) (name, detail string) {
	switch w.Class {
	case lockengine.ClassOptimize:
		detail = "OPTIMIZE"
		if w.Maintenance {
			detail = "from the maintenance page"
		}
		return cmp.Or(w.Label, w.Job, "OPTIMIZE"), detail
	case lockengine.ClassChange:
		return cmp.Or(w.Label, w.Job, "A schema change"), "schema change"
	}
	if w.Transformation == w.Step {
		w.Transformation = ""
	}
	return cmp.Or(w.Job, w.Label, "Unnamed job"), joined(w.Step, w.Transformation)
}

// withoutFailure is a mutation's message for a place that shows its failure apart.
func withoutFailure(w lease.Wait) string {
	return strings.Replace(w.Message, ", and is failing: "+w.Failure, "", 1)
}
