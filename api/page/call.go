package page

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/a-h/templ"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/dataflow"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// call is one request.
type call struct {
	*site
	ctx context.Context
	w   http.ResponseWriter
	r   *http.Request
	// who is the zero Principal, which may do nothing, until signedIn has run.
	who access.Principal
	// idleSince is set by unlessIdle.
	idleSince string
}

// handler answers a call, or returns an error before it has written anything.
type handler func(*call) error

const (
	maxForm = 4 << 20
	// viewTimeout turns a service that hangs into the error state.
	viewTimeout = 15 * time.Second
)

func (s *site) handle(h handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{site: s, ctx: r.Context(), w: w, r: r}
		if r.Method == http.MethodGet {
			var cancel context.CancelFunc
			c.ctx, cancel = context.WithTimeout(c.ctx, viewTimeout)
			defer cancel()
		}
		err := c.readForm()
		if err == nil {
			err = h(c)
		}
		if err != nil {
			c.fail(err)
		}
	})
}

// readForm leaves a multipart body unread, for a handler that knows who sent it.
func (c *call) readForm() error {
	limit := int64(maxForm)
	if strings.HasPrefix(c.r.Header.Get("Content-Type"), "multipart/") {
		limit += dataflow.MaxFileSize
	}
	c.r.Body = http.MaxBytesReader(c.w, c.r.Body, limit)
	if err := c.r.ParseForm(); err != nil {
		return lockengine.Errorf(lockengine.Invalid, "cannot read the request: %v", err)
	}
	for _, values := range c.r.Form {
		if text := strings.Join(values, " "); !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			return lockengine.Errorf(lockengine.Invalid, "the request holds something that is not text")
		}
	}
	return nil
}

// get returns a field of the address or of the posted form.
func (c *call) get(name string) string { return c.r.Form.Get(name) }

// here returns the present address with some fields replaced. An empty value removes its field.
func (c *call) here(pairs ...string) string {
	return withFields(c.r.URL.Path, c.r.URL.Query(), pairs)
}

// link returns an address with the given names and values, less the empty ones.
func link(path string, pairs ...string) string { return withFields(path, url.Values{}, pairs) }

