package auth

import (
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/lockengine"
)

// RequireTable returns a forbidden error unless the person may work on the table,
// and otherwise the permission that lets them. Locks, loads and changes all ask it.
func (p Principal) RequireTable(c *config.Config, t lockengine.Table) (Permission, error) {
	area := c.AreaOf(t.Database, t.Name)
	if area == "" {
		err := lockengine.Errorf(lockengine.Forbidden,
			"the system table %s is in no area, so no permission covers it; to permit it, list it under 'areas' in tablelock.yaml", t)
		err.Table = t.String()
		return "", err
	}
	return Edit(area), p.RequireEdit(area, t.String())
}
