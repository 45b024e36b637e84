package joblog

import (
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/job"
)

func (s *Log) mayEdit(p access.Principal, tables ...string) error {
	_, err := p.RequireTables(s.config, tables...)
	return err
}

// maySee lets an editor see the log of their own tables.
func (s *Log) maySee(p access.Principal, j job.Job) error {
	if p.Can(access.LocksView) || j.Person == p.Email && p.Email != "" {
		return nil
	}
	return s.mayEdit(p, j.Tables...)
}

// mayCancel lets an editor stop the loads that they could start. Stopping
// someone else's workflow or command is as much as an abort, and needs as much.
func (s *Log) mayCancel(p access.Principal, j job.Job) error {
	switch {
	case p.Can(access.LocksManage), j.Person == p.Email && p.Email != "":
		return nil
	case j.Kind == job.KindLoad:
		return s.mayEdit(p, j.Tables...)
	}
	return p.Require(access.LocksManage)
}
