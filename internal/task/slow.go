package task

import (
	"context"
	"sync"
	"time"
)

// Slow runs one slow command for a check that must not wait for it. Its zero value has not started.
type Slow[T any] struct {
	mu      sync.Mutex
	running bool
	last    Outcome[T]
}

// Outcome is how a run went. Its times are zero if none has ended.
type Outcome[T any] struct {
	Began, Ended time.Time
	Value        T
	Err          error
}

// Start runs f in the background, unless it is running or has only just failed.
func (s *Slow[T]) Start(ctx context.Context, f func(context.Context) (T, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running || s.last.Err != nil && time.Since(s.last.Ended) < 2*time.Second {
		return
	}
	s.running = true
	go func() {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		began := time.Now()
		value, err := f(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running, s.last = false, Outcome[T]{began, time.Now(), value, err}
	}()
}

// Last returns the outcome of the last run that ended.
func (s *Slow[T]) Last() Outcome[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}
