package lease

import "github.com/tablelock/tablelock/internal/config"

// Settings is what the server shares with its workers.
type Settings struct {
	Timing  config.Timing `json:"timing"`
	Fence   string        `json:"fence"`
	Cluster string        `json:"cluster"`
	// AwaitsReplicas keeps workers of the release before from ending their leases by themselves.
	AwaitsReplicas bool `json:"awaits_replicas,omitempty"`
	// Node is the ClickHouse node that the server watches, or "" if it has not reached one yet.
	Node string `json:"node"`
	// Logins are the users and nodes whose sessions the server can close.
	Logins  []Identity `json:"logins"`
	Version string     `json:"version"`
}
