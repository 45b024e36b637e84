package clickhouse

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// Background runs one slow command for a check that must not wait for it. Its
// zero value has not started. One goroutine at a time may call its methods.
type Background[T any] struct {
	run *atomic.Pointer[outcome[T]]
	// err is that of the last try that ended.
	err error
}

type outcome[T any] struct {
	value T
	err   error
	ended time.Time
}

const (
	backgroundTimeout = time.Minute
	backgroundRetry   = 2 * time.Second
)

// Start runs f, unless it is running, has succeeded or has only just failed.
func (b *Background[T]) Start(ctx context.Context, f func(context.Context) (T, error)) {
	if b.run != nil {
		if last := b.last(); last == nil || last.err == nil || time.Since(last.ended) < backgroundRetry {
			return
		}
	}
	run := new(atomic.Pointer[outcome[T]])
	b.run = run
	go func() {
		ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
		defer cancel()
		value, err := f(ctx)
		run.Store(&outcome[T]{value, err, time.Now()})
	}()
}

func (b *Background[T]) last() *outcome[T] {
	if b.run == nil {
		return nil
	}
	last := b.run.Load()
	if last != nil {
		b.err = last.err
	}
	return last
}

// Result returns its value, if it had succeeded by that time.
func (b *Background[T]) Result(by time.Time) (value T, done bool) {
	if last := b.last(); last != nil && last.err == nil && last.ended.Before(by) {
		return last.value, true
	}
	return value, false
}

// Err is the error of the last try that ended.
func (b *Background[T]) Err() error {
	b.last()
	return b.err
}

// failure is the end of a sentence that gives Err, or "".
func (b *Background[T]) failure(task string) string {
	if b.Err() == nil {
		return ""
	}
	return fmt.Sprintf("; tablelock cannot %s: %.300s", task, b.err)
}
