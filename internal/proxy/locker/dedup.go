package locker

import "github.com/tablelock/tablelock/internal/clickhouse/session"

// noteEffects remembers what a statement does that bears on the session's later ones, or on its release.
func (c *call) noteEffects(locks *sessionLocks) error {
	effects := session.EffectsOf(c.statement.SQL)
	effects.Deleted = effects.Deleted || c.statement.Partial
	// Only the release needs it stored, and only to wait for the replicas' merges.
	if effects.Optimized && !locks.effects.Optimized {
		if err := c.holder.DB.AddEffects(c.ctx, locks.hold.Lease, effects); err != nil {
			return err
		}
	}
	locks.effects = locks.effects.With(effects)
	return nil
}

// keepReinsertedRows turns deduplication off once the session has deleted, unless the client chose how to deduplicate.
// ClickHouse remembers an insert's hash past a DELETE, and would drop the same rows when they are inserted again.
func (c *call) keepReinsertedRows(locks *sessionLocks, settings map[string]string) {
	if !locks.effects.Deleted || c.session.ownDedup || session.SetsDedup(c.statement.SQL) {
		return
	}
	for name := range c.statement.Settings {
		if session.SetsDedup(name + "=") {
			return
		}
	}
	for name, values := range session.NoDedup() {
		c.profile.set(settings, name, values[0])
	}
}
