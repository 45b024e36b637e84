package page

import (
	"cmp"
	"slices"

	"github.com/tablelock/tablelock/internal/joblog"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/service"
)

const (
	tablesPerPage = 100
	jobsOfTable   = 15
)

func (c *call) tables() error {
	tables, err := c.service.Tables(c.ctx, c.who)
	if err != nil {
		return err
	}
	tables = slices.DeleteFunc(tables, func(t service.Table) bool {
		return !matches(c.get("q"), t.String(), t.Engine, t.Area, t.Workflow) || c.get("busy") != "" && t.Use == service.Use{}
	})
	tables, p := paged(tables, c.get("page"), tablesPerPage)
	return c.show(view{"Tables", "Tables", true}, c.tablesView(tables, p))
}

// tablePage is everything on a table's page.
type tablePage struct {
	service.TableDetail
	// board is nil for someone who may not view locks.
	board *board
	loads []job.Load
	jobs  joblog.Page
}

func (c *call) table() (err error) {
	var t tablePage
	if t.TableDetail, err = c.service.Table(c.ctx, c.who, c.get("name")); err != nil {
		return err
	}
	name := t.String()
	if c.who.Can(access.LocksView) {
		b, err := c.board(admin.Filter{Table: name})
		if err != nil {
			return err
		}
		b.rows, b.pager = paged(b.rows, c.get("page"), holdersPerPage)
		t.board = &b
	}
	var loadsErr, jobsErr error
	t.loads, loadsErr = c.service.Loads.List(c.ctx, c.who, name)
	t.jobs, jobsErr = c.service.Jobs.List(c.ctx, c.who, joblog.Filter{Table: name, Limit: jobsOfTable})
	if err := cmp.Or(loadsErr, jobsErr); err != nil {
		return err
	}
	return c.show(view{"Tables", name, true}, c.tableView(t))
}

func stateOf(u service.Use) string {
	switch {
	case u.Stale > 0:
		return admin.StateStale
	case u.Releasing > 0:
		return admin.StateReleasing
	case u.Holders > 0:
		return admin.StateHeld
	case u.Waiters > 0:
		return "waiting"
	}
	return "free"
}

func useNote(u service.Use) string {
	var holders, waiters string
	if u.Holders > 0 {
		holders = count(u.Holders, "holder")
	}
	if u.Waiters > 0 {
		waiters = number(u.Waiters) + " waiting"
	}
	return joined(holders, waiters)
}

// sizeOf is empty for an engine that does not know its size.
func sizeOf(t service.Table) (rows, bytes string) {
	if t.Rows != nil {
		rows = number(int64(*t.Rows))
	}
	if t.Bytes != nil {
		bytes = byteSize(*t.Bytes)
	}
	return rows, bytes
}
