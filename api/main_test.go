package api_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/gorillamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func TestMain(m *testing.M) { teststack.Main(m) }

// closedDocument is the document with every object closed, so that a field that
// the server sends and the document lacks fails a test.
var closedDocument = sync.OnceValues(func() (*openapi3.T, error) {
	spec, err := openapi3.NewLoader().LoadFromFile("openapi.yaml")
	if err != nil {
		return nil, err
	}
	var closeSchema func(*openapi3.SchemaRef)
	closeSchema = func(ref *openapi3.SchemaRef) {
		if ref == nil {
			return
		}
		if len(ref.Value.Properties) > 0 {
			ref.Value.WithoutAdditionalProperties()
		}
		closeSchema(ref.Value.Items)
		for _, property := range ref.Value.Properties {
			closeSchema(property)
		}
	}
	for _, schema := range spec.Components.Schemas {
		closeSchema(schema)
	}
	return spec, nil
})

// conforming is a transport that checks each answer against the document.
type conforming struct {
	t      *testing.T
	router routers.Router
}

func newConforming(t *testing.T) conforming {
	t.Helper()
	spec, err := closedDocument()
	require.NoError(t, err)
	router, err := gorillamux.NewRouter(spec)
	require.NoError(t, err)
	return conforming{t, router}
}

func (c conforming) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil || resp.Header.Get("Content-Type") == "text/event-stream" {
		return resp, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	if route, params, err := c.router.FindRoute(req); err == nil {
		assert.NoError(c.t, openapi3filter.ValidateResponse(req.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: req, Route: route, PathParams: params},
			Status:                 resp.StatusCode, Header: resp.Header, Body: io.NopCloser(bytes.NewReader(body)),
		}), "%s answered %s", route.Operation.OperationID, body)
	}
	buffered := *resp
	buffered.Body = io.NopCloser(bytes.NewReader(body))
	return &buffered, nil
}

// fixture is a server with a client that has every permission.
type fixture struct {
	*servertest.Server
	t         *testing.T
	transport conforming
	admin     *rest.Client
}

func setUp(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return on(t, servertest.Start(t, servertest.Config()))
}

func on(t *testing.T, s *servertest.Server) *fixture {
	t.Helper()
	f := &fixture{Server: s, t: t, transport: newConforming(t)}
	f.admin = f.client(s.AdminToken)
	return f
}

func (f *fixture) client(token string) *rest.Client {
	c, err := rest.NewWithTransport(f.URL, token, access.API, f.transport)
	require.NoError(f.t, err)
	return c
}

func (f *fixture) user(email string, permissions ...access.Permission) *rest.Client {
	return f.client(f.Token(f.t, email, permissions...))
}

type answer struct {
	status  int
	header  http.Header
	body    string
	problem rest.Problem
}

// send makes a request by hand. headers are pairs of name and value.
func (f *fixture) send(token, method, path, body string, headers ...string) answer {
	req, err := http.NewRequestWithContext(f.t.Context(), method, f.URL+rest.BasePath+path, strings.NewReader(body))
	require.NoError(f.t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := f.transport.RoundTrip(req)
	require.NoError(f.t, err)
	defer resp.Body.Close()
	a := answer{status: resp.StatusCode, header: resp.Header}
	if resp.Header.Get("Content-Type") == "text/event-stream" {
		return a
	}
	data, err := io.ReadAll(resp.Body)
	require.NoError(f.t, err)
	if a.body = string(data); a.status >= http.StatusBadRequest {
		require.Equal(f.t, rest.ProblemType, resp.Header.Get("Content-Type"), a.body)
		require.NoError(f.t, json.Unmarshal(data, &a.problem))
		require.Equal(f.t, a.status, a.problem.Status)
	}
	return a
}

func (f *fixture) locks() *rest.LockList {
	resp, err := f.admin.ListLocksWithResponse(f.t.Context(), &rest.ListLocksParams{})
	require.NoError(f.t, err)
	return resp.JSON200
}

func second[T any](_ T, err error) error { return err }
