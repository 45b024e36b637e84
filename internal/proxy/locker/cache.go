package locker

import (
	"sync"
	"time"
)

// maxCached bounds a cache. A full one starts again, which only costs calls.
const maxCached = 10_000

// cache remembers ClickHouse's answers. It never remembers an error.
type cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]cached[V]
	cleared time.Time
}

type cached[V any] struct {
	value V
	// asked is when its load began.
	asked time.Time
}

// get returns a value that was asked for at or after since, and loads one if there is none.
func (c *cache[K, V]) get(key K, since time.Time, load func() (V, error)) (V, error) {
	c.mu.Lock()
	entry, found := c.entries[key]
	found = found && !entry.asked.Before(since) && entry.asked.After(c.cleared)
	c.mu.Unlock()
	if found {
		return entry.value, nil
	}
	asked := time.Now()
	value, err := load()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		delete(c.entries, key)
		return value, err
	}
	if c.entries == nil || len(c.entries) >= maxCached {
		c.entries = make(map[K]cached[V])
	}
	c.entries[key] = cached[V]{value, asked}
	return value, nil
}

// clear forgets everything, loads that are under way included.
func (c *cache[K, V]) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cleared = time.Now()
}
