// Package clickhouse sends queries to ClickHouse as one account. It speaks HTTP, because
// only HTTP sessions can be fenced. Its subpackages are session, for a holder's fenced
// connections; inspect, for reading system tables; and statement, for the tables in SQL.
package clickhouse

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/tablelock/tablelock/internal/reach"
	"github.com/tablelock/tablelock/lockengine"
)

// Account is one user at one ClickHouse address. It is safe for concurrent use.
type Account struct {
	Scheme, Host string
	User         string
	// Settings are sent with a holder's statements.
	Settings url.Values

	password, database string
	transport          *http.Transport
}

// ParseAccount reads http[s]://user:password@host:port/database. The parameters
// user, password and database work too, as do ca_file, cert_file, key_file and
// skip_verify for TLS. Any other is a setting sent with a holder's statements.
func ParseAccount(address string) (*Account, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		// The parser's own message would repeat the password.
		return nil, lockengine.Errorf(lockengine.Invalid,
			"the ClickHouse address must be an HTTP one, such as http://user:password@host:8123/database, with special characters percent-encoded")
	}
	params := u.Query()
	take := func(name string) string {
		defer params.Del(name)
		return params.Get(name)
	}
	password, _ := u.User.Password()
	a := &Account{
		Scheme: u.Scheme, Host: u.Host, Settings: params,
		User:     cmp.Or(u.User.Username(), take("user"), take("username"), "default"),
		password: cmp.Or(password, take("password")),
		database: cmp.Or(take("database"), strings.Trim(u.Path, "/")),
	}
	take("secure")
	tlsConfig, err := loadTLS(take("ca_file"), take("cert_file"), take("key_file"), take("skip_verify") == "true")
	if err != nil {
		return nil, lockengine.Errorf(lockengine.Invalid, "TLS for ClickHouse at %s: %v", u.Host, err)
	}
	a.transport = &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 64,
		// Below ClickHouse's shortest default keep-alive (3 s), so that a statement
		// is never written to a connection that the server is closing.
		IdleConnTimeout:    2 * time.Second,
		DisableCompression: true,
	}
	return a, nil
}

func loadTLS(caFile, certFile, keyFile string, skipVerify bool) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: skipVerify} // Only when the address asks for it.
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no certificate", caFile)
		}
	}
	if certFile != "" || keyFile != "" {
		cert, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}

// String is the address without its password.
func (a *Account) String() string { return a.Scheme + "://" + a.User + "@" + a.Host }

// Database is the database that the address names, or "default".
func (a *Account) Database() string { return cmp.Or(a.database, "default") }

// Close closes idle connections.
func (a *Account) Close() { a.transport.CloseIdleConnections() }

// At returns the same user at another host and port.
func (a *Account) At(host string) *Account {
	b := *a
	b.Host = host
	return &b
}

// Exec runs an untagged statement and discards its output.
func (a *Account) Exec(ctx context.Context, sql string) error {
	_, err := a.Post(ctx, sql, a.inDatabase())
	return err
}

// Query runs an untagged query and decodes each row into a T by its JSON tags.
// Older servers write 64-bit integers as strings, so select narrower types.
func Query[T any](ctx context.Context, a *Account, sql string) ([]T, error) {
	return QueryWith[T](ctx, a, sql, a.inDatabase())
}

func (a *Account) inDatabase() url.Values {
	if a.database == "" {
		return nil
	}
	return url.Values{"database": {a.database}}
}

func QueryWith[T any](ctx context.Context, a *Account, sql string, params url.Values) ([]T, error) {
	body, err := a.Post(ctx, sql+"\nFORMAT JSONEachRow", params)
	if err != nil {
		return nil, err
	}
	var rows []T
	for dec := json.NewDecoder(strings.NewReader(body)); dec.More(); {
		var row T
		if err := dec.Decode(&row); err != nil {
			return nil, fmt.Errorf("reading ClickHouse's answer: %w", err)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (a *Account) Post(ctx context.Context, sql string, params url.Values) (string, error) {
	// Without this, an error after the first row would arrive with status 200.
	all := url.Values{"wait_end_of_query": {"1"}}
	maps.Copy(all, params)
	u := url.URL{Scheme: a.Scheme, Host: a.Host, Path: "/", RawQuery: all.Encode()}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, u.String(), strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	req.SetBasicAuth(a.User, a.password)
	resp, err := a.transport.RoundTrip(req)
	if err != nil {
		return "", a.unreachable(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if err := a.direct(resp); err != nil {
		return "", err
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return "", a.unreachable(err)
	}
	if code, _ := strconv.Atoi(resp.Header.Get("X-ClickHouse-Exception-Code")); code != 0 {
		return "", &Exception{Code: code, Message: ExceptionText(body)}
	}
	if resp.StatusCode != http.StatusOK {
		return "", a.unreachable(errors.New(resp.Status))
	}
	return string(body), nil
}

func (a *Account) unreachable(err error) error {
	return lockengine.Errorf(lockengine.Unavailable, "cannot reach ClickHouse at %s: %v", a.Host, reach.Plain(err))
}

var literalEscaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// Quote returns text as a SQL string literal.
func Quote(text string) string { return "'" + literalEscaper.Replace(text) + "'" }

// QueryTimeout bounds each of tablelock's own small queries.
const QueryTimeout = 10 * time.Second

// BalancerTries is how often a request is sent before a load balancer is taken never to choose its node.
const BalancerTries = 64

// In returns the same account with another default database.
func (a *Account) In(database string) *Account {
	b := *a
	b.database = database
	return &b
}

// Column returns the first column of a query, which must hold strings. It adds
// nothing to the SQL, and keeps the query out of the query log.
func (a *Account) Column(ctx context.Context, sql string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*QueryTimeout)
	defer cancel()
	params := url.Values{"default_format": {"JSONCompactEachRow"}, "log_queries": {"0"}}
	maps.Copy(params, a.inDatabase())
	body, err := a.Post(ctx, sql, params)
	if HasCode(err, CodeConstraint, CodeReadOnly) {
		params.Del("log_queries")
		body, err = a.Post(ctx, sql, params)
	}
	if err != nil {
		return nil, err
	}
	var column []string
	for dec := json.NewDecoder(strings.NewReader(body)); dec.More(); {
		var row [1]string
		if err := dec.Decode(&row); err != nil {
			return nil, fmt.Errorf("reading ClickHouse's answer: %w", err)
		}
		column = append(column, row[0])
	}
	return column, nil
}

// RoundTrip sends a request to the account's address, as its user. Its database and
// settings apply where the request names none. The request is changed.
func (a *Account) RoundTrip(req *http.Request) (*http.Response, error) {
	for _, name := range []string{"X-ClickHouse-User", "X-ClickHouse-Key", "X-ClickHouse-SSL-Certificate-Auth"} {
		req.Header.Del(name)
	}
	req.SetBasicAuth(a.User, a.password)
	params := req.URL.Query()
	params.Del("user")
	params.Del("password")
	if a.database != "" && !params.Has("database") && req.Header.Get("X-ClickHouse-Database") == "" {
		params.Set("database", a.database)
	}
	for name, values := range a.Settings {
		if !params.Has(name) {
			params[name] = values
		}
	}
	req.URL = &url.URL{Scheme: a.Scheme, Host: a.Host, Path: req.URL.Path, RawQuery: params.Encode()}
	req.Host, req.RequestURI = "", ""
	return a.transport.RoundTrip(req)
}
