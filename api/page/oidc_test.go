package page_test

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/test/kit/servertest"
	"github.com/tablelock/tablelock/test/kit/testsso"
)

// provider signs anyone in at once. Its claims replace those of a valid identity, and null removes one.
type provider struct {
	url    string
	mu     sync.Mutex
	claims string
	asked  url.Values
}

func startProvider(t *testing.T) *provider {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	discovery := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "key", Algorithm: oidc.RS256}}}
	p, mux := new(provider), http.NewServeMux()
	mux.Handle("/", discovery)
	mux.HandleFunc("/auth", func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.asked = r.URL.Query()
		http.Redirect(w, r, p.asked.Get("redirect_uri")+"?code=granted&state="+p.asked.Get("state"), http.StatusFound)
	})
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		_, secret, _ := r.BasicAuth()
		assert.Equal(t, "client-secret", secret)
		assert.Equal(t, p.asked.Get("code_challenge"), oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")))
		claims := map[string]json.RawMessage{}
		valid := fmt.Sprintf(`{"iss": %q, "aud": "tablelock", "sub": "1", "exp": %d, "nonce": %q, "email": "Ops@example.com", "email_verified": true}`,
			p.url, time.Now().Add(time.Hour).Unix(), p.asked.Get("nonce"))
		assert.NoError(t, json.Unmarshal([]byte(valid), &claims))
		assert.NoError(t, json.Unmarshal([]byte(p.claims), &claims))
		maps.DeleteFunc(claims, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
		payload, err := json.Marshal(claims)
		assert.NoError(t, err)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token": "unused", "token_type": "Bearer", "id_token": %q}`, oidctest.SignIDToken(key, "key", oidc.RS256, string(payload)))
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	p.url = server.URL
	discovery.SetIssuer(p.url)
	return p
}

// withProvider starts a server that has the user ops@example.com, and opens its page.
func withProvider(t *testing.T, assumeVerified bool) (s *servertest.Server, b *tab, signIn func(claims string)) {
	useBrowser(t)
	p, cfg := startProvider(t), calm()
	cfg.OIDC = config.OIDC{Issuer: p.url, ClientID: "tablelock", ClientSecret: "client-secret", AssumeVerified: assumeVerified}
	s = servertest.Start(t, cfg)
	s.Token(t, "ops@example.com", access.LocksView)
	b = newTab(t, s.URL)
	return s, b, func(claims string) {
		p.mu.Lock()
		p.claims = claims
		p.mu.Unlock()
		b.visit("/jobs")
		b.click("a", "Use single sign-on")
	}
}

func TestSingleSignOnCanAssumeThatAddressesAreVerified(t *testing.T) {
	_, b, signIn := withProvider(t, true)
	signIn(`{"email_verified": false}`)
	b.see(".notice", "no verified email")
	signIn(`{"email_verified": null}`)
	b.see(".account", "ops@example.com")
}

func TestSingleSignOn(t *testing.T) {
	s, b, signIn := withProvider(t, false)
	for claims, refusal := range map[string]string{
		`{"email": "stranger@example.com"}`: "is not a user",
		`{"email_verified": false}`:         "no verified email",
		`{"email_verified": null}`:          "oidc.assume_verified",
		`{"nonce": "another"}`:              "another sign-in",
		`{"aud": "another"}`:                "not valid",
		`{"exp": 1}`:                        "not valid",
	} {
		signIn(claims)
		b.see(".notice", refusal)
	}
	b.visit("/sign-in/callback?code=granted&state=")
	b.see(".notice", "another browser")

	signIn(`{}`)
	b.see("h1", "Jobs")
	b.see(".account", "ops@example.com")
	require.NoError(t, s.Service.Directory.RemoveUser(t.Context(), s.Admin, "ops@example.com"))
	b.visit("/jobs")
	b.see("h1", "Sign in")
	assert.NotContains(t, s.Log(), "client-secret")
}

func TestSingleSignOnWithARealProvider(t *testing.T) {
	useBrowser(t)
	p, cfg := testsso.Start(t), calm()
	cfg.OIDC = config.OIDC{Issuer: p.Issuer, ClientID: "tablelock", ClientSecret: "client-secret", AssumeVerified: true}
	s := servertest.Start(t, cfg)
	s.Token(t, "ops@example.com", access.LocksView)
	p.AddClient(t, cfg.OIDC.ClientID, cfg.OIDC.ClientSecret, s.URL+"/sign-in/callback")
	p.AddUser(t, "stranger", "stranger@example.com")
	p.AddUser(t, "ops", "Ops@example.com")

	b := newTab(t, s.URL)
	signIn := func(name string) {
		b.visit("/jobs?mine=1")
		b.click("a", "Use single sign-on")
		b.until("location.pathname === '/login.html'")
		b.do(chromedp.Navigate(b.value(testsso.LogIn(name))))
	}
	signIn("stranger")
	b.see(".notice", "stranger@example.com is not a user")
	b.plain()
	signIn("ops")
	b.see(".account", "ops@example.com")
	b.see("[name=mine]:checked")

	// The tab of someone who is removed offers to sign in again.
	require.NoError(t, s.Service.Directory.RemoveUser(t.Context(), s.Admin, "ops@example.com"))
	b.click("#refresh")
	b.see("#failure a", "Sign in")
}
