package page_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/tablelock/tablelock/lockengine"
)

func TestLargeHoldersAndLongNamesOnAPhone(t *testing.T) {
	w := start(t, calm())
	var tables []string
	for i := range 40 {
		tables = append(tables, fmt.Sprint("model_", i+1))
	}
	long := strings.Repeat("customer_orders_", 4)
	wide, ended := w.hold(job("dbt"), lockengine.Fact(tables...)), w.hold(job("quick"), lockengine.Fact(long))
	w.ask(job("report"), lockengine.Read("model_7"))
	b := w.open(w.AdminToken, "/locks")
	b.do(chromedp.EmulateViewport(390, 600, chromedp.EmulateMobile, chromedp.EmulateTouch))

	b.tap(row(wide)+" .chip", "+39")
	b.see("#tip", "model_1 ", "more")
	b.tap("h1")
	b.gone("#tip")

	b.click(row(ended)+" button", "Abort")
	b.see("#dialog-content", "quick")
	w.release(ended)
	b.click("dialog button", "Abort holder & release")
	b.see(".toast", "Not aborted", long)
	b.inSight(".toast [data-dismiss]")
	b.plain()

	b.fill("[name=q]", "report")
	b.see(row(wide)+" .lead a", ".model_7")
	b.fill("[name=q]", "model_4")
	b.until(find(row(wide)+" .lead a") + "?.innerText.endsWith('.model_4')")
	b.fill("[name=q]", "model_33")
	b.see(row(wide)+" .lead a", ".model_33")
	b.click(row(wide)+" button", "Abort")
	b.see("#dialog-content", "Locks X "+w.Env.Database+".model_33", "and 37 more")
	b.inSight("dialog dd", "dbt")
	b.inSight("dialog button", "Abort holder & release")
	b.screenshot()
	b.mouse(".toast [data-dismiss]")
	b.gone(".toast")
	b.see("dialog[open] :focus")

	b.visit("/table?name=" + w.Env.Database + ".model_20")
	b.see(row(wide)+" .lead a", ".model_20")

	w.sql(`UPDATE tablelock.leases SET asked_at = asked_at - interval '30 minutes', granted_at = granted_at - interval '30 minutes' WHERE id = $1`, wide)
	b.visit("/timeline?name=" + w.Env.Database + ".model_20")
	b.tap("rect.hold")
	b.see("#tip", "dbt")
	b.screenshot()
}
