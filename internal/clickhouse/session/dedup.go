package session

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/lease"
)

// history is what a fence remembers of its holder's statements.
type history struct {
	mu      sync.Mutex
	effects lease.Effects
	// ownDedup are the client's sessions in which it has SET how to deduplicate.
	ownDedup map[string]bool
}

// Effects returns what the holder has done so far.
func (f *Fence) Effects() lease.Effects {
	f.history.mu.Lock()
	defer f.history.mu.Unlock()
	return f.history.effects
}

// Inherit makes the fence act as if its holder had had those effects too.
func (f *Fence) Inherit(e lease.Effects) {
	f.history.mu.Lock()
	defer f.history.mu.Unlock()
	f.history.effects = f.history.effects.With(e)
}

// noteStatement records a statement's effects before it is sent, and turns
// deduplication off once the holder has deleted. ClickHouse remembers an insert's
// hash past a DELETE, and would drop the same rows when they are inserted again.
func (f *Fence) noteStatement(ctx context.Context, req *http.Request, params url.Values) error {
	body := req.Body
	// A client that stalls must not keep the request past its lease.
	stop := context.AfterFunc(ctx, func() {
		if body != nil {
			_ = body.Close()
		}
	})
	var h head
	h, req.Body = readHead(req)
	stop()
	if h.keyword == "INSERT" || h.keyword == "WITH" {
		f.learnOfDeletes(ctx)
	}

	// A second statement must not go out while the first one's effects are still being recorded.
	f.history.mu.Lock()
	defer f.history.mu.Unlock()
	if all := f.history.effects.With(h.effects()); all != f.history.effects {
		if f.RecordEffects != nil {
			if err := f.RecordEffects(ctx, all); err != nil {
				return err
			}
		}
		f.history.effects = all
	}
	session, own := params.Get("session_id"), dedupSetting.Match(h.text)
	if own && h.keyword == "SET" && session != "" {
		f.history.ownDedup[session] = true
	}
	own = own || f.history.ownDedup[session] || dedupSetting.MatchString(params.Encode()+"&"+f.Account.Settings.Encode())
	if f.history.effects.Deleted && !own {
		maps.Copy(params, f.Login.Permitted(NoDedup()))
	}
	return nil
}

// learnOfDeletes catches up with the leases that are nested with this one, which may be in other processes.
// A holder goes on writing through an outage, so without an answer the fence acts on what it knew.
func (f *Fence) learnOfDeletes(ctx context.Context) {
	if f.Deleted == nil || f.Effects().Deleted {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if deleted, err := f.Deleted(ctx); err == nil {
		f.Inherit(lease.Effects{Deleted: deleted})
	}
}

// NoDedup returns the settings that turn deduplication off. From 26.2 the second overrides the first, unless it has this value.
func NoDedup() url.Values {
	return url.Values{"insert_deduplicate": {"0"}, "deduplicate_insert": {"backward_compatible_choice"}}
}

// SetsDedup reports whether text gives a value to a setting that decides how inserts are deduplicated.
func SetsDedup(text string) bool { return dedupSetting.MatchString(text) }
