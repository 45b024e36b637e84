package access

import "time"

// Actor is the person as the audit log names them.
func (p Principal) Actor() Actor {
	return Actor{Person: p.Email, Channel: string(p.Channel)}
}

// Actor is who did something, and through what.
type Actor struct {
	Person  string `json:"person"`
	Channel string `json:"channel"`
}

// System is tablelock itself.
var System = Actor{Person: "system", Channel: "system"}

// AuditRecord is one action, carried out or refused.
type AuditRecord struct {
	ID int64     `json:"id"`
	At time.Time `json:"at"`
	Actor
	Action string `json:"action"`
	Target string `json:"target"`
	// Reason is the person's own words.
	Reason string `json:"reason"`
	// Outcome is a word such as released, or the code of a refusal.
	Outcome string `json:"outcome"`
	Detail  string `json:"detail"`
}

// AuditFilter picks audit records. Empty fields match everything.
type AuditFilter struct {
	Person, Action, Outcome string
	// Text has words to find in the target, reason and detail.
	Text string
	// Before is the ID below which to go on.
	Before int64
	Limit  int
}
