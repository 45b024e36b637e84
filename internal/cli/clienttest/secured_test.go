package clienttest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tablelock/tablelock/test/kit/teststack"
)

// identity is a certificate for 127.0.0.1 with its key, in memory and as files.
type identity struct {
	tls.Certificate
	certFile, keyFile string
}

// newIdentity returns one that the authority has signed, or with none a new authority.
func newIdentity(t *testing.T, authority *identity) identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: authority == nil, BasicConstraintsValid: true,
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if authority != nil {
		signer = authority.Certificate
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	files := shell{t: t, dir: t.TempDir()}
	id := identity{
		certFile: files.write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		keyFile:  files.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))),
	}
	id.Certificate, err = tls.LoadX509KeyPair(id.certFile, id.keyFile)
	require.NoError(t, err)
	return id
}

// serverTLS has a new certificate of the authority's, and trusts only that authority's clients.
func serverTLS(t *testing.T, authority identity, clients tls.ClientAuthType) *tls.Config {
	t.Helper()
	pool := x509.NewCertPool()
	pool.AddCert(authority.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{newIdentity(t, &authority).Certificate}, ClientCAs: pool, ClientAuth: clients}
}

// securePostgres restarts a private PostgreSQL so that it accepts only TLS, and returns its address.
func securePostgres(t *testing.T, env *teststack.Env, authority identity) *url.URL {
	t.Helper()
	require.NoError(t, env.Stack.Postgres.Stop())
	data := shell{t: t, dir: filepath.Join(env.Stack.Dir(), "postgresql", "data")}
	info, err := os.Stat(data.dir)
	require.NoError(t, err)
	id := newIdentity(t, &authority)
	for name, source := range map[string]string{"server.crt": id.certFile, "server.key": id.keyFile} {
		content, err := os.ReadFile(source)
		require.NoError(t, err)
		require.NoError(t, os.Chown(data.write(name, string(content)), int(info.Sys().(*syscall.Stat_t).Uid), -1))
	}
	data.write("postgresql.auto.conf", "ssl = on\n")
	// The stack sees whether PostgreSQL has started by a plain login to another database.
	data.write("pg_hba.conf", "host postgres all all scram-sha-256\nhostssl all all all scram-sha-256\n")
	require.NoError(t, env.Stack.Postgres.Start(t.Context()))
	u := parseURL(t, env.DatabaseURL)
	u.RawQuery = url.Values{"sslmode": {"verify-full"}, "sslrootcert": {authority.certFile}}.Encode()
	return u
}

// secureClickHouse returns an address that ends mutual TLS in front of the
// embedded engine, which cannot listen on a secure port itself.
func secureClickHouse(t *testing.T, env *teststack.Env, authority identity) *url.URL {
	t.Helper()
	u, client, quiet := parseURL(t, env.ClickHouseURL), newIdentity(t, &authority), log.New(io.Discard, "", 0)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: u.Scheme, Host: u.Host})
	front := httptest.NewUnstartedServer(proxy)
	front.TLS, front.Config.ErrorLog, proxy.ErrorLog = serverTLS(t, authority, tls.RequireAndVerifyClientCert), quiet, quiet
	front.StartTLS()
	t.Cleanup(front.Close)
	u.Scheme, u.Host = "https", front.Listener.Addr().String()
	u.RawQuery = url.Values{"ca_file": {authority.certFile}, "cert_file": {client.certFile}, "key_file": {client.keyFile}}.Encode()
	return u
}

// temporalFront ends TLS in front of the real Temporal. With a key it admits
// calls as Temporal Cloud does: each bears the key, and each but GetSystemInfo
// names the namespace in a header, which gRPC's health check cannot.
type temporalFront struct {
	address, namespace, key string
	upstream                *grpc.ClientConn

	mu      sync.Mutex
	refused []string
}

func secureTemporal(t *testing.T, env *teststack.Env, config *tls.Config, key string) *temporalFront {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	f := &temporalFront{address: listener.Addr().String(), namespace: env.TemporalNamespace, key: key}
	f.upstream, err = grpc.NewClient(env.TemporalAddress, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.UnknownServiceHandler(f.forward))
	go server.Serve(listener) //nolint:errcheck // It returns only when it is stopped.
	t.Cleanup(func() {
		server.Stop()
		require.NoError(t, f.upstream.Close())
	})
	return f
}

func (f *temporalFront) forward(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	headers, _ := metadata.FromIncomingContext(stream.Context())
	inNamespace := method == workflowservice.WorkflowService_GetSystemInfo_FullMethodName || slices.Equal(headers["temporal-namespace"], []string{f.namespace})
	if f.key != "" && (!inNamespace || !slices.Equal(headers["authorization"], []string{"Bearer " + f.key})) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.refused = append(f.refused, method)
		return status.Error(codes.PermissionDenied, "Request unauthorized.")
	}
	// Empty keeps the fields that it does not know, so it carries any message.
	var request, response emptypb.Empty
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	headers.Delete("authorization")
	if err := f.upstream.Invoke(metadata.NewOutgoingContext(stream.Context(), headers), method, &request, &response); err != nil {
		return err
	}
	return stream.SendMsg(&response)
}

func (f *temporalFront) refusedCalls() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.refused)
}
