package locks

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tablelock/tablelock/internal/store"
	"github.com/tablelock/tablelock/lockengine"
)

func TestAnEarlyLookServesOnlyTheGrantThatItWasFor(t *testing.T) {
	one := []lockengine.Resource{{Table: "db.a"}}
	granted := &store.Lease{Resources: one, Batch: 7}
	for name, c := range map[string]struct {
		early earlyLook
		fits  bool
	}{
		"its batch":        {earlyLook{of: granted, batch: 7, began: time.Now().Add(time.Hour)}, true},
		"an earlier batch": {earlyLook{of: granted, batch: 6, began: time.Now().Add(time.Hour)}, false},
		"fewer tables":     {earlyLook{of: &store.Lease{}, batch: 7, began: time.Now().Add(time.Hour)}, false},
		"too long ago":     {earlyLook{of: granted, batch: 7, began: time.Now().Add(-time.Second)}, false},
	} {
		assert.Equal(t, c.fits, c.early.fits(granted), name)
	}
}
