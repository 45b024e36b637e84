// Package servertest starts real tablelock servers for tests.
package servertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease/remote"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/server"
	"github.com/tablelock/tablelock/lockengine"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// AdminEmail owns Server.AdminToken.
const AdminEmail = "admin@example.com"

// Server is a running server on a free loopback port. The test's end stops it.
type Server struct {
	*server.Server
	Env *teststack.Env
	// AdminToken has every permission, and Admin is its owner.
	AdminToken string
	Admin      access.Principal
	logs       *observer.ObservedLogs
}

// Config is the default configuration with a short heartbeat and short waits.
// Leases still take long to turn stale, so that a loaded machine loses none.
func Config() config.Config {
	cfg := config.Default()
	cfg.Timing.Heartbeat, cfg.Timing.ChangeWait = time.Second, 500*time.Millisecond
	cfg.Timing.AbortWait = teststack.Timeout
	return cfg
}

// Start starts a server on services of its own.
func Start(t testing.TB, cfg config.Config) *Server {
	t.Helper()
	return StartOn(t, teststack.New(t), cfg)
}

// StartOn starts a server on env. Several may share one.
func StartOn(t testing.TB, env *teststack.Env, cfg config.Config) *Server {
	t.Helper()
	core, logs := observer.New(zap.DebugLevel)
	s := &Server{Env: env, logs: logs}
	if cfg.Listen == config.Default().Listen {
		cfg.Listen = "127.0.0.1:0"
	}
	var err error
	s.Server, err = server.Start(t.Context(), server.Options{
		Config: cfg, DatabaseURL: env.DatabaseURL, ClickHouseURL: env.ClickHouseURL, Log: zap.New(core),
		Temporal: client.Options{HostPort: env.TemporalAddress, Namespace: env.TemporalNamespace},
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the server's log:\n%s", render(logs.Filter(func(e observer.LoggedEntry) bool { return e.Level >= zap.InfoLevel })))
		}
		require.NoError(t, s.Close())
	})
	s.AdminToken, err = s.Service.Directory.Bootstrap(t.Context(), AdminEmail)
	require.NoError(t, err)
	s.Admin, err = s.Service.Directory.Authenticate(t.Context(), s.AdminToken, access.API)
	require.NoError(t, err)
	return s
}

// Log returns all that the server has logged, at every level.
func (s *Server) Log() string { return render(s.logs) }

func render(logs *observer.ObservedLogs) string {
	var b strings.Builder
	for _, e := range logs.All() {
		fmt.Fprintln(&b, e.Time.Format(time.StampMilli), e.Level, e.Message, e.ContextMap())
	}
	return b.String()
}

// Token adds a user with exactly those permissions, and returns a token of theirs.
func (s *Server) Token(t testing.TB, email string, permissions ...access.Permission) string {
	t.Helper()
	if len(permissions) == 0 {
		return s.TokenWithRoles(t, email)
	}
	role, err := s.Service.Directory.AddRole(t.Context(), s.Admin, "role-"+rand.Text(), permissions)
	require.NoError(t, err)
	return s.TokenWithRoles(t, email, role.Name)
}

// TokenWithRoles adds a user with those roles, and returns a token of theirs.
func (s *Server) TokenWithRoles(t testing.TB, email string, roles ...string) string {
	t.Helper()
	_, err := s.Service.Directory.AddUser(t.Context(), s.Admin, email, roles)
	require.NoError(t, err)
	_, token, err := s.Service.Directory.CreateToken(t.Context(), s.Admin, auth.NewToken{Email: email})
	require.NoError(t, err)
	return token
}

// Client returns a REST client with that token.
func (s *Server) Client(t testing.TB, token string) *rest.Client {
	t.Helper()
	c, err := rest.New(s.URL, token, access.API)
	require.NoError(t, err)
	return c
}

// Vars returns the environment variables that point a command at this server.
func (s *Server) Vars(token string) []string {
	return append(s.Env.Vars(), "TABLELOCK_URL="+s.URL, "TABLELOCK_TOKEN="+token)
}

// Hold takes locks over REST as a job of that name, and renews them until the
// lease or the test ends. An aborted lease is acknowledged, as a real holder's is.
func Hold(t testing.TB, c *rest.Client, job string, request lockengine.Request) *rest.Lease {
	t.Helper()
	waiting, cancel := context.WithTimeout(t.Context(), teststack.Timeout)
	defer cancel()
	l := &remote.Lease{Client: c, Say: func(string, ...any) {}}
	require.NoError(t, l.Acquire(waiting, rest.AcquireRequest{Job: job, Locks: request.Locks}), "%s holds", job)
	t.Cleanup(l.KeepAlive(t.Context()))
	context.AfterFunc(l.Guard.Context(), func() {
		if errors.Is(l.Guard.Err(), lockengine.Aborted) {
			_ = l.Release(t.Context(), rest.ReleaseRequest{}, 0) // the test sees a failure as a lock that stays
		}
	})
	return &l.Lease
}

// Release gives a lease back, and waits until its locks have passed on.
func Release(t testing.TB, c *rest.Client, id string) {
	t.Helper()
	teststack.Eventually(t, "the lease is released", func() bool {
		resp, err := c.ReleaseLeaseWithResponse(t.Context(), id, &rest.ReleaseLeaseParams{}, rest.ReleaseRequest{})
		require.NoError(t, err)
		return resp.JSON200.Outcome == rest.ReleasedOutcomeReleased
	})
}
