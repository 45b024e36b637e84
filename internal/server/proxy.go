package server

import (
	"context"
	"net/http"

	"go.uber.org/zap"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/backend"
	"github.com/tablelock/tablelock/internal/lease/holder"
	"github.com/tablelock/tablelock/internal/proxy"
)

func (s *Server) listenProxy(ctx context.Context, cfg config.Config) error {
	certificate, err := followCertificate("proxy.tls", cfg.Proxy.TLS, s.log)
	if err != nil {
		return err
	}
	cfg.DefaultDatabase = s.clickHouse.Database()
	s.Proxy, err = proxy.Listen(ctx, cfg, certificate, s.clickHouse)
	return err
}

// openProxy gives the proxy connections of its own, so that it is the same beside a server as alone.
func (s *Server) openProxy(ctx context.Context, opts Options) error {
	locks, err := holder.Open(ctx, backend.Options{
		DatabaseURL: opts.DatabaseURL, ClickHouseURL: opts.ClickHouseURL, Temporal: s.Temporal, Logger: s.log, Role: lease.RoleProxy,
	}, opts.Config.ClickHouse.Writers...)
	if err != nil {
		return err
	}
	if err := s.Proxy.Serve(ctx, locks, s.metrics); err != nil {
		locks.Close()
		return err
	}
	s.atClose(locks.Close)
	if opts.OnlyProxy && opts.Monitored {
		s.db = locks.DB
		s.front.routes.Store(http.NewServeMux())
	}
	s.log.Info("the proxy is serving", zap.String("http", s.Proxy.HTTP), zap.String("native", s.Proxy.Native))
	return nil
}
