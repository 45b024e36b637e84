// Package config reads tablelock.yaml.
package config

import (
	"os"
	"path/filepath"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// Config is the content of tablelock.yaml. Start from Default or Load.
type Config struct {
	// Listen is the address of the API and the page.
	Listen string `yaml:"listen"`
	// PublicURL is where people reach the page, if not at Listen.
	PublicURL string `yaml:"public_url"`
	// TemporalUIURL is where links to jobs point.
	TemporalUIURL string     `yaml:"temporal_ui_url"`
	TLS           TLS        `yaml:"tls"`
	Areas         Areas      `yaml:"areas"`
	Workflows     []Workflow `yaml:"workflows"`
	Loads         []LoadJob  `yaml:"loads"`
	ClickHouse    ClickHouse `yaml:"clickhouse"`
	Proxy         Proxy      `yaml:"proxy"`
	Timing        Timing     `yaml:"timing"`
	Changes       Changes    `yaml:"changes"`
	OIDC          OIDC       `yaml:"oidc"`
	Retention     Retention  `yaml:"retention"`

	// DefaultDatabase completes patterns that name no database. It is not in
	// the file: the server sets it from its ClickHouse address.
	DefaultDatabase string `yaml:"-"`
}

// TLS names a listener's certificate. Both files are set, or neither.
type TLS struct {
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
}

// The areas that a table can be in. Each has an edit permission of its own.
const (
	Lake      = "lake"
	Warehouse = "warehouse"
	Writeback = "writeback"
)

// Areas holds the table patterns of each area.
type Areas struct {
	Lake      []string `yaml:"lake"`
	Warehouse []string `yaml:"warehouse"`
	Writeback []string `yaml:"writeback"`
}

// Workflow owns tables: it logs their queued changes and is alerted when one fails.
type Workflow struct {
	Name   string   `yaml:"name"`
	Tables []string `yaml:"tables"`
	Alerts []string `yaml:"alerts"`
}

// LoadJob is a job that can be started by hand. It has SQLFile or Temporal, never both.
type LoadJob struct {
	Name           string `yaml:"name"`
	Kind           string `yaml:"kind"`
	Table          string `yaml:"table"`
	Source         string `yaml:"source"`
	Transformation string `yaml:"transformation"`
	HistoryTable   string `yaml:"history_table"`
	// SQLFile is absolute once loaded.
	SQLFile  string   `yaml:"sql_file"`
	Temporal Temporal `yaml:"temporal"`
}

// Lock returns what the load locks. A test's transformation defaults to the load's name.
func (l LoadJob) Lock() lockengine.Lock {
	lock := lockengine.Lock{
		Kind: lockengine.Kind(l.Kind), Table: l.Table, Source: l.Source,
		Transformation: l.Transformation, HistoryTable: l.HistoryTable,
	}
	if lock.Kind == lockengine.KindTest && lock.Transformation == "" {
		lock.Transformation = l.Name
	}
	return lock
}

// Temporal names a user's own workflow.
type Temporal struct {
	Workflow  string `yaml:"workflow"`
	TaskQueue string `yaml:"task_queue"`
}

// The values of ClickHouse.Fence.
const (
	FenceSession = "session"
	FenceClient  = "client"
)

// ClickHouse says how holders are fenced and where they are watched.
type ClickHouse struct {
	Fence   string `yaml:"fence"`
	Cluster string `yaml:"cluster"`
	// Writers are the URLs of further users whose sessions the server can close.
	Writers []string `yaml:"writers"`
}

// Timing is shared by the server with its workers.
type Timing struct {
	Heartbeat     time.Duration `json:"heartbeat"      yaml:"heartbeat"`
	StaleAfter    time.Duration `json:"stale_after"    yaml:"stale_after"`
	TakeoverAfter time.Duration `json:"takeover_after" yaml:"takeover_after"`
	ChangeWait    time.Duration `json:"change_wait"    yaml:"change_wait"`
	OfferTTL      time.Duration `json:"offer_ttl"      yaml:"offer_ttl"`
	AbortWait     time.Duration `json:"abort_wait"     yaml:"abort_wait"`
	LongWait      time.Duration `json:"long_wait"      yaml:"long_wait"`
	LongHeld      time.Duration `json:"long_held"      yaml:"long_held"`
}

// Changes limits what a schema change may do.
type Changes struct {
	// Allow lists the table functions, engines and dictionary sources that may
	// reach files or other hosts.
	Allow []string `yaml:"allow"`
	// PieceRows is the most that a rebuild or backfill copies at once.
	PieceRows int `yaml:"piece_rows"`
}

// OIDC turns on single sign-on when Issuer is set.
type OIDC struct {
	Issuer       string `yaml:"issuer"`
	ClientID     string `yaml:"client_id"`
	ClientSecret string `yaml:"client_secret"`
	RedirectURL  string `yaml:"redirect_url"`
	// AssumeVerified accepts an address that comes with no email_verified claim.
	AssumeVerified bool `yaml:"assume_verified"`
}

// Retention says how long ended leases and jobs, and audit records, are kept.
type Retention struct {
	History time.Duration `yaml:"history"`
	Audit   time.Duration `yaml:"audit"`
}

const day = 24 * time.Hour

// Default returns the configuration of an empty file.
func Default() Config {
	return Config{
		Listen:     "127.0.0.1:8480",
		ClickHouse: ClickHouse{Fence: FenceSession},
		Proxy:      Proxy{MaxWait: 4 * time.Minute, MaxConnections: 4096, MaxWaiting: 2048},
		Timing: Timing{
			Heartbeat:     10 * time.Second,
			StaleAfter:    60 * time.Second,
			TakeoverAfter: 90 * time.Second,
			ChangeWait:    10 * time.Second,
			OfferTTL:      15 * time.Minute,
			AbortWait:     20 * time.Second,
			LongWait:      10 * time.Minute,
			LongHeld:      30 * time.Minute,
		},
		Changes:         Changes{PieceRows: 4_000_000},
		Retention:       Retention{History: 90 * day, Audit: 400 * day},
		DefaultDatabase: "default",
	}
}

// Load reads and validates the file at path. Every error has the code
// lockengine.Invalid, and names the file and line.
func Load(path string) (Config, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Config{}, lockengine.Errorf(lockengine.Invalid, "cannot read the configuration: %v", err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return Config{}, lockengine.Errorf(lockengine.Invalid, "cannot find the folder of %s: %v", path, err)
	}
	cfg := Default()
	f := &file{path: path, lines: map[string]int{}}
	if err := f.parse(data, &cfg); err != nil {
		return Config{}, err
	}
	resolve := func(name *string) {
		if *name != "" && !filepath.IsAbs(*name) {
			*name = filepath.Join(dir, *name)
		}
	}
	resolve(&cfg.TLS.CertFile)
	resolve(&cfg.TLS.KeyFile)
	resolve(&cfg.Proxy.TLS.CertFile)
	resolve(&cfg.Proxy.TLS.KeyFile)
	for i := range cfg.Loads {
		resolve(&cfg.Loads[i].SQLFile)
	}
	if err := f.validate(cfg); err != nil {
		return Config{}, err
	}
	return cfg, nil
}
