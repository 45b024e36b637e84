package config

import (
	"cmp"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// Proxy turns on the proxy when HTTP or Native is set.
type Proxy struct {
	// HTTP and Native are the addresses to listen on.
	HTTP   string `yaml:"http"`
	Native string `yaml:"native"`
	TLS    TLS    `yaml:"tls"`
	// ClickHouseNative is where the native protocol leads, if not to the port that ClickHouse reports.
	ClickHouseNative string `yaml:"clickhouse_native"`
	// Tables are the patterns of the tables whose writes take locks. None means all.
	Tables  []string      `yaml:"tables"`
	MaxWait time.Duration `yaml:"max_wait"`
	// MaxConnections holds for each protocol, and MaxWaiting for both together.
	MaxConnections int `yaml:"max_connections"`
	MaxWaiting     int `yaml:"max_waiting"`
}

// Enabled reports whether the proxy has an address.
func (p Proxy) Enabled() bool { return p.HTTP != "" || p.Native != "" }

// ProxyLocks reports whether a table matches proxy.tables.
func (c Config) ProxyLocks(table lockengine.Table) bool {
	return c.specificity(c.Proxy.Tables, table) != noMatch
}

func (f *file) validateProxy(p Proxy) error {
	optional := func(key, address, example string) error {
		if address == "" {
			return nil
		}
		return f.hostPort(key, address, example)
	}
	return cmp.Or(
		optional("proxy.http", p.HTTP, ":8124"),
		optional("proxy.native", p.Native, ":9001"),
		f.validateTLS("proxy.tls", p.TLS),
		optional("proxy.clickhouse_native", p.ClickHouseNative, "clickhouse:9000"),
		f.validatePatterns("proxy.tables", p.Tables),
		f.positive("proxy.max_wait", p.MaxWait),
		f.count("proxy.max_connections", p.MaxConnections),
		f.count("proxy.max_waiting", p.MaxWaiting),
	)
}
