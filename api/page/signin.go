package page

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/service"
	"github.com/tablelock/tablelock/lockengine"
)

const sessionCookie = "tablelock"

// cookieName adds the port, because browsers share cookies among a host's
// ports, and two dev stacks would sign each other out.
func (c *call) cookieName(name string) string {
	if _, port, err := net.SplitHostPort(c.r.Host); err == nil {
		return name + "_" + port
	}
	return name
}

func (c *call) cookie(name string) string {
	cookie, err := c.r.Cookie(c.cookieName(name))
	if err != nil {
		return ""
	}
	return cookie.Value
}

// setCookie removes the cookie if life is negative.
func (c *call) setCookie(name, value string, life time.Duration) {
	http.SetCookie(c.w, &http.Cookie{
		Name: c.cookieName(name), Value: value, Path: "/", MaxAge: int(life.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: c.r.TLS != nil || strings.HasPrefix(c.service.Config.PublicURL, "https:"),
	})
}

// wayOut is what a person does when a tab's sign-in is of no more use.
type wayOut string

const (
	signInAgain wayOut = "sign-in"
	reload      wayOut = "reload"
)

// signInError is the refusal of a request from a tab that was opened under another sign-in.
type signInError struct {
	way   wayOut
	cause *lockengine.Error
}

func (e *signInError) Error() string { return e.cause.Message }
func (e *signInError) Unwrap() error { return e.cause }

// shownAs returns whom the tab's header names. Tabs share one cookie, so that need not be who is signed in.
func (c *call) shownAs() string {
	email, _ := url.QueryUnescape(c.r.Header.Get("Tablelock-Person")) // The script encodes it.
	return cmp.Or(email, c.r.URL.Query().Get("as"))
}

func signedIn(next handler) handler {
	return func(c *call) (err error) {
		c.who, err = c.service.Directory.SignedIn(c.ctx, c.cookie(sessionCookie))
		ended := errors.Is(err, lockengine.Unauthenticated) || errors.Is(err, lockengine.Forbidden)
		switch shown := c.shownAs(); {
		case err == nil && shown != "" && shown != c.who.Email:
			return &signInError{reload, lockengine.Errorf(lockengine.Conflict,
				"this tab was opened as %.254s, but the browser has since signed in as %s. Nothing was done. Reload to go on as %[2]s", shown, c.who.Email)}
		case err == nil:
			return next(c)
		case !ended:
			return err
		case c.byScript():
			// Leaving the page would lose what is in its editor.
			return &signInError{signInAgain, lockengine.Errorf(lockengine.Unauthenticated,
				"your sign-in has ended, and nothing was done. Sign in opens a new tab, so that what you typed here is kept")}
		}
		return c.redirect(link("/sign-in", "next", strings.TrimSuffix(c.r.URL.RequestURI(), "/")))
	}
}

// localPath returns next if it stays on this site. Browsers read "//host" and "/\host" as another.
func localPath(next string) string {
	if _, err := url.Parse(next); err != nil || !strings.HasPrefix(next, "/") || strings.HasPrefix(next, "//") || strings.Contains(next, `\`) {
		return "/"
	}
	return next
}

func (c *call) signInForm() error { return c.render(http.StatusOK, c.signInPage(c.get("next"), "")) }

func (c *call) signInByToken() error {
	p, err := c.service.Directory.Authenticate(c.ctx, strings.TrimSpace(c.r.PostFormValue("token")), access.Page)
	return c.enter(p, c.get("next"), err)
}

func (c *call) signInByLink() error {
	p, err := c.service.Directory.RedeemLink(c.ctx, c.get("code"))
	if errors.Is(err, lockengine.Unauthenticated) {
		if _, err := c.service.Directory.SignedIn(c.ctx, c.cookie(sessionCookie)); err == nil {
			return c.redirect("/")
		}
		err = lockengine.Errorf(lockengine.Unauthenticated, "that link has been used or has expired; sign in with a token")
	}
	return c.enter(p, "/", err)
}

// enter signs p in and goes on to next, or shows the form again with err.
func (c *call) enter(p access.Principal, next string, err error) error {
	var secret string
	if err == nil {
		secret, err = c.service.Directory.AddSignIn(c.ctx, p, false)
	}
	if err != nil {
		e := c.explain(err)
		return c.render(statusOf(e.Code), c.signInPage(next, sentence(e.Message)))
	}
	c.setCookie(sessionCookie, secret, auth.SignInLifetime)
	return c.redirect(localPath(next))
}

func (c *call) signOut() error {
	if err := c.service.Directory.SignOut(c.ctx, c.cookie(sessionCookie)); err != nil {
		return err
	}
	c.setCookie(sessionCookie, "", -time.Second)
	return c.redirect("/sign-in")
}

// SignInLink returns an address under baseURL that signs a browser in once, as
// the owner of token. It does not contain the token.
func SignInLink(ctx context.Context, s *service.Service, baseURL, token string) (string, error) {
	p, err := s.Directory.Authenticate(ctx, token, access.Page)
	if err != nil {
		return "", err
	}
	secret, err := s.Directory.AddSignIn(ctx, p, true)
	return baseURL + "/sign-in/link?code=" + secret, err
}
