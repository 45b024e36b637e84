package page_test

import (
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/api/page"
	"github.com/tablelock/tablelock/test/kit/servertest"
)

func TestAnAdminLetsSomeoneInAndOut(t *testing.T) {
	w := start(t, calm())
	admin := w.open(w.AdminToken, "/roles")
	admin.click("button", "Add role")
	admin.fill("dialog [name=name]", "night shift")
	admin.click("dialog [value='locks:view']")
	admin.click("dialog button", "Save")
	admin.see("dialog .form-error", "letters, digits")
	admin.accessible()
	admin.fill("dialog [name=name]", "night-shift")
	admin.click("dialog button", "Save")
	admin.see("tr", "night-shift locks:view")

	admin.click("a", "Users")
	admin.click("button", "Add user")
	admin.fill("dialog [name=email]", "ops@example.com")
	admin.click("dialog [value=night-shift]")
	admin.click("dialog button", "Save")
	admin.see("tr", "ops@example.com night-shift")
	admin.click("[hx-get='/tokens/new?email=ops%40example.com']")
	admin.click("dialog button", "Make the token")
	admin.see("#secret")
	token := admin.value("document.getElementById('secret').value")
	admin.press(kb.Escape)
	admin.until("!document.getElementById('secret')")

	b := newTab(t, w.URL)
	b.visit("/timeline?period=6h")
	b.fill("[name=token]", "tlk_wrong")
	b.press(kb.Enter)
	b.see(".notice", "unknown, revoked or expired")
	b.accessible()
	b.fill("[name=token]", token)
	b.press(kb.Enter)
	b.see("[aria-current]", "6h")
	assert.Empty(t, b.value("document.cookie"), "scripts cannot read the sign-in")

	admin.click("a", "Tokens")
	admin.see(".tokens tr:first-child", "ops@example.com")
	admin.fill("[name=q]", " BOOTSTRAP ")
	admin.gone("tr", "ops@example.com")
	admin.click("button", "Revoke")
	admin.see("#dialog-content", "admin@example.com", "the token that you are using", "last working token of any admin")
	admin.screenshot()
	admin.press(kb.Escape)
	admin.fill("[name=q]", "nobody")
	admin.see(".empty", "No token matches", "“nobody”")
	admin.click("a", "Clear the filter")
	admin.click(".tokens:has(tr + tr) tr:first-child button", "Revoke")
	admin.see("#dialog-content", "ops@example.com")
	admin.lacks("dialog .notice")
	admin.click("dialog button", "Revoke token")
	admin.see("tr", "ops@example.com", "Revoked")
	b.click("#refresh")
	b.see("#failure", "sign-in has ended")
	b.see("#failure a[href='/sign-in']", "Sign in")

	admin.click("a", "Users")
	admin.click("[hx-get='/users/remove?email=admin%40example.com']")
	admin.click("dialog button", "Remove user")
	admin.see("#dialog-content", "This is you", "would leave no admin")
	admin.press(kb.Escape)
	admin.click("[hx-get='/users/edit']")
	admin.fill("dialog [name=email]", "ops@example.com")
	admin.click("dialog button", "Save")
	admin.see("#dialog-content", "ops@example.com is already a user.")
	admin.plain()

	admin.visit("/audit")
	admin.fill("[name=outcome]", "conflict")
	admin.gone("tr", "Done")
	admin.see("tr", "User add ops@example.com")
	admin.fill("[name=action]", "user_remove")
	admin.fill("[name=person]", " Admin@example.com ")
	admin.gone("tr", "User add")
	admin.see("tr", "User remove admin@example.com", "would leave no admin", "Conflict")
	admin.fill("[name=outcome]", "done")
	admin.see(".empty", "No record matches", "the person “Admin@example.com”, the action User remove, the outcome Done")
	admin.click("button", "Sign out")
	admin.see("h1", "Sign in")
	admin.visit("/users")
	admin.see("h1", "Sign in")
	assert.NotContains(t, w.Log(), token)
}

