package page_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/schemachange"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestEachHolderShowsItsFactsAndState(t *testing.T) {
	cfg := calm()
	cfg.Timing.LongWait = time.Millisecond
	w := start(t, cfg)
	b := w.open(w.AdminToken, "/locks")
	b.see(".empty", "No table is locked")

	sales := w.table("sales")
	w.release(w.hold(job("nightly"), lockengine.Fact(sales)))
	long := w.hold(job("nightly"), lockengine.Fact(sales))
	w.sql(`UPDATE tablelock.leases SET granted_at = now() - interval '2 hours' WHERE id = $1`, long)
	queued, err := w.Service.Changes.Submit(t.Context(), w.Admin, schemachange.Submission{SQL: "ALTER TABLE sales ADD COLUMN c UInt8", Options: schemachange.Options{Queue: true}})
	require.NoError(t, err)
	teststack.Eventually(t, "the change is in the queue", func() bool {
		list, err := w.Service.Admin.List(t.Context(), admin.Filter{})
		return err == nil && len(list.Waiters) == 1 && list.Waiters[0].JobID != ""
	})
	w.ask(job("report"), lockengine.Read(sales))
	crm := w.hold(lockengine.Who{Job: "crm", Step: "load", Transformation: "dim_customer", Person: "ops@example.com"}, lockengine.Dimension("customers", "CRM"))
	history := w.hold(job("snapshots"), lockengine.History("customers", "CRM", ""))
	scratch := w.hold(job("trial"), lockengine.Test("margins"))
	stale := w.hold(job("dead"), lockengine.Fact("orders"))
	w.silence(stale)
	busy, statements := w.work(lockengine.Who{Label: "OPTIMIZE stock", Maintenance: true}, lockengine.Optimize("stock"))
	statements <- slowStatement
	w.awaitStatement(busy)
	const markup = `<img src=x onerror="throw 1">`
	odd := w.hold(job(markup), lockengine.Dimension("`<b>`", markup))

	// Nobody works on this task queue, so the workflow stays open.
	run, err := w.Temporal.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: "idle"}, "Idle")
	require.NoError(t, err)
	byRun, err := w.Service.Holder.Request(t.Context(), holder.Request{
		Request: lockengine.Fact("prices"), ByRun: true, Run: &lease.Run{Namespace: w.Env.TemporalNamespace, WorkflowID: run.GetID(), RunID: run.GetRunID()},
	})
	require.NoError(t, err)
	_, err = w.Service.Holder.Await(t.Context(), byRun.ID, nil)
	require.NoError(t, err)

	b.click("#refresh")
	b.see(row(byRun.ID)+" [data-label=Heartbeat]", "none")
	b.see(row(crm), w.Env.Database+".customers [CRM] X crm load · dim_customer ops@example.com", "ago etl-1:77 run · v1.2.3 Held 0")
	b.tip(row(crm)+" .lead a", "X "+w.Env.Database+".customers [CRM] S "+w.Env.Database+".customers")
	b.tip(row(crm)+" .mode", "Exclusive", "Other sources")
	b.tip(row(crm)+" .badge", "it is running")
	tokyo := w.lease(crm).GrantedAt.Add(9 * time.Hour).UTC().Format(time.TimeOnly)
	b.tip(row(crm)+" [data-label=Since] span", tokyo, "GMT+9")
	b.see(row(history), "[CRM] History")
	b.see(row(history)+" [data-label='Started by']", "–")
	b.see(row(scratch), "margins Scratch")
	b.see(row(busy), "S OPTIMIZE stock from the maintenance page", "1 longest")
	b.lacks(row(busy) + " [data-label=Holder] a")
	b.see(row(stale), "Stale takeover in")
	b.see(row(stale)+" .late", "1h 1")
	b.see(row(stale)+" button", "Release now")
	b.lacks(row(crm)+" button", "Release now")
	b.see(row(long), "Held Long-held held 2h", "2 waiting")
	b.see(row(odd), ".`<b>` ["+markup+"] X "+markup)
	b.see(".tallies", "8 holding 2 waiting 1 stale 0 releasing 1 long-held")
	assert.Equal(t, "holder-"+stale, b.value("document.querySelector('.holders tbody').id"), "trouble comes first")

	b.lacks(".waiters")
	b.focus(row(long) + " .flip")
	b.press(kb.Enter)
	tokyo = w.lease(long).GrantedAt.Add(9 * time.Hour).UTC().Format(time.TimeOnly)
	b.see(row(long)+" li:nth-child(1)", "1 "+queued.Label, "held by job nightly since", tokyo, "Long wait")
	b.see(row(long)+" li:nth-child(2)", "2 report S "+sales)
	b.lacks(row(long)+" li:nth-child(2)", "Long wait")
	b.accessible()

	b.fill("[name=q]", "REPORT")
	b.see(row(long), "nightly", "1 of 2 waiting", "2 report S "+sales)
	b.lacks(row(crm) + ", #others")
	b.lacks(".waiters", queued.Label)
	b.fill("[name=q]", "no such thing")
	b.see(".empty", "No lock matches", "“no such thing”", "8 holders and 2 waiters")

	b.fill("[name=q]", "")
	b.click(row(crm) + " [data-label=Holder] a")
	b.see("h1", "crm")
}