func withFields(path string, query url.Values, pairs []string) string {
	for i := 0; i < len(pairs); i += 2 {
		if query.Del(pairs[i]); pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}

func (c *call) byScript() bool  { return c.r.Header.Get("HX-Request") != "" }
func (c *call) isRefresh() bool { return c.r.Header.Get("HX-Target") == "live" }

func (c *call) render(status int, parts ...templ.Component) error {
	c.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	c.w.WriteHeader(status)
	_ = templ.Join(parts...).Render(context.WithoutCancel(c.ctx), c.w) // It fails only when the browser has left.
	return nil
}

// view is a whole page.
type view struct {
	section, title string
	// live makes the browser ask for it again every few seconds.
	live bool
}

// show answers with a view's content: alone for a refresh, and otherwise in its frame.
func (c *call) show(v view, content templ.Component) error {
	if c.isRefresh() {
		return c.render(http.StatusOK, content)
	}
	return c.render(http.StatusOK, c.frame(v, content, ""))
}

func (c *call) aim(target, swap string) {
	c.w.Header().Set("HX-Retarget", target)
	c.w.Header().Set("HX-Reswap", swap)
}

// open answers by opening a dialog, or replacing the one that is open.
func (c *call) open(parts ...templ.Component) error {
	c.aim("#dialog-content", "innerHTML")
	return c.render(http.StatusOK, parts...)
}

// tell answers with a toast, which closes the dialog that asked and refreshes the view.
func (c *call) tell(t toast, more ...templ.Component) error {
	c.aim("#toasts", "beforeend")
	return c.render(http.StatusOK, append(more, t.html())...)
}

// refuse answers a dialog whose action did not happen. It closes the dialog, unless trying again can help.
func (c *call) refuse(title string, err error) error {
	e := c.explain(err)
	if e.Code == lockengine.Invalid || statusOf(e.Code) >= http.StatusInternalServerError {
		c.aim("#toasts", "beforeend")
		return c.render(statusOf(e.Code), refusal(title, e).html())
	}
	return c.tell(refusal(title, e))
}

// correct answers with an error inside the form that asked, which keeps what was typed.
func (c *call) correct(err error) error {
	e := c.explain(err)
	c.aim("find .form-error", "innerHTML")
	return c.render(statusOf(e.Code), notice(bad, sentence(e.Message)))
}

func (c *call) redirect(to string) error {
	if c.byScript() {
		c.w.Header().Set("HX-Redirect", to)
		return nil
	}
	http.Redirect(c.w, c.r, to, http.StatusSeeOther)
	return nil
}

func (c *call) fail(err error) {
	e := c.explain(err)
	status, message := statusOf(e.Code), sentence(e.Message)
	told := refusal("That did not work", e)
	if stale, ok := errors.AsType[*signInError](err); ok {
		told.id, told.way = "sign-in", stale.way
	}
	switch {
	case c.isRefresh():
		c.w.Header().Set("Tablelock-Way-Out", string(told.way))
		c.w.Header().Set("Tablelock-Error", string(e.Code))
		http.Error(c.w, message, status)
	case c.byScript():
		// With such a status, the dialog that asked stays open.
		c.aim("#toasts", "beforeend")
		_ = c.render(status, told.html())
	case status >= http.StatusInternalServerError:
		// It stays live, so the view appears by itself when the service is back.
		_ = c.render(status, c.frame(view{title: "Cannot load", live: c.r.Method == http.MethodGet}, templ.NopComponent, message))
	default:
		title := http.StatusText(status)
		if status == http.StatusForbidden {
			title = "Not permitted"
		}
		_ = c.render(status, c.frame(view{title: title}, deadEnd(title, message), ""))
	}
}

// explain repeats only errors that were written for users. Any other may name
// hosts or accounts, and goes to the log alone.
func (c *call) explain(err error) *lockengine.Error {
	e, coded := errors.AsType[*lockengine.Error](err)
	if (!coded || e.Code == lockengine.Unavailable || e.Code == lockengine.Internal) && c.r.Context().Err() == nil {
		c.log.Error("page request failed", zap.String("route", c.r.Pattern), zap.Error(err))
	}
	switch {
	case coded:
		return e
	case errors.Is(err, context.DeadlineExceeded):
		return lockengine.Errorf(lockengine.Unavailable, "a service that tablelock needs did not answer in time; try again")
	}
	return lockengine.Errorf(lockengine.Internal, "the request failed; the server's log has the cause")
}

// statusOf need only tell the kinds of failure apart: no program reads the page.
func statusOf(code lockengine.Code) int {
	switch code {
	case lockengine.Forbidden:
		return http.StatusForbidden
	case lockengine.NotFound:
		return http.StatusNotFound
	case lockengine.Unavailable, lockengine.Internal:
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

func (c *call) notFound() error {
	return lockengine.Errorf(lockengine.NotFound, "there is no page at this address")
}

// section is an entry of the navigation.
type section struct{ name, path string }

// sections returns what the person may open.
func (c *call) sections() []section {
	views := c.who.Can(access.LocksView)
	var sections []section
	add := func(name, path string, allowed bool) {
		if allowed {
			sections = append(sections, section{name, path})
		}
	}
	add("Locks", "/locks", views)
	add("Tables", "/tables", views || c.who.CanEditAny())
	add("Jobs", "/jobs", views || c.who.CanEditAny())
	add("Timeline", "/timeline", views)
	add("Audit", "/audit", c.who.Can(access.LocksManage))
	add("Access", "/users", c.who.Can(access.Admin))
	add("Dataflows", "/check", c.who.Email != "")
	return sections
}

func (c *call) home() error {
	if len(c.who.Permissions) == 0 {
		return c.show(view{title: "No role yet"}, noRole(c.who.Email))
	}
	return c.redirect(c.sections()[0].path)
}
