package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/lockengine"
)

// bind opens the configured address, and returns the URL at which this machine reaches it.
func bind(ctx context.Context, cfg config.Config) (net.Listener, string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		return nil, "", lockengine.Errorf(lockengine.Failed, "%v; choose another address with --listen", err)
	}
	host, _, _ := net.SplitHostPort(cfg.Listen)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	if net.ParseIP(host).IsUnspecified() {
		host = ""
	}
	scheme := "http"
	if cfg.TLS.CertFile != "" {
		scheme = "https"
	}
	return listener, scheme + "://" + net.JoinHostPort(cmp.Or(host, "localhost"), port), nil
}

// newHTTPServer sets no limit on whole requests or answers: uploads, long polls
// and event streams set their own.
func newHTTPServer(files config.TLS, log *zap.Logger) (*http.Server, error) {
	certificate, err := followCertificate("tls", files, log)
	return &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          zap.NewStdLog(log),
		TLSConfig:         certificate,
	}, err
}

// followCertificate returns nil if the configuration's key names no files.
func followCertificate(key string, files config.TLS, log *zap.Logger) (*tls.Config, error) {
	if files.CertFile == "" {
		return nil, nil
	}
	c := &certificate{files: files, log: log}
	if err := c.load(); err != nil {
		return nil, lockengine.Errorf(lockengine.Invalid, "cannot use %[1]s.cert_file and %[1]s.key_file: %v", key, err)
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: c.get}, nil
}

// certificate follows its files, so that renewing it needs no restart.
type certificate struct {
	files config.TLS
	log   *zap.Logger

	mu       sync.Mutex
	current  *tls.Certificate
	modified time.Time
}

func (c *certificate) load() error {
	info, err := os.Stat(c.files.CertFile)
	if err != nil || info.ModTime().Equal(c.modified) {
		return err
	}
	pair, err := tls.LoadX509KeyPair(c.files.CertFile, c.files.KeyFile)
	if err == nil {
		c.current, c.modified = &pair, info.ModTime()
	}
	return err
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The two files are replaced one after the other, so a failure may be passing.
	if err := c.load(); err != nil {
		c.log.Warn("keeping the old TLS certificate", zap.Error(err))
	}
	return c.current, nil
}
