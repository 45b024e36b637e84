package job

import (
	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/lockengine"
)

func (s *Service) mayEdit(p auth.Principal, tables ...string) error {
	for _, name := range tables {
		t, err := lockengine.ParseTable(name, s.locks.ClickHouse().Database())
		if err != nil {
			return err
		}
		if _, err := p.RequireTable(&s.config, t); err != nil {
			return err
		}
	}
	return p.RequireEditAny()
}

// maySee lets an editor see the log of their own tables.
func (s *Service) maySee(p auth.Principal, j Job) error {
	if p.Can(auth.LocksView) || j.Person == p.Email && p.Email != "" {
		return nil
	}
	return s.mayEdit(p, j.Tables...)
}

// mayCancel lets an editor stop the loads that they could start. Stopping
// someone else's workflow or command is as much as an abort, and needs as much.
func (s *Service) mayCancel(p auth.Principal, j Job) error {
	switch {
	case p.Can(auth.LocksManage), j.Person == p.Email && p.Email != "":
		return nil
	case j.Kind == KindLoad:
		return s.mayEdit(p, j.Tables...)
	}
	return p.Require(auth.LocksManage)
}

// listable checks that the person may see anything at all, and returns a filter's table in its one spelling.
func (s *Service) listable(p auth.Principal, table string) (string, error) {
	if err := p.RequireEditAny(); err != nil && !p.Can(auth.LocksView) {
		return "", err
	}
	if table == "" {
		return "", nil
	}
	t, err := lockengine.ParseTable(table, s.locks.ClickHouse().Database())
	return t.String(), err
}

// ownerOf names the workflow that owns a table, or is empty.
func (s *Service) ownerOf(table string) string {
	t, err := lockengine.ParseCanonical(table)
	if err != nil {
		return ""
	}
	owner, _ := s.config.WorkflowOf(t.Database, t.Name)
	return owner.Name
}
