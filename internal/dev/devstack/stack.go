// Package devstack runs Temporal, PostgreSQL and ClickHouse as child processes
// on loopback, installing them first where needed.
//
// Some children are the current binary run again (see child.go), so importing
// the package is all that a program or a test has to do.
package devstack

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Options says what to start. The zero value is a throwaway stack of all three services.
type Options struct {
	// Dir keeps the data between runs. If it is empty the stack is throwaway:
	// tuned for speed over durability, in a folder that goes when the stack does.
	Dir string
	// NoTemporal, NoPostgres and NoClickHouse leave a service out.
	NoTemporal, NoPostgres, NoClickHouse bool
	// Given has the addresses of services to use in place of starting them.
	Given Given
	// StandardPorts prefers each service's usual port to a random one.
	StandardPorts bool
	// Cluster adds a second ClickHouse process. The two form ReplicaCluster and ShardCluster.
	Cluster bool
	// Users are added to ClickHouse, beside the stack's own.
	Users []User
	// Progress receives a line for each slow step. It may be nil.
	Progress io.Writer
}

// Addresses says how to reach a stack. Those of a service left out are empty.
type Addresses struct {
	DatabaseURL     string           `json:"database_url"`
	TemporalAddress string           `json:"temporal_address"`
	TemporalUIURL   string           `json:"temporal_ui_url"`
	ClickHouseNodes []ClickHouseNode `json:"clickhouse_nodes"`
}

// Stack is a set of running services.
type Stack struct {
	Addresses
	// Temporal and Postgres are nil, and ClickHouse empty, unless this stack runs them.
	Temporal, Postgres *Service
	// ClickHouse has one service for each of ClickHouseNodes.
	ClickHouse []*Service

	opts     Options
	given    []string
	folder   *folder
	ports    []io.Closer
	services []*Service
	died     chan error
}

// Start installs what is missing, starts the services and waits until they
// answer. They run until Close or the end of this process, however it ends.
func Start(ctx context.Context, opts Options) (_ *Stack, err error) {
	if opts.Progress == nil {
		opts.Progress = io.Discard
	}
	opts.Progress = &lockedWriter{w: opts.Progress}
	folder, err := openFolder(ctx, opts.Dir)
	if err != nil {
		return nil, err
	}
	s := &Stack{opts: opts, folder: folder, died: make(chan error, 1)}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	s.useGiven()
	opts = s.opts
	if !opts.NoPostgres {
		if err := s.addPostgres(); err != nil {
			return nil, err
		}
	}
	if !opts.NoTemporal {
		if err := s.addTemporal(); err != nil {
			return nil, err
		}
	}
	if !opts.NoClickHouse {
		if err := s.addClickHouse(); err != nil {
			return nil, err
		}
	}
	if err := folder.save(); err != nil {
		return nil, err
	}
	return s, s.Revive(ctx)
}

// Revive starts every service that is not running.
func (s *Stack) Revive(ctx context.Context) error {
	// One failure does not cancel the rest, so that a user learns of every missing tool at once.
	errs := make([]error, len(s.services))
	var wg sync.WaitGroup
	for i, service := range s.services {
		wg.Go(func() { errs[i] = service.Start(ctx) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Dir returns the folder that holds the stack's data and logs.
func (s *Stack) Dir() string { return s.folder.path }

// Died receives an error if a service ends without being told to.
func (s *Stack) Died() <-chan error { return s.died }

// Close stops every service, and removes a throwaway stack's folder.
func (s *Stack) Close() error {
	var g errgroup.Group
	for _, service := range s.services {
		if s.throwaway() {
			g.Go(service.Kill)
		} else {
			g.Go(service.Stop)
		}
	}
	err := g.Wait()
	for _, port := range s.ports {
		err = errors.Join(err, port.Close())
	}
	s.ports = nil
	return errors.Join(err, s.folder.close())
}

func (s *Stack) throwaway() bool { return s.opts.Dir == "" }

func (s *Stack) add(service *Service) *Service {
	service.folder, service.died = s.folder, s.died
	s.services = append(s.services, service)
	return service
}

// environ returns this process's environment without the variables that start
// with prefix. They configure clients of some other deployment.
func environ(prefix string) []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, prefix) })
}

type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}
