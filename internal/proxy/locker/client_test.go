package locker_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/stretchr/testify/require"
)

// client sends statements over one protocol.
type client struct {
	t *testing.T
	// send returns the answer as tab-separated text.
	send func(ctx context.Context, statement string) (string, error)
	// end ends its session.
	end func()
}

func (c client) try(statement string) error {
	_, err := c.send(c.t.Context(), statement)
	return err
}

func (c client) run(statements ...string) (answer string) {
	c.t.Helper()
	for _, statement := range statements {
		var err error
		answer, err = c.send(c.t.Context(), statement)
		require.NoError(c.t, err, statement)
	}
	return strings.TrimSuffix(answer, "\n")
}

// start sends a statement that is expected to wait.
func (c client) start(statement string) <-chan error {
	result := make(chan error, 1)
	go func() { result <- c.try(statement) }()
	return result
}

// overHTTP takes parameters as names and values. Its errors begin with the status.
func overHTTP(t *testing.T, address string, params ...string) client {
	u, err := url.Parse(address)
	require.NoError(t, err)
	given := url.Values{"database": {strings.Trim(u.Path, "/")}}
	if u.Path == "" {
		given.Del("database")
	}
	for i := 0; i < len(params); i += 2 {
		if params[i+1] != "" {
			given.Set(params[i], params[i+1])
		}
	}
	post := func(ctx context.Context, statement string, more url.Values) (string, error) {
		target := *u
		maps.Copy(more, given)
		target.Path, target.RawQuery = "/", more.Encode()
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), strings.NewReader(statement))
		if err != nil {
			return "", err
		}
		req.Close = true
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if resp.StatusCode != http.StatusOK {
			return "", fmt.Errorf("%d %s", resp.StatusCode, body)
		}
		return string(body), err
	}
	return client{t: t,
		send: func(ctx context.Context, statement string) (string, error) { return post(ctx, statement, url.Values{}) },
		end: func() {
			_, err := post(t.Context(), "SELECT 1", url.Values{"close_session": {"1"}})
			require.NoError(t, err)
		},
	}
}

func inHTTPSession(t *testing.T, address string, params ...string) client {
	return overHTTP(t, address, append([]string{"session_id", rand.Text()}, params...)...)
}

// overNative pins one connection. It takes settings as names and values.
func overNative(t *testing.T, address string, settings ...string) client {
	options, err := clickhouse.ParseDSN(address)
	require.NoError(t, err)
	for i := 0; i < len(settings); i += 2 {
		options.Settings[settings[i]] = settings[i+1]
	}
	db := clickhouse.OpenDB(options)
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	end := func() { _, _ = conn.Close(), db.Close() }
	t.Cleanup(end)
	return client{t: t, end: end, send: func(ctx context.Context, statement string) (string, error) {
		if strings.HasPrefix(statement, "SELECT") || strings.HasPrefix(statement, "SHOW") {
			return queryText(ctx, conn, statement)
		}
		_, err := conn.ExecContext(ctx, statement)
		return "", err
	}}
}

func queryText(ctx context.Context, conn *sql.Conn, statement string) (string, error) {
	rows, err := conn.QueryContext(ctx, statement)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	var text strings.Builder
	for err == nil && rows.Next() {
		values, targets := make([]string, len(columns)), make([]any, len(columns))
		for i := range values {
			targets[i] = &values[i]
		}
		err = rows.Scan(targets...)
		text.WriteString(strings.Join(values, "\t") + "\n")
	}
	if err != nil {
		return "", err
	}
	return text.String(), rows.Err()
}
