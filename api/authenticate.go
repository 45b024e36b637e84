package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"runtime/debug"
	"strings"
	"time"

	"github.com/getkin/kin-openapi/routers"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/lockengine"
)

// authPatience bounds the look-up of a token, so that a database that hangs is
// reported rather than waited for.
const authPatience = 15 * time.Second

// authenticator stands before every operation. It does the cheapest refusals first, and
// reads no body for a stranger.
type authenticator struct {
	*handlers
	routes map[string]*routers.Route
	flood  *flood
}

type callerKey struct{}

// visitor is someone whom the authenticator let in.
type visitor struct {
	person  access.Principal
	address netip.Addr
}

func visitorOf(ctx context.Context) visitor {
	v, _ := ctx.Value(callerKey{}).(visitor)
	return v
}

func caller(ctx context.Context) access.Principal { return visitorOf(ctx).person }

func (g *authenticator) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.serve(w, r, next); err != nil {
			g.fail(w, r, err)
		}
	})
}

func (g *authenticator) serve(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || token == "" {
		return lockengine.Errorf(lockengine.Unauthenticated, "send a token in the header 'Authorization: Bearer TOKEN'")
	}
	channel, err := channelOf(r)
	if err != nil {
		return err
	}
	route := g.routes[routeName(r)]
	pass, err := g.flood.allow(r, route.Operation, token)
	if err != nil {
		return err
	}
	defer pass.leave()

	ctx, cancel := context.WithTimeout(r.Context(), authPatience)
	person, err := g.service.Directory.Authenticate(ctx, token, channel)
	cancel()
	if errors.Is(err, lockengine.Unauthenticated) {
		pass.rejected()
	}
	if err != nil {
		return err
	}
	pass.accepted()

	// This is a copy, so the server keeps its own view of the body that validate replaces.
	r = r.WithContext(context.WithValue(r.Context(), callerKey{}, visitor{person, pass.address}))
	if err := validate(w, r, route); err != nil {
		return err
	}
	next.ServeHTTP(w, r)
	return nil
}

func channelOf(r *http.Request) (access.Channel, error) {
	switch channel := access.Channel(r.Header.Get(rest.ChannelHeader)); channel {
	case "":
		return access.API, nil
	case access.API, access.CLI, access.MCP:
		return channel, nil
	default:
		return "", lockengine.Errorf(lockengine.Invalid, "the header %s must be api, cli or mcp", rest.ChannelHeader)
	}
}

// routeName is the method and the pattern. Logs carry it in place of the path,
// into which people paste tokens by mistake.
func routeName(r *http.Request) string {
	return r.Method + " " + chi.RouteContext(r.Context()).RoutePattern()
}

// observe logs each request, and turns a panic into a problem.
func (h *handlers) observe(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		seen, start := middleware.NewWrapResponseWriter(w, r.ProtoMajor), time.Now()
		defer func() {
			if cause := recover(); cause != nil {
				h.fail(seen, r, fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
			}
			if entry := h.log.Check(zap.DebugLevel, "request"); entry != nil {
				entry.Write(zap.String("route", routeName(r)), zap.Int("status", seen.Status()), zap.Duration("took", time.Since(start)))
			}
		}()
		next.ServeHTTP(seen, r)
	})
}
