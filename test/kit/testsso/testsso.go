// Package testsso runs Glewlwyd, Debian's OpenID Connect provider, for one test.
package testsso

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/dev/devstack"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

// Password is every user's.
const Password = "a-test-password"

// Provider is a running Glewlwyd. Its ID tokens have an email address, and no claim that it is verified.
type Provider struct {
	Issuer string

	url   string
	admin *http.Client
}

const configuration = `
bind_address = "127.0.0.1"
port = %[1]d
external_url = "http://127.0.0.1:%[1]d"
api_prefix = "api"
login_url = "login.html"
log_mode = "console"
log_level = "INFO"
cookie_secure = 0
user_module_path = "%[2]s/usr/lib/glewlwyd/user"
client_module_path = "%[2]s/usr/lib/glewlwyd/client"
user_auth_scheme_module_path = "%[2]s/usr/lib/glewlwyd/scheme"
plugin_module_path = "%[2]s/usr/lib/glewlwyd/plugin"
database = { type = "sqlite3"; path = "%[3]s/glewlwyd.db"; }
static_files_path = "%[3]s/web/"
static_files_mime_types = ({ extension = ".html"; mime_type = "text/html"; })
`

// Start installs the provider on first use, and skips the test on a system without apt-get.
func Start(t *testing.T) *Provider {
	t.Helper()
	if _, err := exec.LookPath("apt-get"); err != nil {
		t.Skip("the sign-on provider comes from Debian, and apt-get is not on PATH")
	}
	root, err := devstack.Debian(t.Context(), t.Output(), "glewlwyd", "glewlwyd", "glewlwyd-common", "dbconfig-no-thanks", "sqlite3")
	require.NoError(t, err)
	libraries, err := filepath.Glob(filepath.Join(root, "usr/lib/*-linux-*"))
	require.NoError(t, err)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(root, "usr/bin", name), args...)
		cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+strings.Join(libraries, ":"))
		return cmd
	}

	dir, port := t.TempDir(), freePort(t)
	database, file := filepath.Join(dir, "glewlwyd.db"), filepath.Join(dir, "glewlwyd.conf")
	schema := filepath.Join(root, "usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
	out, err := command("sqlite3", database, "BEGIN", fmt.Sprintf(".read %q", schema), "COMMIT").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, configuration, port, root, dir), 0o600))
	// LogIn does the work of this page.
	require.NoError(t, os.CopyFS(filepath.Join(dir, "web"), fstest.MapFS{"login.html": {Data: []byte("<!DOCTYPE html><title>Log in</title>")}}))

	var log bytes.Buffer
	server := command("glewlwyd", "--config-file="+file)
	server.Stdout, server.Stderr = &log, &log
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Wait() // The end of the test's context has killed it.
		if t.Failed() {
			t.Logf("the provider's log:\n%s", &log)
		}
	})

	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	address := fmt.Sprint("127.0.0.1:", port)
	p := &Provider{url: "http://" + address, Issuer: "http://" + address + "/api/oidc", admin: &http.Client{Jar: jar}}
	teststack.Eventually(t, "the provider to listen", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		return err == nil && conn.Close() == nil
	})
	p.post(t, "/auth/", `{"username": "admin", "password": "password"}`) // Its schema makes this user.
	p.post(t, "/scope/", `{"name": "email", "password_required": true, "scheme": {}}`)
	private, public := newKey(t)
	p.post(t, "/mod/plugin/", `{"module": "oidc", "name": "oidc", "parameters": {
		"iss": %q, "jwt-type": "rsa", "jwt-key-size": "256", "key": %q, "cert": %q, "jwks-show": true,
		"access-token-duration": 3600, "refresh-token-duration": 3600, "code-duration": 600, "auth-type-code-enabled": true,
		"pkce-allowed": true, "pkce-required": true, "allowed-scope": ["openid", "email"], "subject-type": "public",
		"email-claim": "on-demand", "email-claim-scope": ["email"]}}`, p.Issuer, private, public)
	return p
}

// AddClient registers a confidential client that must use the code flow.
func (p *Provider) AddClient(t *testing.T, id, secret, redirectURL string) {
	t.Helper()
	p.post(t, "/client/", `{"client_id": %q, "password": %q, "redirect_uri": [%q], "confidential": true, "enabled": true, "scope": [],
		"authorization_type": ["code"], "token_endpoint_auth_method": ["client_secret_basic"]}`, id, secret, redirectURL)
}

// AddUser adds a user whose password is Password.
func (p *Provider) AddUser(t *testing.T, name, email string) {
	t.Helper()
	p.post(t, "/user/", `{"username": %q, "email": %q, "password": %q, "enabled": true, "scope": ["openid", "email", "g_profile"]}`, name, email, Password)
}

// LogIn returns a script for a browser that the provider has sent to its login address. It makes the
// calls of the provider's own form, which cannot run unless Debian's web packages are installed for real.
func LogIn(name string) string {
	credentials, _ := json.Marshal(map[string]string{"username": name, "password": Password}) // Strings always encode.
	return fmt.Sprintf(`(async () => {
		const asked = new URLSearchParams(location.search);
		const call = async (method, path, body) => {
			const answer = await fetch(path, {method, headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)});
			if (!answer.ok) throw new Error(path + " answered " + answer.status);
		};
		await call("POST", "/api/auth/", %s);
		await call("PUT", "/api/auth/grant/" + asked.get("client_id"), {scope: asked.get("scope")});
		return asked.get("callback_url") + "&g_continue";
	})()`, credentials)
}

func (p *Provider) post(t *testing.T, path, format string, args ...any) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, p.url+"/api"+path, strings.NewReader(fmt.Sprintf(format, args...)))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	answer, err := p.admin.Do(request)
	require.NoError(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, answer.StatusCode, "%s: %s", path, body)
}

func freePort(t *testing.T) int {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func newKey(t *testing.T) (private, public []byte) {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	encoded, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
		pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: encoded})
}
