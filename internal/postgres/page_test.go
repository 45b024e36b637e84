package postgres

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	le "github.com/tablelock/tablelock/lockengine"
)

func TestUnusualHoldersAreFoundBeyondTheFirstPage(t *testing.T) {
	d := newDesk(t)
	set := func(changes string, args ...any) string {
		l, err := d.ask(t.Context(), le.Read("t"))
		require.NoError(t, err)
		require.NoError(t, d.deliver(t.Context(), d.sent()))
		require.NoError(t, d.Exec(t.Context(), "UPDATE tablelock.leases SET "+changes+" WHERE id = $1", append([]any{l.ID}, args...)...))
		return l.ID
	}
	const held, silent = "state = 'held'", ", life = 'renewal', stale_after = '0'"
	first, second := set(held), set(held)
	releasing, long, explained := set("state = 'releasing'"), set(held), set(held+`, waits = '[{"message": "why"}]'`)
	stale, stalled := set(held+silent), set(held)
	set(held+silent+", is_attempt = true, ancestors = ARRAY[$2]", stalled)

	for state, want := range map[string][]string{
		"":          {stale, stalled, long, explained, first, second, releasing},
		"stale":     {stale, stalled},
		"releasing": {releasing},
		"long-held": {long},
	} {
		for i, id := range want {
			snap, err := d.PartialSnapshot(t.Context(), PageFilter{State: state, Page: i + 1, Size: 1, PerShape: 1}, []string{long})
			require.NoError(t, err)
			assert.Equal(t, []string{id}, snap.Page, "page %d of %q", i+1, state)
			assert.Equal(t, len(want), snap.Matching)
			assert.Equal(t, Totals{Holders: 7, Stale: 2, Releasing: 1}, snap.Totals)
		}
	}
}
