package demo

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tablelock/tablelock/lockengine"
)

// stage is what a trial's steps and its director share: the pause, and the timeline.
type stage struct {
	paused, resumed chan struct{}

	mu       sync.Mutex
	zero     time.Time
	timeline []Attempt
}

func newStage() *stage {
	return &stage{paused: make(chan struct{}), resumed: make(chan struct{})}
}

func (s *stage) pause(ctx context.Context) {
	close(s.paused)
	select {
	case <-s.resumed:
	case <-ctx.Done():
	}
}

func (s *stage) asked(job string, attempt int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.zero.IsZero() {
		s.zero = time.Now()
	}
	s.timeline = append(s.timeline, Attempt{Job: job, Attempt: attempt, Asked: s.now()})
}

func (s *stage) started(job string) { s.edit(job, func(a *Attempt) { a.Started = s.now() }) }
func (s *stage) ended(job string)   { s.edit(job, func(a *Attempt) { a.Ended = s.now() }) }

func (s *stage) killed(job string) {
	s.edit(job, func(a *Attempt) { a.Ended, a.Killed = s.now(), true })
}

// waited keeps the first reason, since every wait ends with a moment of releasing.
func (s *stage) waited(job, blocker string, reason lockengine.ReasonCode) {
	s.edit(job, func(a *Attempt) {
		if a.WaitedFor == "" {
			a.WaitedFor, a.Reason = blocker, reason
		}
	})
}

// edit changes the job's latest attempt.
func (s *stage) edit(job string, change func(*Attempt)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range slices.Backward(s.timeline) {
		if s.timeline[i].Job == job {
			change(&s.timeline[i])
			return
		}
	}
}

func (s *stage) now() float64 { return math.Round(time.Since(s.zero).Seconds()*1000) / 1000 }

func (s *stage) attempts() []Attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.timeline)
}
