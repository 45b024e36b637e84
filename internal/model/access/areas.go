package access

import (
	"slices"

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

// RequireTables is RequireTable for each of several names, with bare ones in the server's database.
// It returns the permissions that let the person work on them.
func (p Principal) RequireTables(c *config.Config, names ...string) (needed []Permission, err error) {
	for _, name := range names {
		t, err := lockengine.ParseCanonical(name)
		if err != nil {
			t, err = lockengine.ParseTable(name, c.DefaultDatabase)
		}
		if err != nil {
			return nil, err
		}
		permission, err := p.RequireTable(c, t)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(needed, permission) {
			needed = append(needed, permission)
		}
	}
	return needed, p.RequireEditAny()
}

// RequireViewOrEdit returns a forbidden error unless the person may see some tables, changes or jobs.
func (p Principal) RequireViewOrEdit() error {
	if p.Can(LocksView) {
		return nil
	}
	return p.RequireEditAny()
}

// MayList is RequireViewOrEdit for a list. It returns the filter's table, if there is one, in its canonical spelling.
func (p Principal) MayList(c *config.Config, table string) (string, error) {
	if err := p.RequireViewOrEdit(); err != nil || table == "" {
		return "", err
	}
	t, err := lockengine.ParseTable(table, c.DefaultDatabase)
	return t.String(), err
}