func TestRefreshKeepsFilterRowsFocusAndDialog(t *testing.T) {
	w := start(t, calm())
	first := w.hold(job("sales-load"), lockengine.Fact("sales"))
	other := w.hold(job("stock-load"), lockengine.Fact("stock"))
	w.ask(job("first-waiter"), lockengine.Fact("sales"))
	b := w.open(w.AdminToken, "/locks")
	b.press("/")
	b.see("[name=q]:focus")
	b.fill("[name=q]", "sales")
	b.gone(row(other))
	b.click(row(first) + " .flip")
	b.see(row(first)+" .waiters", "first-waiter")
	b.focus(row(first)+" button", "Abort")

	// A new row arrives above the one with the focus.
	above := w.hold(job("sales-archive"), lockengine.Fact("archive"))
	w.silence(above)
	b.see(row(above), "Stale")
	assert.Equal(t, "sales", b.value("document.querySelector('[name=q]').value"))
	b.lacks(row(other))
	b.see(row(first)+" button:focus", "Abort")

	b.press(" ")
	b.see("#dialog-content", "Abort this holder?", "sales-load")
	b.press("half typed")
	w.ask(job("second-waiter"), lockengine.Fact("sales"))
	b.see(row(first)+" .waiters", "first-waiter", "second-waiter")
	assert.Equal(t, "half typed", b.value("document.querySelector('dialog[open] :focus').value"))
	b.press(kb.Escape)
	b.see(row(first)+" button:focus", "Abort")
	assert.Equal(t, lease.Held, w.lease(first).State)
}

func TestLongListsArePaged(t *testing.T) {
	w := start(t, calm())
	var ids []string
	for i := range 52 {
		ids = append(ids, w.ask(job(fmt.Sprint("holder-", i)), lockengine.Dimension("customers", fmt.Sprint("S", i))))
	}
	for _, id := range ids {
		_, err := w.Service.Holder.Await(t.Context(), id, nil)
		require.NoError(t, err)
	}
	for i := range 22 {
		w.ask(job(fmt.Sprint("waiter-", i+1)), lockengine.Dimension("customers", "S51"))
	}
	b := w.open(w.AdminToken, "/locks")
	b.see(".pages", "1–50 of 52")
	b.click("#expand")
	b.see(row(ids[51])+" .waiters", "20 waiter-20")
	b.lacks(".waiters", "waiter-21")
	b.click("a", "Show all 22 waiters")
	b.see(".waiters", "22 waiter-22")
	b.visit("/locks")
	b.click("a", "Next")
	b.see(".pages", "51–52 of 52")
	b.see(row(ids[50]))
}

func TestFailureIsNeverShownAsEmpty(t *testing.T) {
	w := start(t, calm())
	b := w.open(w.AdminToken, "/locks")
	b.see(".empty", "No table is locked")
	w.sql(`ALTER TABLE tablelock.leases RENAME TO away`)
	b.click("#refresh")
	b.see("#failure", "Cannot load", "PostgreSQL", "Retry")
	b.lacks(".empty")
	b.visit("/locks")
	b.see("#failure", "Cannot load", "Retry")
	b.lacks(".empty")
	b.accessible()

	w.sql(`ALTER TABLE tablelock.away RENAME TO leases`)
	id := w.hold(job("load"), lockengine.Fact("sales"))
	// The page also tries again by itself, so the button may be hidden by now.
	b.until("(document.querySelector('#failure button').click(), true)")
	b.see(row(id))
	b.lacks("#failure")

	require.NoError(t, w.Close())
	b.click("#refresh")
	b.see("#failure", "did not answer", "may no longer be true")
	b.see(row(id))
	b.click(row(id)+" button", "Abort")
	b.toast("No answer from the server")
}

