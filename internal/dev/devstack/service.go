package devstack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tablelock/tablelock/internal/task"
)

// Service is one server process. It keeps its ports and data when it is
// stopped or killed and started again.
type Service struct {
	name string
	// prepare installs the program and writes its files. It runs before each start.
	prepare func(context.Context) (program, error)
	// answers returns nil once the service is ready.
	answers func(context.Context) error
	// shutdown is the signal for a graceful stop.
	shutdown syscall.Signal

	folder *folder
	died   chan<- error

	mu      sync.Mutex
	running *run
}

// run is one life of a service.
type run struct {
	*child
	dismissed atomic.Bool
}

const (
	startTimeout = 3 * time.Minute
	stopTimeout  = 20 * time.Second
	// A start can lose a race for an internal port, or meet the remains of a killed run.
	startAttempts = 3
)

var errExited = errors.New("it exited")

// LogPath returns the file that holds the service's output.
func (s *Service) LogPath() string { return s.folder.join(strings.ToLower(s.name) + ".log") }

// Start starts the service, if it is not running, and waits until it answers.
func (s *Service) Start(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil && !s.running.ended() {
		return nil
	}
	p, err := s.prepare(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	for range startAttempts {
		if err = s.launch(ctx, p); !errors.Is(err, errExited) {
			break
		}
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s did not start: %w%s", s.name, err, tail(s.LogPath()))
	}
	return err
}

func (s *Service) launch(ctx context.Context, p program) error {
	c, err := p.start(s.LogPath(), s.folder.lock)
	if err != nil {
		return err
	}
	r := &run{child: c}
	if err := s.await(ctx, r); err != nil {
		_ = c.abandon() // its status says less than err
		return err
	}
	s.running = r
	go func() {
		if <-r.done; !r.dismissed.Load() {
			select {
			case s.died <- fmt.Errorf("%s stopped by itself%s", s.name, tail(s.LogPath())):
			default:
			}
		}
	}()
	return nil
}

func (s *Service) await(ctx context.Context, r *run) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for !r.ended() {
		probe, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := s.answers(probe)
		cancel()
		if err == nil {
			return nil
		}
		if !task.Sleep(ctx, pollEvery) {
			return fmt.Errorf("%w; last answer: %w", ctx.Err(), err)
		}
	}
	return errExited
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Stop shuts the service down gracefully. One that takes too long is killed,
// and that is an error.
func (s *Service) Stop() error {
	r := s.dismiss()
	if r == nil {
		return nil
	}
	if r.signal(s.shutdown) != nil {
		return nil //nolint:nilerr // It has already ended.
	}
	select {
	case <-r.done:
		return nil
	case <-time.After(stopTimeout):
		_ = r.abandon() // a killed program always reports failure
		return fmt.Errorf("%s did not stop within %v, and was killed", s.name, stopTimeout)
	}
}

// Kill ends the service as a crash would, and waits until it has gone.
func (s *Service) Kill() error {
	if r := s.dismiss(); r != nil {
		_ = r.abandon() // a killed program always reports failure
	}
	return nil
}

func (s *Service) dismiss() *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.running
	if r != nil {
		r.dismissed.Store(true)
	}
	return r
}

// tail returns the last lines of a log, to append to an error.
func tail(path string) string {
	const maxBytes, maxLines = 4096, 12
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	_, _ = file.Seek(-maxBytes, io.SeekEnd) // a shorter file is read whole
	data, err := io.ReadAll(file)
	if err != nil {
		return ""
	}
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return fmt.Sprintf("; %s ends:\n  %s", path, strings.Join(lines[max(len(lines)-maxLines, 0):], "\n  "))
}
