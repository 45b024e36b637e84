package page_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/test/kit/teststack"
)

// browser is shared by the tests that are running, and closed with the last of them.
var browser struct {
	sync.Mutex
	ctx   context.Context
	close func()
	users int
}

// useBrowser makes the test parallel. Every such test registers before any goes on, so Chromium starts once.
func useBrowser(t *testing.T) {
	t.Helper()
	holdBrowser(t)
	t.Parallel()
}

func holdBrowser(t testing.TB) {
	t.Helper()
	browser.Lock()
	defer browser.Unlock()
	if browser.users == 0 {
		// The shell has no window to draw, and so needs far less processor time.
		path, err := exec.LookPath("chromium-headless-shell")
		if err != nil {
			path, err = exec.LookPath("chromium")
		}
		require.NoError(t, err, "the page's tests need chromium on PATH")
		// Without UserDataDir, chromedp makes an empty folder and removes it afterwards.
		options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(path), chromedp.WSURLReadTimeout(teststack.Timeout), chromedp.Flag("no-sandbox", os.Geteuid() == 0)}
		for flag := range strings.FieldsSeq("headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync disable-dev-shm-usage") {
			options = append(options, chromedp.Flag(flag, true))
		}
		allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
		ctx, cancel := chromedp.NewContext(allocator)
		browser.ctx, browser.close = ctx, func() { cancel(); stop() }
		require.NoError(t, chromedp.Do(ctx))
	}
	browser.users++
	t.Cleanup(func() {
		browser.Lock()
		defer browser.Unlock()
		if browser.users--; browser.users == 0 {
			browser.close()
		}
	})
}

// tab has cookies of its own, and is in Tokyo.
type tab struct {
	t    testing.TB
	ctx  context.Context
	base string
}

// newTab fails the test if a script throws or the content security policy blocks something.
func newTab(t testing.TB, base string) *tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(browser.ctx, chromedp.WithNewBrowserContext())
	b := &tab{t: t, ctx: ctx, base: base}
	messages := chromedp.Console(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			assert.False(t, m.Type == chromedp.ConsoleException || strings.Contains(m.Text, "Content Security Policy"), "the console says: %s", m.Text)
		}
	})
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := evaluate[string](b, "location.href + '\\n' + document.body.innerText")
			t.Logf("the tab shows %s", text)
		}
		cancel()
		reading.Wait()
	})
	b.do(chromedp.EmulateViewport(1440, 900))
	_, err := chromedp.Call(ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: "Asia/Tokyo"})
	require.NoError(t, err)
	_, err = chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	require.NoError(t, err)
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, teststack.Timeout)
	defer cancel()
	require.NoError(b.t, chromedp.Do(ctx, steps...))
}

func evaluate[T any](b *tab, script string) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, teststack.Timeout)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
}

func (b *tab) value(script string) string {
	b.t.Helper()
	text, err := evaluate[string](b, script)
	require.NoError(b.t, err, script)
	return text
}

// until tries again after an error too, since a script cannot run between two pages.
func (b *tab) until(script string) {
	b.t.Helper()
	teststack.Eventually(b.t, script, func() bool {
		ok, _ := evaluate[bool](b, "document.readyState == 'complete' && !!("+script+")")
		return ok
	})
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return string(quoted)
}

// find is a script for the first visible element that matches and has all the texts.
func find(selector string, texts ...string) string {
	list, _ := json.Marshal(append([]string{""}, texts...))
	return fmt.Sprintf(`[...document.querySelectorAll(%s)].find(e => e.checkVisibility() && %s.every(t => (e.innerText ?? "").replace(/\s+/g, " ").includes(t)))`, quote(selector), list)
}

func (b *tab) visit(path string) { b.t.Helper(); b.do(chromedp.Navigate(b.base + path)) }

func (b *tab) see(selector string, texts ...string) { b.t.Helper(); b.until(find(selector, texts...)) }

func (b *tab) gone(selector string, texts ...string) {
	b.t.Helper()
	b.until("!" + find(selector, texts...))
}

// lacks does not wait: call it once the view is known to be there.
func (b *tab) lacks(selector string, texts ...string) {
	b.t.Helper()
	assert.Empty(b.t, b.value(find(selector, texts...)+`?.outerHTML ?? ""`))
}

// act finds and acts in one step, so that a refresh cannot come between.
func (b *tab) act(element, action string) {
	b.t.Helper()
	b.until(fmt.Sprintf("(e => e && !e.disabled && (e.focus(), %s, true))(%s)", action, element))
}

