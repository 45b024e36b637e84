package lockworker

import (
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"

	"github.com/tablelock/tablelock/lockengine"
)

// ClientOptions keeps only the part of a user's options that says how to reach
// Temporal, so that every process can read what the others send. With nil, it
// reads Temporal's standard variables.
func ClientOptions(given *client.Options) (client.Options, error) {
	if given == nil {
		loaded, err := envconfig.LoadDefaultClientOptions()
		if err != nil {
			return client.Options{}, lockengine.Errorf(lockengine.Invalid, "reading Temporal's variables: %v", err)
		}
		given = &loaded
	}
	return client.Options{
		HostPort: given.HostPort, Namespace: given.Namespace, Identity: given.Identity, Credentials: given.Credentials,
		ConnectionOptions: given.ConnectionOptions, HeadersProvider: given.HeadersProvider, MetricsHandler: given.MetricsHandler,
	}, nil
}
