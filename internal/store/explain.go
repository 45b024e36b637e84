package store

import "context"

// ExplainHold records why a Held lease may be outlasting its work. No waits clear that.
func (s *Store) ExplainHold(ctx context.Context, id string, waits []Wait) error {
	for i := range waits {
		waits[i].Message = text(waits[i].Message)
	}
	return s.Exec(ctx, `UPDATE tablelock.leases SET waits = $2 WHERE id = $1 AND state = 'held'`, id, waits)
}
