// Package page is tablelock's web page. The server renders all HTML, and a view's
// state (filter, page, open rows) is all in its address, so a refresh is the same
// request again, merged into the document.
//
// static/vendor holds the npm packages htmx.org and idiomorph, unchanged.
package page

import (
	"context"
	"net/http"
	"net/url"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/service"
	"github.com/tablelock/tablelock/lockengine"
)

//go:generate go run github.com/a-h/templ/cmd/templ@v0.3.1118 generate

// site is what all requests share.
type site struct {
	service  *service.Service
	log      *zap.Logger
	serving  context.Context
	provider provider
	// checking has a slot for each dataflow file that may be checked at once.
	checking chan struct{}
}

// New returns the page, to be mounted at the root. Its event streams end with serving.
// Other modules mount the page with the package server.
func New(serving context.Context, o *service.Service, log *zap.Logger) http.Handler {
	s := &site{service: o, log: log, serving: serving, checking: make(chan struct{}, 2)}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /static/{version}/{name...}", serveStatic)
	mux.Handle("GET /static/", http.NotFoundHandler())
	for pattern, h := range map[string]handler{
		"GET /sign-in":          (*call).signInForm,
		"POST /sign-in":         (*call).signInByToken,
		"GET /sign-in/link":     (*call).signInByLink,
		"GET /sign-in/oidc":     (*call).startOIDC,
		"GET /sign-in/callback": (*call).finishOIDC,
		"POST /sign-out":        (*call).signOut,
	} {
		mux.Handle(pattern, s.handle(h))
	}
	for pattern, h := range map[string]handler{
		"/":           (*call).notFound,
		"GET /{$}":    (*call).home,
		"GET /events": (*call).events,

		"GET /locks":          (*call).locks,
		"GET /locks/waiters":  (*call).waiters,
		"GET /locks/abort":    (*call).askAbort,
		"POST /locks/abort":   (*call).abort,
		"GET /locks/outcome":  (*call).followOutcome,
		"GET /locks/release":  (*call).askRelease,
		"POST /locks/release": (*call).release,
		"GET /locks/kill":     (*call).askKill,
		"POST /locks/kill":    (*call).kill,
		"GET /locks/gone":     (*call).askGone,
		"POST /locks/gone":    (*call).declareGone,

		"GET /tables":          unlessIdle((*call).tables),
		"GET /table":           unlessIdle((*call).table),
		"POST /table/edit":     (*call).applyEdits,
		"POST /table/preview":  (*call).previewEdit,
		"GET /table/truncate":  (*call).askTruncate,
		"POST /table/truncate": (*call).truncate,
		"GET /table/optimize":  (*call).askOptimize,
		"POST /table/optimize": (*call).optimize,

		"GET /change":          (*call).followChange,
		"GET /change/open":     (*call).openChange,
		"POST /change/accept":  (*call).acceptOffer,
		"POST /change/decline": (*call).declineOffer,
		"POST /change/cancel":  (*call).cancelChange,

		"GET /online/new":     (*call).askOnline,
		"POST /online/new":    (*call).askOnline,
		"POST /online/plan":   (*call).planOnline,
		"POST /online/start":  (*call).startOnline,
		"GET /online":         (*call).followOnline,
		"POST /online/pause":  (*call).pause,
		"POST /online/resume": (*call).resume,
		"GET /online/swap":    (*call).askSwap,
		"POST /online/swap":   (*call).swap,
		"GET /online/cancel":  (*call).askCancelOnline,

		"GET /jobs":         (*call).jobs,
		"GET /job":          (*call).job,
		"POST /job/start":   (*call).startLoad,
		"GET /job/cancel":   (*call).askCancelJob,
		"POST /job/cancel":  (*call).cancelJob,
		"POST /job/restart": (*call).restartJob,

		"GET /timeline": (*call).timeline,
		"GET /check":    (*call).checkForm,
		"POST /check":   (*call).check,
		"GET /audit":    (*call).audit,

		"GET /users":          (*call).users,
		"GET /users/edit":     (*call).askUser,
		"POST /users/edit":    (*call).saveUser,
		"GET /users/remove":   (*call).askRemoveUser,
		"POST /users/remove":  (*call).removeUser,
		"GET /roles":          (*call).roles,
		"GET /roles/edit":     (*call).askRole,
		"POST /roles/edit":    (*call).saveRole,
		"GET /roles/remove":   (*call).askRemoveRole,
		"POST /roles/remove":  (*call).removeRole,
		"GET /tokens":         (*call).tokens,
		"GET /tokens/new":     (*call).askToken,
		"POST /tokens/new":    (*call).createToken,
		"GET /tokens/revoke":  (*call).askRevokeToken,
		"POST /tokens/revoke": (*call).revokeToken,
	} {
		mux.Handle(pattern, s.handle(signedIn(h)))
	}
	return withPolicy(s.sameOrigin().Handler(mux))
}

func (s *site) sameOrigin() *http.CrossOriginProtection {
	protection := http.NewCrossOriginProtection()
	// A proxy may rewrite the Host header, which is all that a plain-HTTP request can be compared with.
	if public, err := url.Parse(s.service.Config.PublicURL); err == nil && public.Host != "" {
		_ = protection.AddTrustedOrigin(public.Scheme + "://" + public.Host) // A scheme and a host are an origin.
	}
	protection.SetDenyHandler(s.handle(func(*call) error {
		return lockengine.Errorf(lockengine.Forbidden, "the request came from another site, and was refused. Behind a proxy, set public_url")
	}))
	return protection
}

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func withPolicy(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
