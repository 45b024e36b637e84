package faults

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// link carries one process's connections to one service.
type link struct{ *toxiproxy.Proxy }

// links are all the connections of one process.
type links struct {
	postgres, temporal, clickHouse link
	// native is a proxy's only.
	native link
}

func newLink(name, address string) link {
	return link{toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), name, "127.0.0.1:0", address)}
}

// openLinks returns the links, and the variables that lead a process through them to one replica.
func openLinks(s Services, replica int) (l links, env []string, err error) {
	database, err := url.Parse(s.DatabaseURL)
	if err != nil {
		return l, nil, err
	}
	warehouse, err := url.Parse(s.ClickHouseURLs[replica%len(s.ClickHouseURLs)])
	if err != nil {
		return l, nil, err
	}
	l = links{postgres: newLink("PostgreSQL", database.Host), temporal: newLink("Temporal", s.TemporalAddress), clickHouse: newLink("ClickHouse", warehouse.Host)}
	for _, k := range l.all() {
		if err := k.Start(); err != nil {
			l.close()
			return l, nil, err
		}
	}
	database.Host, warehouse.Host = l.postgres.Listen, l.clickHouse.Listen
	return l, []string{
		"DATABASE_URL=" + database.String(), "CLICKHOUSE_URL=" + warehouse.String(),
		"TEMPORAL_ADDRESS=" + l.temporal.Listen, "TEMPORAL_NAMESPACE=" + s.TemporalNamespace,
	}, nil
}

func (l *links) addNative(address string) error {
	l.native = newLink("ClickHouse's native port", address)
	return l.native.Start()
}

func (l *links) all() []link {
	all := []link{l.postgres, l.temporal, l.clickHouse}
	if l.native.Proxy != nil {
		all = append(all, l.native)
	}
	return all
}

func (l *links) close() {
	for _, k := range l.all() {
		k.Stop()
	}
}

func (l *links) heal() {
	for _, k := range l.all() {
		k.Toxics.ResetToxics(context.Background())
	}
}

// reset breaks each connection as soon as it is used.
func (k link) reset() error { return k.poison("reset_peer", "upstream", 0) }

// swallow drops one direction's bytes in silence. Healing breaks those connections.
func (k link) swallow(stream string) error { return k.poison("timeout", stream, 0) }

// delay holds requests back, and delivers them even if their sender has gone.
func (k link) delay(d time.Duration) error { return k.poison("latency", "upstream", d) }

func (k link) poison(toxic, stream string, latency time.Duration) error {
	_, err := k.Toxics.AddToxicJson(strings.NewReader(
		fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": {"latency": %d}}`, toxic, stream, latency.Milliseconds())))
	return err
}
