// Package reach tells a service's outage, which waiting may cure, from a wrong
// setting, which it will not. No error has a secret in it.
package reach

import (
	"fmt"
	"regexp"
)

// Refusal is a failure that lasts until someone changes a setting. Any other
// error of a probe is an outage.
type Refusal struct {
	Cause error
	// Fix names the setting.
	Fix string
}

func (r *Refusal) Error() string { return fmt.Sprintf("%v; %s", r.Cause, r.Fix) }

func (r *Refusal) Unwrap() error { return r.Cause }

// These match on text, because crypto/tls exports no type for an alert that it
// receives, and a coded error keeps only its cause's message.
var (
	untrusted = regexp.MustCompile(`x509: `)
	unwelcome = regexp.MustCompile(`remote error: tls: ([a-z ]*certificate|handshake failure)`)
	notTLS    = regexp.MustCompile(`does not look like a TLS handshake|server refused TLS connection`)
)

// TLSFixes says which of a service's settings cures each kind of failed handshake.
type TLSFixes struct{ Untrusted, Unwelcome, NotTLS string }

// Judge returns err, as a Refusal if it is a handshake that will fail again.
func (f TLSFixes) Judge(err error) error {
	switch text := err.Error(); {
	case untrusted.MatchString(text):
		return &Refusal{err, f.Untrusted}
	case unwelcome.MatchString(text):
		return &Refusal{err, f.Unwelcome}
	case notTLS.MatchString(text) && f.NotTLS != "":
		return &Refusal{err, f.NotTLS}
	}
	return err
}