func TestOutagesOfClickHouse(t *testing.T) {
	useBrowser(t)
	env := teststack.Private(t, devstack.Options{Cluster: true, NoTemporal: true, NoPostgres: true})
	cfg := calm()
	cfg.ClickHouse.Cluster = "replicas"
	w := &world{servertest.StartOn(t, env, cfg), t}
	ending, staying := w.hold(job("ending"), lockengine.Fact("sales")), w.hold(job("staying"), lockengine.Fact("stock"))
	w.silence(staying)
	require.NoError(t, env.Stack.ClickHouse[1].Kill())
	_, err := w.Service.Holder.Release(t.Context(), ending, lease.Done, "")
	require.NoError(t, err)

	b := w.open(w.AdminToken, "/locks")
	b.see(row(ending), "Releasing", "does not answer")
	b.click(row(ending)+" button", "Declare gone")
	b.see("#dialog-content", "may still be writing")
	b.click("dialog button", "Declare gone")
	b.toast("Replica declared gone")
	b.gone(row(ending))

	require.NoError(t, env.Stack.ClickHouse[0].Kill())
	b.see(".notice", "Statements are unknown")
	b.see(row(staying)+" [data-label=Statements]", "unknown")
	b.lacks("button", "Release now")
	b.click(row(staying) + " .lead a")
	b.see("#columns", "ClickHouse cannot be asked")
	b.see(row(staying), "Stale")
}

func TestPeopleSeeOnlyWhatTheyMayOpen(t *testing.T) {
	cfg := calm()
	cfg.Areas.Lake = []string{"raw"}
	w := start(t, cfg)
	sales, raw := w.table("sales"), w.table("raw")
	id := w.hold(job("secret-job"), lockengine.Fact(sales))
	w.silence(id)
	const sections = "[...document.querySelectorAll('.bar nav a')].map(a => a.innerText).join()"

	viewer := w.open(w.Token(t, "viewer@example.com", access.LocksView), "/locks")
	viewer.see(row(id), "secret-job", "Stale")
	viewer.lacks(row(id) + " .buttons button")
	assert.Equal(t, "Locks,Tables,Jobs,Timeline,Dataflows", viewer.value(sections))
	for _, action := range []string{"abort", "release"} {
		assert.Contains(t, viewer.value(fmt.Sprintf("fetch('/locks/%s?lease=%s', {method: 'POST'}).then(r => r.text())", action, id)), "lacks the permission locks:manage")
	}
	assert.Equal(t, lease.Held, w.lease(id).State)
	viewer.visit("/table?name=" + sales)
	viewer.see("#line", "secret-job")
	viewer.lacks("#editor, button.risky")
	for _, path := range []string{"/audit", "/users", "/roles", "/tokens"} {
		viewer.visit(path)
		viewer.see("main", "Not permitted")
	}

	editor := w.open(w.Token(t, "editor@example.com", access.EditWarehouse), "/tables?q="+w.Env.Database)
	assert.Equal(t, "Tables,Jobs,Dataflows", editor.value(sections))
	editor.see("tr", sales, "Stale 1 holder")
	editor.lacks("tr", raw)
	editor.click("a", sales)
	editor.see("#editor")
	editor.lacks("#line")
	for _, path := range []string{"/locks", "/locks/waiters", "/timeline", "/table?name=" + raw} {
		editor.visit(path)
		editor.see("main", "Not permitted", "lacks the permission")
		editor.lacks("main", "secret-job")
	}
	editor.accessible()
}

func TestAClickHouseThatHangsIsReportedInPlainWords(t *testing.T) {
	useBrowser(t)
	env := teststack.New(t)
	address, err := url.Parse(env.ClickHouseURL)
	require.NoError(t, err)
	var hang sync.RWMutex
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: address.Scheme, Host: address.Host})
	relay.ErrorLog = log.New(io.Discard, "", 0)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hang.RLock()
		defer hang.RUnlock()
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	address.Host = front.Listener.Addr().String()
	env.ClickHouseURL = address.String()
	w := &world{servertest.StartOn(t, env, calm()), t}
	w.hold(job("load"), lockengine.Fact("sales"))
	b := w.open(w.AdminToken, "/locks")

	hang.Lock()
	defer hang.Unlock()
	b.click("#refresh")
	b.see(".notice", "Statements are unknown", "no answer came in time")
	b.plain()
}
