package page

import (
	"net/http"
	"slices"
	"strings"

	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/lease/admin"
	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/lockengine"
)

// holder returns the lease that a confirmation is about.
func (c *call) holder() (*lease.Lease, error) {
	if err := c.who.Require(access.LocksManage); err != nil {
		return nil, err
	}
	l, err := c.service.Lease(c.ctx, c.who, c.get("lease"))
	if err == nil && l.State != lease.Held && l.State != lease.Releasing {
		return nil, lockengine.Errorf(lockengine.NotFound, "%s does not hold its lock any more", l.Who)
	}
	return l, err
}

// asShown returns a lease's resources, from the one that its row is shown under.
func (c *call) asShown(l *lease.Lease) []lockengine.Resource {
	if i := slices.IndexFunc(l.Resources, func(r lockengine.Resource) bool { return r.String() == c.get("resource") }); i >= 0 {
		return withFirst(l.Resources[i], l.Resources)
	}
	return withFirst(mainResource(l.Resources), l.Resources)
}

func (c *call) askAbort() error {
	l, err := c.holder()
	if err != nil {
		return err
	}
	return c.open(abortDialog(l, c.asShown(l)))
}

func (c *call) askRelease() error {
	l, err := c.holder()
	if err != nil {
		return err
	}
	return c.open(releaseDialog(l, c.asShown(l)))
}

func (c *call) abort() error {
	result, err := c.service.Abort(c.ctx, c.who, c.get("lease"), c.get("reason"))
	if err != nil {
		return c.refuse("Not aborted", err)
	}
	return c.tell(c.outcome(admin.ActionAbort, result))
}

func (c *call) release() error {
	result, err := c.service.ReleaseNow(c.ctx, c.who, c.get("lease"), c.get("reason"))
	if err != nil {
		return c.refuse("Not released", err)
	}
	return c.tell(c.outcome(admin.ActionRelease, result))
}

// outcome is the toast for an abort or release. Until the locks have passed on, it keeps itself up to date.
func (c *call) outcome(action string, result admin.Result) toast {
	released, releasing := "Released", "Still releasing"
	if action == admin.ActionAbort {
		released, releasing = "Aborted and released", "Aborted, still releasing"
	}
	if result.Outcome == admin.Released {
		return toast{tone: good, title: released, subject: c.get("subject"), text: "Its locks have passed on."}
	}
	lines := []string{"The lock passes on when ClickHouse is quiet for it. Its row shows what remains."}
	for _, w := range result.Remaining[:min(3, len(result.Remaining))] {
		lines = append(lines, sentence(w.Message))
	}
	return toast{
		tone: warn, title: releasing, subject: c.get("subject"), text: strings.Join(lines, "\n"),
		follow: link("/locks/outcome", "action", action, "lease", c.get("lease"), "subject", c.get("subject")),
	}
}

func (c *call) followOutcome() error {
	l, err := c.service.Lease(c.ctx, c.who, c.get("lease"))
	if err != nil {
		return err
	}
	return c.render(http.StatusOK, c.outcome(c.get("action"), admin.ResultOf(l)).html())
}

func (c *call) askKill() error {
	l, mutation, err := c.service.Killable(c.ctx, c.who, c.get("lease"), c.get("table"), c.get("mutation"))
	if err != nil {
		return err
	}
	return c.open(killDialog(l, mutation))
}

func (c *call) kill() error {
	if err := c.service.KillMutation(c.ctx, c.who, c.get("lease"), c.get("table"), c.get("mutation"), c.get("reason")); err != nil {
		return c.refuse("Mutation not killed", err)
	}
	return c.tell(toast{tone: good, title: "Mutation killed", subject: joined(c.get("mutation"), c.get("table")), text: "It may be partly applied. Check the table."})
}

func (c *call) askGone() error {
	if err := c.who.Require(access.LocksManage); err != nil {
		return err
	}
	return c.open(goneDialog(c.get("replica")))
}

func (c *call) declareGone() error {
	if err := c.service.DeclareGone(c.ctx, c.who, c.get("replica"), c.get("reason")); err != nil {
		return c.refuse("Replica not declared gone", err)
	}
	return c.tell(toast{tone: good, title: "Replica declared gone", subject: c.get("replica"), text: "No release waits for it until it answers again."})
}
