package postgres

import "strings"

// FollowProxySessions calls changed whenever a proxy's session is saved or deleted, and missed
// when that may have gone unheard. Neither may block. Calling the result ends the calls.
func (s *DB) FollowProxySessions(changed func(key string, exists, hasReads bool), missed func()) (stop func()) {
	return s.Subscribe(sessionChannel, func(payload string) {
		if key, change, ok := strings.Cut(payload, ":"); ok {
			changed(key, change != "deleted", change == "reads")
		} else {
			missed()
		}
	})
}
