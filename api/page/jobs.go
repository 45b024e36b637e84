package page

import (
	"errors"

	"github.com/tablelock/tablelock/internal/joblog"
	"github.com/tablelock/tablelock/internal/load"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/model/job"
	"github.com/tablelock/tablelock/lockengine"
)

const jobsPerPage = 50

var jobStatuses = []job.Status{job.Pending, job.Running, job.Completed, job.Failed, job.Cancelled, job.Aborted}

func (c *call) jobs() error {
	list, err := c.service.Jobs.List(c.ctx, c.who, joblog.Filter{
		Table: c.get("table"), Load: c.get("load"), Status: job.Status(c.get("status")), Mine: c.get("mine") != "",
		Limit: jobsPerPage, Cursor: c.get("cursor"),
	})
	if err != nil {
		return err
	}
	return c.show(view{"Jobs", "Jobs", true}, c.jobsView(list))
}

func (c *call) job() error {
	j, err := c.service.Jobs.Show(c.ctx, c.who, c.get("id"))
	if err != nil {
		return err
	}
	var ch change.Change
	if j.Change != "" {
		// Someone may see a job and not its SQL, and a change may be pruned before its log.
		ch, err = c.service.Changes.Show(c.ctx, c.who, j.Change)
		if err != nil && !errors.Is(err, lockengine.Forbidden) && !errors.Is(err, lockengine.NotFound) {
			return err
		}
	}
	return c.show(view{"Jobs", j.Name, true}, c.jobView(j, ch))
}

func (c *call) startLoad() error {
	j, err := c.service.Jobs.Start(c.ctx, c.who, load.Start{ID: c.get("id"), Load: c.get("load")})
	if err != nil {
		return c.refuse("Not started", err)
	}
	t := toast{tone: active, title: "Job started", subject: j.Name, link: jobLink(j.ID)}
	if j.Reason != nil && j.Reason.Code != lockengine.Starting {
		t.title, t.text = "Job pending", "It starts by itself when it gets its lock.\n"+j.Reason.Message
	}
	return c.tell(t)
}

func (c *call) askCancelJob() error {
	j, err := c.service.Jobs.Show(c.ctx, c.who, c.get("id"))
	if err != nil {
		return err
	}
	if j.Change != "" {
		if ch, err := c.service.Changes.Show(c.ctx, c.who, j.Change); err == nil && ch.Kind.IsOnline() {
			return c.open(cancelOnlineDialog(ch))
		}
	}
	return c.open(cancelJobDialog(j))
}

func (c *call) cancelJob() error {
	j, err := c.service.Jobs.Cancel(c.ctx, c.who, c.get("id"))
	switch {
	case err != nil:
		return c.refuse("Not cancelled", err)
	case j.Status == job.Cancelled && j.Kind == job.KindChange:
		return c.tell(toast{id: "change-" + j.ID, tone: plain, title: "Change cancelled", subject: j.Name})
	case j.Status == job.Cancelled:
		return c.tell(toast{id: "job-" + j.ID, tone: plain, title: "Job cancelled", subject: j.Name})
	}
	return c.tell(toast{tone: active, title: "Cancelling the job", subject: j.Name, text: "It has been told to stop."})
}

func (c *call) restartJob() error {
	j, err := c.service.Jobs.Restart(c.ctx, c.who, c.get("job"), c.get("id"))
	if err != nil {
		return c.refuse("Not started", err)
	}
	return c.redirect(jobLink(j.ID))
}
