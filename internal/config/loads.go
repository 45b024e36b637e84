package config

import (
	"slices"

	"github.com/tablelock/tablelock/lockengine"
)

// FindLoad returns the load of that name.
func FindLoad(loads []LoadJob, name string) (LoadJob, error) {
	i := slices.IndexFunc(loads, func(l LoadJob) bool { return l.Name == name })
	if i < 0 {
		return LoadJob{}, lockengine.Errorf(lockengine.NotFound, "there is no load %.120q; loads are listed under 'loads' in tablelock.yaml", name)
	}
	return loads[i], nil
}

// OwnerOf names the workflow that owns a table in its canonical spelling, or is empty.
func (c *Config) OwnerOf(table string) string {
	t, err := lockengine.ParseCanonical(table)
	if err != nil {
		return ""
	}
	owner, _ := c.WorkflowOf(t.Database, t.Name)
	return owner.Name
}