func TestRequestsWithoutABrowser(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, calm())
	send := func(method, address string, form url.Values, header http.Header) (int, http.Header, string) {
		r, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form.Encode()))
		require.NoError(t, err)
		r.Header = header
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		answer, err := http.DefaultTransport.RoundTrip(r)
		require.NoError(t, err)
		defer answer.Body.Close()
		body, err := io.ReadAll(answer.Body)
		require.NoError(t, err)
		return answer.StatusCode, answer.Header, string(body)
	}

	link, err := page.SignInLink(t.Context(), s.Service, s.URL, s.AdminToken)
	require.NoError(t, err)
	assert.NotContains(t, link, s.AdminToken)
	_, header, _ := send("GET", link, nil, http.Header{})
	cookie, _, _ := strings.Cut(header.Get("Set-Cookie"), ";")
	require.NotEmpty(t, cookie)
	_, header, body := send("GET", link, nil, http.Header{})
	assert.Empty(t, header.Get("Set-Cookie"), "a link works once")
	assert.Contains(t, body, "has been used")
	assert.Contains(t, header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self'; style-src 'self';")

	user := url.Values{"email": {"new@example.com"}}
	for _, from := range []http.Header{{"Sec-Fetch-Site": {"cross-site"}}, {"Sec-Fetch-Site": {"same-site"}}, {"Origin": {"https://other.example.com"}}} {
		from.Set("Cookie", cookie)
		status, _, _ := send("POST", s.URL+"/users/edit", user, from)
		assert.Equal(t, http.StatusForbidden, status)
	}
	_, _, body = send("POST", s.URL+"/users/edit", user, http.Header{"Cookie": {cookie}, "Sec-Fetch-Site": {"same-origin"}})
	assert.Contains(t, body, "User added")

	for next, want := range map[string]string{
		"/jobs?mine=1": "/jobs?mine=1", "//other.example.com": "/", `/\other.example.com`: "/", "https://other.example.com": "/", "/\t/other.example.com": "/",
	} {
		_, header, _ := send("POST", s.URL+"/sign-in", url.Values{"token": {s.AdminToken}, "next": {next}}, http.Header{})
		assert.Equal(t, want, header.Get("Location"))
	}
	for path, want := range map[string]int{
		"/nowhere": 404, "/job?id=none": 404, "/table?name=": 400, "/table?name=absent": 200, "/locks?q=%00": 400, "/locks?page=-4&state=x": 200,
		"/timeline?period=x&to=y": 200, "/audit?cursor=x": 200, "/static/": 404, "/static/old/vendor": 404, "/static/old/live.js": 200,
	} {
		status, _, _ := send("GET", s.URL+path, nil, http.Header{"Cookie": {cookie}})
		assert.Equal(t, want, status, path)
	}

	_, err = s.Service.Holder.DB.Pool().Exec(t.Context(), `UPDATE tablelock.sign_ins SET expires_at = now()`)
	require.NoError(t, err)
	_, header, _ = send("GET", s.URL+"/locks", nil, http.Header{"Cookie": {cookie}})
	assert.Equal(t, "/sign-in?next=%2Flocks", header.Get("Location"))
}

func TestCheckingADataflow(t *testing.T) {
	w := start(t, calm())
	b := w.open(w.Token(t, "nobody@example.com"), "/")
	b.see("main", "You have no role yet", "nobody@example.com", "an admin can give you")
	b.screenshot()
	b.click("main a", "Check a dataflow")
	b.see("h1", "Check a dataflow")
	upload := func(path string) {
		path, err := filepath.Abs(path)
		require.NoError(t, err)
		b.do(chromedp.SetUploadFiles(chromedp.CSS("[name=file]"), []string{path}))
		b.click("button", "Check")
	}
	upload("../../dataflow/testdata/share-of-total.ktr")
	b.see(".finding", "Certain stall", "10,000", "Blocking step")
	b.see(".flow svg text")
	b.accessible()

	job := filepath.Join(t.TempDir(), "job.kjb")
	require.NoError(t, os.WriteFile(job, []byte("<job><entries><entry><name>load</name><type>TRANS</type></entry></entries></job>"), 0o600))
	upload(job)
	b.see("#report .notice.warn", "load", "was not checked")
	b.lacks("#report .notice.good")

	require.NoError(t, os.WriteFile(job, []byte("<job><entries></entries></job>"), 0o600))
	require.NoError(t, os.Chtimes(job, time.Time{}, time.Now().Add(time.Minute)))
	b.click("button", "Check")
	b.see("#report", "has changed since you chose it")
	b.lacks(".toast")
	b.lacks("#report", "was not checked")
	upload(job)
	b.see("#report .notice.good")

	broken := filepath.Join(t.TempDir(), "broken.ktr")
	require.NoError(t, os.WriteFile(broken, []byte("<transformation>\n<step></transformation>"), 0o600))
	upload(broken)
	b.see("#report .notice", "broken.ktr", "2")
	b.lacks(".finding")
}
