package faults

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tablelock/tablelock/internal/task"
)

// entrance is where a client reaches ClickHouse, directly or through a proxy.
type entrance struct{ http, native string }

// addProxy starts a proxy in front of the next replica.
func (r *rig) addProxy() error {
	n := len(r.proxies)
	p := &process{rig: r, role: role{Name: fmt.Sprint("proxy-", n+1), Proxy: true}}
	p.role.Config = filepath.Join(r.dir, p.role.Name+".yaml")
	var err, httpErr, nativeErr error
	if p.links, p.env, err = openLinks(r.Services, n); err != nil {
		return err
	}
	r.proxies = append(r.proxies, p)
	p.entrance.http, httpErr = freeAddress()
	p.entrance.native, nativeErr = freeAddress()
	if err := errors.Join(httpErr, nativeErr, p.links.addNative(r.NativeAddresses[n%len(r.NativeAddresses)])); err != nil {
		return err
	}
	text := fmt.Sprintf("proxy: {http: %q, native: %q, clickhouse_native: %q}\n", p.entrance.http, p.entrance.native, p.links.native.Listen)
	if err := os.WriteFile(p.role.Config, []byte(text), 0o600); err != nil {
		return err
	}
	return p.start()
}

// bypass is the entrance of the replica that a proxy stands in front of.
func (r *rig) bypass(proxy int) (entrance, error) {
	replica := proxy % len(r.ClickHouseURLs)
	address, err := url.Parse(r.ClickHouseURLs[replica])
	if err != nil {
		return entrance{}, err
	}
	return entrance{address.Host, r.NativeAddresses[replica]}, nil
}

var proxyFaults = []fault{
	{"kill a proxy", func(r *rig, d dice) error { return r.restart(syscall.SIGKILL, d.between(0, 1000), pick(d, r.proxies)) }},
	{"restart a proxy", func(r *rig, d dice) error { return r.restart(syscall.SIGTERM, 0, pick(d, r.proxies)) }},
	{"freeze a proxy for about its lease", func(r *rig, d dice) error { return r.freeze(pick(d, r.proxies), d.between(1200, 2600)) }},
	{"freeze a proxy past its takeover", func(r *rig, d dice) error { return r.freeze(pick(d, r.proxies), d.between(8500, 10000)) }},
	{"cut a proxy's connections", func(r *rig, d dice) error { return r.cut(pick(d, r.proxies), d) }},
	{"deliver a proxy's statements late", func(r *rig, d dice) error {
		// They arrive after the takeover, when only ClickHouse can refuse them.
		p, delay := pick(d, r.proxies), d.between(8500, 10000)
		defer p.links.heal()
		err := errors.Join(p.links.clickHouse.delay(delay), p.links.native.delay(delay), p.links.postgres.reset())
		task.Sleep(r.ctx, delay)
		return err
	}},
	{"abort a holder", (*rig).abort},
}
