// Package api serves the REST API that openapi.yaml describes.
package api

import (
	"context"
	_ "embed"
	"fmt"
	"net/http"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/routers"
	"github.com/go-chi/chi/v5"
	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/service"
	"github.com/tablelock/tablelock/lockengine"
)

//go:embed openapi.yaml
var document []byte

// handlers has one method for each operation of the document.
type handlers struct {
	service *service.Service
	log     *zap.Logger
	// serving ends when the server begins to shut down.
	serving context.Context
}

// New returns the handler of every path under /api/v1. When serving ends, long
// polls and streams answer early, so that their clients move to another server.
// Other modules mount the API with the package server.
func New(serving context.Context, o *service.Service, log *zap.Logger) (http.Handler, error) {
	spec, err := openapi3.NewLoader().LoadFromData(document)
	if err != nil {
		return nil, fmt.Errorf("read the OpenAPI document: %w", err)
	}
	asJSON, err := spec.MarshalJSON()
	if err != nil {
		return nil, fmt.Errorf("convert the OpenAPI document: %w", err)
	}
	h := &handlers{service: o, log: log, serving: serving}
	g := &authenticator{handlers: h, routes: routesOf(spec), flood: newFlood()}

	r := chi.NewRouter()
	r.Use(h.observe)
	r.NotFound(func(w http.ResponseWriter, r *http.Request) {
		h.fail(w, r, lockengine.Errorf(lockengine.NotFound, "there is no such route; %s/openapi.yaml lists them", rest.BasePath))
	})
	r.MethodNotAllowed(func(w http.ResponseWriter, req *http.Request) {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
			if r.Match(chi.NewRouteContext(), method, req.URL.EscapedPath()) {
				w.Header().Add("Allow", method)
			}
		}
		h.fail(w, req, refusef(http.StatusMethodNotAllowed, "this route takes %v", w.Header().Values("Allow")))
	})
	r.Get(rest.BasePath+"/openapi.yaml", serveBytes("application/yaml", document))
	r.Get(rest.BasePath+"/openapi.json", serveBytes("application/json", asJSON))

	malformed := func(w http.ResponseWriter, r *http.Request, err error) {
		h.fail(w, r, lockengine.Errorf(lockengine.Invalid, "%.300s", err))
	}
	reads := g.limitReads(max(1, int64(o.Holder.DB.MaxConnections())/2))
	strict := rest.NewStrictHandlerWithOptions(h, []rest.StrictMiddlewareFunc{reads}, rest.StrictHTTPServerOptions{
		RequestErrorHandlerFunc: malformed, ResponseErrorHandlerFunc: h.fail,
	})
	rest.HandlerWithOptions(strict, rest.ChiServerOptions{
		BaseURL: rest.BasePath, BaseRouter: r.With(g.wrap), ErrorHandlerFunc: malformed,
	})
	return r, nil
}

// routesOf indexes the operations by method and chi pattern.
func routesOf(spec *openapi3.T) map[string]*routers.Route {
	routes := map[string]*routers.Route{}
	for path, item := range spec.Paths.Map() {
		for method, operation := range item.Operations() {
			routes[method+" "+rest.BasePath+path] = &routers.Route{Spec: spec, Path: path, PathItem: item, Method: method, Operation: operation}
		}
	}
	return routes
}

func serveBytes(contentType string, content []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		_, _ = w.Write(content) // fails only when the client has left
	}
}

// value returns what an optional parameter points to, or the zero value.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// each converts a list. The result is never nil, which JSON would spell null.
func each[From, To any](items []From, convert func(From) To) []To {
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = convert(item)
	}
	return out
}

// orEmpty is a list that JSON does not spell null.
func orEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