func (b *tab) click(selector string, texts ...string) {
	b.t.Helper()
	b.act(find(selector, texts...), "e.click()")
}

func (b *tab) focus(selector string, texts ...string) {
	b.t.Helper()
	b.act(find(selector, texts...), "0")
}

func (b *tab) fill(selector, text string) {
	b.t.Helper()
	b.act(find(selector), "e.value = "+quote(text)+", e.dispatchEvent(new Event('input', {bubbles: true}))")
}

func (b *tab) press(keys string) { b.t.Helper(); b.do(chromedp.KeyEvent(keys)) }

// tip checks what an element says when the keyboard reaches it.
func (b *tab) tip(selector string, texts ...string) {
	b.t.Helper()
	b.focus(selector)
	b.see("#tip", texts...)
}

// centre returns the middle of an element, once that is in the window.
func (b *tab) centre(selector string, texts ...string) (x, y float64) {
	b.t.Helper()
	b.see(selector, texts...)
	at, err := evaluate[[2]float64](b, `(e => (e.scrollIntoView({block: "nearest"}), (r => [r.x + r.width / 2, r.y + r.height / 2])(e.getBoundingClientRect())))(`+find(selector, texts...)+")")
	require.NoError(b.t, err)
	return at[0], at[1]
}

// mouse clicks as a user does, which fails where the element is covered, inert or off the screen.
func (b *tab) mouse(selector string, texts ...string) {
	b.t.Helper()
	b.do(chromedp.MouseClickXY(b.centre(selector, texts...)))
}

// tap touches an element, and returns once the browser has turned that into a click.
func (b *tab) tap(selector string, texts ...string) {
	b.t.Helper()
	b.value(`window.tapped = false; document.addEventListener("click", () => tapped = true, {once: true}); ""`)
	b.do(chromedp.TapXY(b.centre(selector, texts...)))
	b.until("tapped")
}

// inSight checks, without scrolling, that nothing covers or clips an element.
func (b *tab) inSight(selector string, texts ...string) {
	b.t.Helper()
	b.see(selector, texts...)
	assert.Equal(b.t, "true", b.value(`(e => (r => String(e.contains(document.elementFromPoint(r.x + r.width / 2, r.y + r.height / 2))))(e.getBoundingClientRect()))(`+find(selector, texts...)+")"), selector)
}

// plain checks that the tab shows nothing that was written for programmers or for the command line.
func (b *tab) plain() {
	b.t.Helper()
	assert.NotRegexp(b.t, `context deadline|'tablelock |Stack trace|0x0000|(?i:lease|job) [0-9a-f]{8}-`, b.value("document.body.innerText"))
}

// screenshotsVar names a folder for pictures of what the tests see.
const screenshotsVar = "TABLELOCK_TEST_SCREENSHOTS"

func (b *tab) screenshot() {
	b.t.Helper()
	if dir := os.Getenv(screenshotsVar); dir != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		require.NoError(b.t, err)
		name := fmt.Sprintf("%s-%d.png", strings.ReplaceAll(b.t.Name(), "/", "-"), time.Now().UnixMilli())
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, name), picture, 0o600))
	}
}

// toast waits for one and dismisses it, so that the next is not mistaken for it.
func (b *tab) toast(texts ...string) {
	b.t.Helper()
	b.act(find(".toast", texts...)+"?.querySelector('[data-dismiss]')", "e.click()")
}

// accessible runs axe-core on what is showing: light at full width, then dark on a phone, which must not scroll sideways.
func (b *tab) accessible() {
	b.t.Helper()
	if b.value("typeof axe") == "undefined" {
		source, err := os.ReadFile(filepath.Join(teststack.NPM(b.t, "axe", "axe-core@4.14.1"), "node_modules/axe-core/axe.min.js"))
		require.NoError(b.t, err)
		b.value(string(source) + `;""`)
	}
	for _, look := range []struct {
		scheme string
		width  int64
	}{{"dark", 390}, {"light", 1440}} {
		b.do(chromedp.EmulateViewport(look.width, 900))
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}},
		})
		require.NoError(b.t, err)
		assert.Empty(b.t, b.value(`axe.run({preload: false, resultTypes: ["violations"]}).then(r => r.violations
			.filter(v => ["serious", "critical"].includes(v.impact))
			.flatMap(v => v.nodes.map(n => v.id + ": " + n.html + " " + n.failureSummary)).join("\n"))`), look.scheme)
		assert.Equal(b.t, "false", b.value("String(document.documentElement.scrollWidth > innerWidth)"), "it scrolls sideways at %d pixels", look.width)
		b.screenshot()
	}
}
