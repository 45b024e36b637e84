package reach

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc/codes"
)

// Temporal asks for the namespace of options, which c was made from.
func Temporal(ctx context.Context, c client.Client, options client.Options) error {
	address, namespace := cmp.Or(options.HostPort, client.DefaultHostPort), cmp.Or(options.Namespace, client.DefaultNamespace)
	_, err := c.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: namespace})
	if err == nil {
		return nil
	}
	switch serviceerror.ToStatus(err).Code() {
	case codes.NotFound:
		return &Refusal{
			fmt.Errorf("the Temporal at %s has no namespace %s", address, namespace),
			"check TEMPORAL_NAMESPACE, or run 'temporal operator namespace create'",
		}
	case codes.Unauthenticated, codes.PermissionDenied:
		return &Refusal{
			fmt.Errorf("the Temporal at %s refuses these credentials for the namespace %s: %w", address, namespace, err),
			"check TEMPORAL_API_KEY or the client certificate, and TEMPORAL_NAMESPACE",
		}
	case codes.Unavailable:
		if refusal, ok := errors.AsType[*Refusal](handshake(ctx, address, options.ConnectionOptions)); ok {
			return refusal
		}
	}
	return fmt.Errorf("cannot reach Temporal at %s (TEMPORAL_ADDRESS): %w", address, err)
}

// handshake tries TLS without gRPC, which reports a missing client certificate,
// or TLS on one side only, as a connection that broke.
func handshake(ctx context.Context, address string, options client.ConnectionOptions) error {
	config := cmp.Or(options.TLS, new(tls.Config)).Clone()
	config.NextProtos = []string{"h2"}
	if config.ServerName == "" {
		config.ServerName = options.Authority
		if host, _, err := net.SplitHostPort(options.Authority); err == nil {
			config.ServerName = host
		}
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err == nil {
		defer conn.Close()
	}
	if options.TLS == nil {
		if _, shown := errors.AsType[*tls.CertificateVerificationError](err); shown || err == nil {
			return &Refusal{fmt.Errorf("the Temporal at %s expects TLS", address), "set TEMPORAL_TLS=true"}
		}
		return nil
	}
	if err == nil {
		// In TLS 1.3 the verdict on the client's certificate comes after the handshake.
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		if _, err = conn.Read(make([]byte, 1)); err == nil {
			return nil
		}
	}
	return TLSFixes{
		Untrusted: "check TEMPORAL_TLS_SERVER_CA_CERT_PATH and TEMPORAL_TLS_SERVER_NAME",
		Unwelcome: "check TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH",
		NotTLS:    "check TEMPORAL_ADDRESS, or set TEMPORAL_TLS=false; an API key turns TLS on",
	}.Judge(fmt.Errorf("no TLS connection to Temporal at %s: %w", address, err))
}

// TemporalAnswers asks what every SDK asks as it connects. Temporal Cloud refuses
// gRPC's own health check to an API key, which would look like an endless outage.
func TemporalAnswers(ctx context.Context, c client.Client) error {
	_, err := c.WorkflowService().GetSystemInfo(ctx, &workflowservice.GetSystemInfoRequest{})
	return err
}
