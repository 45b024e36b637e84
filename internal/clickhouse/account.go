// Package clickhouse is tablelock's access to ClickHouse: tagging and fencing a
// holder's statements, and watching and stopping what a holder leaves behind.
// It speaks HTTP, because only HTTP sessions can be fenced.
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
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// Account is one user at one ClickHouse address. It is safe for concurrent use.
type Account struct {
	scheme, host   string
	user, password string
	database       string
	settings       url.Values
	transport      *http.Transport
	hello          *helloCache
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
		scheme: u.Scheme, host: u.Host, settings: params, hello: new(helloCache),
		user:     cmp.Or(u.User.Username(), take("user"), take("username"), "default"),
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
func (a *Account) String() string { return a.scheme + "://" + a.user + "@" + a.host }

// Database is the database that the address names, or "default".
func (a *Account) Database() string { return cmp.Or(a.database, "default") }

// Close closes idle connections.
func (a *Account) Close() { a.transport.CloseIdleConnections() }

// at returns the same user at another host and port.
func (a *Account) at(host string) *Account {
	b := *a
	b.host, b.hello = host, new(helloCache)
	return &b
}

// Exception is an error that ClickHouse itself returned.
type Exception struct {
	Code    int
	Message string
}

func (e *Exception) Error() string { return e.Message }

// ClickHouse's error codes.
const (
	codeUnknownTable    = 60
	codeSyntax          = 62
	codeUnknownDatabase = 81
	codeUnknownSetting  = 115
	codeNotConfigured   = 139
	codeTimeout         = 159
	codeReadOnly        = 164
	codeNoZooKeeper     = 225
	codeUnfinished      = 341
	codeSessionNotFound = 372
	codeSessionLocked   = 373
	codeConstraint      = 452
	codeAccessDenied    = 497
	codeUnknownCluster  = 701
	codeKeeper          = 999
)

func hasCode(err error, codes ...int) bool {
	e, ok := errors.AsType[*Exception](err)
	return ok && slices.Contains(codes, e.Code)
}

// Exec runs an untagged statement and discards its output.
func (a *Account) Exec(ctx context.Context, sql string) error {
	_, err := a.post(ctx, sql, a.inDatabase())
	return err
}

// Query runs an untagged query and decodes each row into a T by its JSON tags.
// Older servers write 64-bit integers as strings, so select narrower types.
func Query[T any](ctx context.Context, a *Account, sql string) ([]T, error) {
	return query[T](ctx, a, sql, a.inDatabase())
}

func (a *Account) inDatabase() url.Values {
	if a.database == "" {
		return nil
	}
	return url.Values{"database": {a.database}}
}

func query[T any](ctx context.Context, a *Account, sql string, params url.Values) ([]T, error) {
	body, err := a.post(ctx, sql+"\nFORMAT JSONEachRow", params)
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

func (a *Account) post(ctx context.Context, sql string, params url.Values) (string, error) {
	// Without this, an error after the first row would arrive with status 200.
	all := url.Values{"wait_end_of_query": {"1"}}
	maps.Copy(all, params)
	u := url.URL{Scheme: a.scheme, Host: a.host, Path: "/", RawQuery: all.Encode()}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, u.String(), strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	req.SetBasicAuth(a.user, a.password)
	resp, err := a.transport.RoundTrip(req)
	if err != nil {
		return "", a.unreachable(err)
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return "", a.unreachable(err)
	}
	if code, _ := strconv.Atoi(resp.Header.Get("X-ClickHouse-Exception-Code")); code != 0 {
		return "", &Exception{Code: code, Message: exceptionText(body)}
	}
	if resp.StatusCode != http.StatusOK {
		return "", a.unreachable(errors.New(resp.Status))
	}
	return string(body), nil
}

// exceptionText unwraps a message that ClickHouse wrote in the query's JSON format.
func exceptionText(body []byte) string {
	var wrapped struct {
		Exception string `json:"exception"`
	}
	if json.Unmarshal(body, &wrapped) == nil && wrapped.Exception != "" {
		return wrapped.Exception
	}
	return strings.ToValidUTF8(strings.TrimSpace(string(body)), "�")
}

func (a *Account) unreachable(err error) error {
	return lockengine.Errorf(lockengine.Unavailable, "cannot reach ClickHouse at %s: %v", a.host, err)
}

var literalEscaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// Quote returns text as a SQL string literal.
func Quote(text string) string { return "'" + literalEscaper.Replace(text) + "'" }

// queryTimeout bounds each of tablelock's own small queries.
const queryTimeout = 10 * time.Second
