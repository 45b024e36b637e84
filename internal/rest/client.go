package rest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/net/http/httpguts"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/lockengine"
)

const (
	// BasePath is where the API is served.
	BasePath = "/api/v1"
	// ChannelHeader tells the audit log what the person is using.
	ChannelHeader = "Tablelock-Channel"
	// BytesType is the media type of a file or of uploaded rows.
	BytesType = "application/octet-stream"

	maxProblemBytes = 1 << 20
	// floodPatience is how long a call that is told to slow down keeps trying.
	floodPatience   = 10 * time.Second
	idleConnections = 128
)

// Client calls a server. Use its …WithResponse methods: every refusal is a
// *Problem in the error, a server that cannot be reached is the code
// unavailable, and without an error JSON200 is set wherever it exists.
//
// Calls have no time limit but their context's.
type Client = ClientWithResponses

// New returns a client of the server at serverURL, such as https://locks.example.com.
func New(serverURL, token string, channel access.Channel) (*Client, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone() //nolint:forcetypeassert // documented by net/http
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = idleConnections, idleConnections
	return NewWithTransport(serverURL, token, channel, transport)
}

// NewWithTransport is New over a given transport.
func NewWithTransport(serverURL, token string, channel access.Channel, transport http.RoundTripper) (*Client, error) {
	// Neither value is repeated in an error: each may hold a secret.
	base, err := url.Parse(serverURL)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || base.User != nil || base.RawQuery != "" {
		return nil, lockengine.Errorf(lockengine.Invalid,
			"the server's address must look like https://locks.example.com, with no user, password or query")
	}
	if !httpguts.ValidHeaderFieldValue(token) {
		return nil, lockengine.Errorf(lockengine.Unauthenticated, "the token contains a control character")
	}
	root := strings.TrimSuffix(strings.TrimRight(base.String(), "/"), BasePath)
	return NewClientWithResponses(root+BasePath, WithHTTPClient(&doer{
		server: root, token: token, channel: channel,
		// A redirect would turn a POST into a GET, or take the token elsewhere.
		http: &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	}))
}

type doer struct {
	http    *http.Client
	server  string
	token   string
	channel access.Channel
}

// Do sends req, and sends it again while the server asks it to slow down,
// which the server does before it acts on anything.
func (d *doer) Do(req *http.Request) (*http.Response, error) {
	if err := checkText(req); err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+d.token)
	req.Header.Set(ChannelHeader, string(d.channel))
	return backoff.Retry(req.Context(), func() (*http.Response, error) {
		resp, err := d.send(req)
		if !errors.Is(err, lockengine.RateLimited) || req.Body != nil && req.GetBody == nil {
			return resp, backoff.Permanent(err)
		}
		if req.Body != nil {
			body, bodyErr := req.GetBody()
			if bodyErr != nil {
				return nil, backoff.Permanent(bodyErr)
			}
			req = req.Clone(req.Context())
			req.Body = body
		}
		return nil, err
	}, backoff.WithMaxElapsedTime(floodPatience))
}

func (d *doer) send(req *http.Request) (*http.Response, error) {
	resp, err := d.http.Do(req)
	if err != nil {
		return nil, d.unreachable(req.Context(), err)
	}
	mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	if resp.StatusCode == http.StatusNoContent ||
		resp.StatusCode == http.StatusOK && (mediaType == "application/json" || mediaType == "text/event-stream") {
		resp.Body = &answerBody{ReadCloser: resp.Body, broke: func(err error) error { return d.unreachable(req.Context(), err) }}
		return resp, nil
	}
	defer resp.Body.Close()
	var problem Problem
	if mediaType == ProblemType && json.NewDecoder(io.LimitReader(resp.Body, maxProblemBytes)).Decode(&problem) == nil && problem.Code != "" {
		return nil, &problem
	}
	if resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusTooManyRequests {
		return nil, lockengine.Errorf(lockengine.Unavailable, "%s answered %s", d.server, resp.Status)
	}
	return nil, lockengine.Errorf(lockengine.Failed, "%s answered %s, and not as a tablelock server does; check the address", d.server, resp.Status)
}

func (d *doer) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	return lockengine.Errorf(lockengine.Unavailable, "cannot reach the tablelock server at %s: %v", d.server, reach.Plain(err))
}

// answerBody gives a connection that breaks during an answer the same error as
// one that breaks before it.
type answerBody struct {
	io.ReadCloser
	broke func(error) error
}

func (b *answerBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.broke(err)
	}
	return n, err
}
