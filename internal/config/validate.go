package config

import (
	"cmp"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// validate returns the first fault of a decoded file.
func (f *file) validate(c Config) error {
	return cmp.Or(
		f.validateServer(c),
		f.validateAreas(c.Areas),
		f.validateWorkflows(c.Workflows),
		f.validateLoads(c.Loads),
		f.validateClickHouse(c.ClickHouse),
		f.validateProxy(c.Proxy),
		f.validateTiming(c.Timing),
		each("changes.allow", c.Changes.Allow, f.required),
		f.count("changes.piece_rows", c.Changes.PieceRows),
		f.validateOIDC(c.OIDC),
		f.positive("retention.history", c.Retention.History),
		f.positive("retention.audit", c.Retention.Audit),
	)
}

func each[T any](key string, items []T, check func(key string, item T) error) error {
	for i, item := range items {
		if err := check(index(key, i), item); err != nil {
			return err
		}
	}
	return nil
}

func (f *file) required(key, value string) error {
	if value == "" {
		return f.errorf(key, "a value is required")
	}
	return nil
}

func (f *file) positive(key string, d time.Duration) error {
	if d <= 0 {
		return f.errorf(key, "must be longer than zero")
	}
	return nil
}

func (f *file) count(key string, n int) error {
	if n < 1 {
		return f.errorf(key, "must be at least 1")
	}
	return nil
}

// httpURL does not quote the value, which may hold a password.
func (f *file) httpURL(key, value string) error {
	u, err := url.Parse(value)
	if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return f.errorf(key, "expected an address that starts with http:// or https://")
	}
	return nil
}

func (f *file) optionalURL(key, value string) error {
	if value == "" {
		return nil
	}
	return f.httpURL(key, value)
}

// unique refuses a malformed name, and one that is in seen.
func (f *file) unique(key, name string, seen map[string]string) error {
	if first, ok := seen[name]; ok {
		return f.errorf(key, "%q is already used on line %d", name, f.lines[first])
	}
	seen[name] = key
	if err := lockengine.CheckName("name", name); err != nil {
		return f.errorf(key, "%v", err)
	}
	return nil
}

func (f *file) validateServer(c Config) error {
	return cmp.Or(
		f.hostPort("listen", c.Listen, "127.0.0.1:8480"),
		f.validateTLS("tls", c.TLS),
		f.optionalURL("public_url", c.PublicURL),
		f.optionalURL("temporal_ui_url", c.TemporalUIURL),
	)
}

func (f *file) hostPort(key, address, example string) error {
	_, port, _ := net.SplitHostPort(address) // a failure leaves the port empty
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return f.errorf(key, "%q is not a host and port, such as %s", address, example)
	}
	return nil
}

func (f *file) validateTLS(key string, t TLS) error {
	if (t.CertFile == "") != (t.KeyFile == "") {
		return f.errorf(key, "set both cert_file and key_file")
	}
	return nil
}

func (f *file) validatePatterns(key string, patterns []string) error {
	return each(key, patterns, func(key, text string) error {
		if _, err := parsePattern(text, "default"); err != nil {
			return f.errorf(key, "%v", err)
		}
		return nil
	})
}

// validateAreas refuses a pattern that is in two areas, since an area decides who may edit.
func (f *file) validateAreas(areas Areas) error {
	owners := map[lockengine.Table]string{}
	for _, area := range areas.list() {
		key := "areas." + area.name
		if err := f.validatePatterns(key, area.patterns); err != nil {
			return err
		}
		for i, text := range area.patterns {
			p, _ := parsePattern(text, "default") // checked above
			if other, ok := owners[p]; ok && other != area.name {
				return f.errorf(index(key, i), "%q is also in the area %s", text, other)
			}
			owners[p] = area.name
		}
	}
	return nil
}

func (f *file) validateWorkflows(workflows []Workflow) error {
	names := map[string]string{}
	return each("workflows", workflows, func(key string, w Workflow) error {
		return cmp.Or(
			f.unique(key+".name", w.Name, names),
			f.validatePatterns(key+".tables", w.Tables),
			each(key+".alerts", w.Alerts, f.httpURL),
		)
	})
}

func (f *file) validateLoads(loads []LoadJob) error {
	names := map[string]string{}
	return each("loads", loads, func(key string, l LoadJob) error {
		if err := cmp.Or(f.unique(key+".name", l.Name, names), f.validateLock(key, l)); err != nil {
			return err
		}
		if (l.SQLFile == "") == (l.Temporal == Temporal{}) {
			return f.errorf(key, "set either sql_file or temporal, to say what the load runs")
		}
		if l.SQLFile != "" {
			return nil
		}
		return cmp.Or(
			f.required(key+".temporal.workflow", l.Temporal.Workflow),
			f.required(key+".temporal.task_queue", l.Temporal.TaskQueue),
		)
	})
}

func (f *file) validateLock(key string, l LoadJob) error {
	var kinds []string
	for _, kind := range lockengine.Kinds() {
		kinds = append(kinds, string(kind))
	}
	if err := f.required(key+".kind", l.Kind); err != nil {
		return err
	}
	if !slices.Contains(kinds, l.Kind) {
		return f.errorf(key+".kind", "unknown kind %q; %s", l.Kind, suggest(l.Kind, kinds))
	}
	// Even a test names its table, whose area says who may start it.
	if _, err := lockengine.ParseTable(l.Table, "default"); err != nil {
		return f.errorf(key+".table", "%v", err)
	}
	if _, err := l.Lock().Resources("default"); err != nil {
		return f.errorf(key, "%v", err)
	}
	return nil
}

func (f *file) validateClickHouse(c ClickHouse) error {
	if fences := []string{FenceSession, FenceClient}; !slices.Contains(fences, c.Fence) {
		return f.errorf("clickhouse.fence", "unknown fence %q; %s", c.Fence, suggest(c.Fence, fences))
	}
	return each("clickhouse.writers", c.Writers, f.httpURL)
}

func (f *file) validateTiming(t Timing) error {
	for field, value := range reflect.ValueOf(t).Fields() {
		if err := f.positive("timing."+field.Tag.Get("yaml"), time.Duration(value.Int())); err != nil {
			return err
		}
	}
	// Blame the key that the file sets: the other may be a default.
	blame := func(first, second string) string {
		if f.lines[first] == 0 {
			return second
		}
		return first
	}
	if t.Heartbeat >= t.StaleAfter {
		return f.errorf(blame("timing.stale_after", "timing.heartbeat"),
			"heartbeat (%v) must be shorter than stale_after (%v)", t.Heartbeat, t.StaleAfter)
	}
	if t.StaleAfter > t.TakeoverAfter {
		return f.errorf(blame("timing.takeover_after", "timing.stale_after"),
			"takeover_after (%v) must be at least stale_after (%v)", t.TakeoverAfter, t.StaleAfter)
	}
	return nil
}

func (f *file) validateOIDC(o OIDC) error {
	if o == (OIDC{}) {
		return nil
	}
	return cmp.Or(
		f.httpURL("oidc.issuer", o.Issuer),
		f.required("oidc.client_id", o.ClientID),
		f.optionalURL("oidc.redirect_url", o.RedirectURL),
	)
}
