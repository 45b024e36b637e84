package page

import (
	"cmp"
	"crypto/rand"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"go.uber.org/zap"
	"golang.org/x/oauth2"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// attemptCookie ties the provider's answer to the browser that asked.
const attemptCookie = "tablelock_oidc"

// provider is discovered at first use, so that its outage does not stop a server from starting.
type provider = atomic.Pointer[oidc.Provider]

func (c *call) oauth() (*oauth2.Config, error) {
	cfg := c.service.Config.OIDC
	if cfg.Issuer == "" {
		return nil, lockengine.Errorf(lockengine.NotFound, "single sign-on is not configured")
	}
	if c.provider.Load() == nil {
		found, err := oidc.NewProvider(c.ctx, cfg.Issuer)
		if err != nil {
			return nil, c.providerFailed("cannot be reached", err)
		}
		c.provider.Store(found)
	}
	base := "http://" + c.r.Host
	if c.r.TLS != nil {
		base = "https://" + c.r.Host
	}
	return &oauth2.Config{
		ClientID: cfg.ClientID, ClientSecret: cfg.ClientSecret, Endpoint: c.provider.Load().Endpoint(), Scopes: []string{oidc.ScopeOpenID, "email"},
		RedirectURL: cmp.Or(cfg.RedirectURL, strings.TrimSuffix(cmp.Or(c.service.Config.PublicURL, base), "/")+"/sign-in/callback"),
	}, nil
}

func (c *call) providerFailed(how string, err error) error {
	c.log.Warn("single sign-on failed", zap.Error(err))
	return lockengine.Errorf(lockengine.Unavailable, "the sign-on provider %s; the server's log has the cause. A token still works", how)
}

func (c *call) startOIDC() error {
	client, err := c.oauth()
	if err != nil {
		return c.enter(access.Principal{}, c.get("next"), err)
	}
	state, nonce, verifier := rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	attempt := url.Values{"state": {state}, "nonce": {nonce}, "verifier": {verifier}, "next": {c.get("next")}}
	c.setCookie(attemptCookie, attempt.Encode(), 10*time.Minute)
	return c.redirect(client.AuthCodeURL(state, oidc.Nonce(nonce), oauth2.S256ChallengeOption(verifier)))
}

func (c *call) finishOIDC() error {
	attempt, _ := url.ParseQuery(c.cookie(attemptCookie)) // A damaged one has no state.
	c.setCookie(attemptCookie, "", -time.Second)
	var p access.Principal
	email, err := c.verifiedEmail(attempt)
	if err == nil {
		p, err = c.service.Directory.Lookup(c.ctx, email, access.Page)
	}
	return c.enter(p, attempt.Get("next"), err)
}

func (c *call) verifiedEmail(attempt url.Values) (string, error) {
	switch {
	case attempt.Get("state") == "" || attempt.Get("state") != c.get("state"):
		return "", lockengine.Errorf(lockengine.Unauthenticated, "that sign-in took too long, or was started in another browser; try again")
	case c.get("error") != "":
		return "", lockengine.Errorf(lockengine.Unauthenticated, "the sign-on provider refused: %.200s", cmp.Or(c.get("error_description"), c.get("error")))
	}
	client, err := c.oauth()
	if err != nil {
		return "", err
	}
	token, err := client.Exchange(c.ctx, c.get("code"), oauth2.VerifierOption(attempt.Get("verifier")))
	if err != nil {
		return "", c.providerFailed("did not accept the sign-in", err)
	}
	raw, _ := token.Extra("id_token").(string)
	id, err := c.provider.Load().Verifier(&oidc.Config{ClientID: client.ClientID}).Verify(c.ctx, raw)
	var claims struct {
		Email    string `json:"email"`
		Verified *bool  `json:"email_verified"`
	}
	if err == nil {
		err = id.Claims(&claims)
	}
	switch {
	case err != nil:
		return "", c.providerFailed("gave an identity that is not valid", err)
	case id.Nonce != attempt.Get("nonce"):
		return "", lockengine.Errorf(lockengine.Unauthenticated, "the sign-on provider answered for another sign-in; try again")
	case claims.Email == "" || claims.Verified != nil && !*claims.Verified:
		return "", lockengine.Errorf(lockengine.Forbidden, "the sign-on provider gave no verified email address")
	case claims.Verified == nil && !c.service.Config.OIDC.AssumeVerified:
		// Where people can set their own address, anyone could otherwise sign in as an admin.
		return "", lockengine.Errorf(lockengine.Forbidden,
			"the sign-on provider does not say whether the email address is verified; if only its admins can set addresses, set oidc.assume_verified")
	}
	return claims.Email, nil
}
