package page

import (
	"cmp"
	"slices"
	"time"

	"github.com/tablelock/tablelock/internal/joblog"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/internal/model/search"
	"github.com/tablelock/tablelock/internal/schemachange"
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
		return !search.Matches(c.get("q"), t.String(), t.Engine, t.Area, t.Workflow) || c.get("busy") != "" && t.Use == service.Use{}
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
	// mine are the viewer's changes that may still run, or were just turned away.
	mine []change.Change
	// online are its rebuilds and backfills.
	online []change.Change
	// failing are the viewer's changes that keep the table locked, unless the board shows them.
	failing []*lease.Lease
}

func (c *call) table() (err error) {
	var t tablePage
	if t.TableDetail, err = c.service.Table(c.ctx, c.who, c.get("name")); err != nil {
		return err
	}
	name := t.String()
	if t.Unlockable != "" {
		return c.show(view{"Tables", name, true}, c.tableView(t))
	}
	if c.who.Can(access.LocksView) {
		b, err := c.board(admin.Filter{Table: name})
		if err != nil {
			return err
		}
		b.rows, b.pager = paged(b.rows, c.get("page"), holdersPerPage)
		t.board = &b
	} else if t.failing, err = c.service.FailingChanges(c.ctx, c.who, t.Table); err != nil {
		return err
	}
	var loadsErr, jobsErr, changesErr, onlineErr error
	if t.CanEdit {
		t.mine, changesErr = c.openChanges(name)
	}
	t.online, onlineErr = c.onlineChanges(name)
	t.loads, loadsErr = c.service.Loads.List(c.ctx, c.who, name)
	t.jobs, jobsErr = c.service.Jobs.List(c.ctx, c.who, joblog.Filter{Table: name, Limit: jobsOfTable})
	if err := cmp.Or(loadsErr, jobsErr, changesErr, onlineErr); err != nil {
		return err
	}
	return c.show(view{"Tables", name, true}, c.tableView(t))
}

// openChanges also returns those that found the table busy a moment ago, whose dialog may have been closed.
func (c *call) openChanges(table string) ([]change.Change, error) {
	recent, err := c.service.Changes.List(c.ctx, c.who, schemachange.Filter{Table: table, Mine: true})
	return slices.DeleteFunc(recent.Changes, func(ch change.Change) bool {
		return ch.Kind.IsOnline() || ch.Status.Ended() && (ch.Status != change.Busy || time.Since(ch.EndedAt) > time.Minute)
	}), err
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
