package page

import (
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

func (c *call) askAbort() error {
	l, err := c.holder()
	if err != nil {
		return err
	}
	return c.open(abortDialog(l))
}

func (c *call) askRelease() error {
	l, err := c.holder()
	if err != nil {
		return err
	}
	return c.open(releaseDialog(l))
}

func (c *call) abort() error {
	result, err := c.service.Abort(c.ctx, c.who, c.get("lease"), c.get("reason"))
	if err != nil {
		return c.tell(refusal("Not aborted", c.explain(err)))
	}
	return c.tell(outcome(result, c.get("subject"), "Aborted and released", "Aborted, still releasing"))
}

func (c *call) release() error {
	result, err := c.service.ReleaseNow(c.ctx, c.who, c.get("lease"), c.get("reason"))
	if err != nil {
		return c.tell(refusal("Not released", c.explain(err)))
	}
	return c.tell(outcome(result, c.get("subject"), "Released", "Still releasing"))
}

func outcome(result admin.Result, subject, released, releasing string) toast {
	if result.Outcome == admin.Released {
		return toast{tone: good, title: released, subject: subject, text: "Its locks have passed on."}
	}
	lines := []string{"The lock passes on when ClickHouse is quiet for it. Its row shows what remains."}
	for _, w := range result.Remaining[:min(3, len(result.Remaining))] {
		lines = append(lines, sentence(w.Message))
	}
	return toast{tone: warn, title: releasing, subject: subject, text: strings.Join(lines, "\n")}
}

func (c *call) askKill() error {
	l, err := c.holder()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(l.Waits, func(w lease.Wait) bool { return w.Mutation == c.get("mutation") && w.Table == c.get("table") })
	if i < 0 {
		return lockengine.Errorf(lockengine.NotFound, "the holder no longer waits for that mutation")
	}
	return c.open(killDialog(l, l.Waits[i]))
}

func (c *call) kill() error {
	if err := c.service.KillMutation(c.ctx, c.who, c.get("lease"), c.get("table"), c.get("mutation"), c.get("reason")); err != nil {
		return c.tell(refusal("Mutation not killed", c.explain(err)))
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
		return c.tell(refusal("Replica not declared gone", c.explain(err)))
	}
	return c.tell(toast{tone: good, title: "Replica declared gone", subject: c.get("replica"), text: "No release waits for it until it answers again."})
}
