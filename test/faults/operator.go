package faults

import (
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tablelock/tablelock/internal/model/access"
	"github.com/tablelock/tablelock/internal/model/change"
	"github.com/tablelock/tablelock/internal/rest"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

// vars lead a command to the server p.
func (p *process) vars(token string) []string {
	return []string{"TABLELOCK_URL=http://" + p.role.Listen, "TABLELOCK_TOKEN=" + token}
}

func (p *process) client() *rest.Client {
	c, err := rest.New("http://"+p.role.Listen, p.rig.token, access.API)
	if err != nil {
		panic(err) // The address is the harness's own.
	}
	return c
}

// runChange adds a member with a queued change. It asks again through any outage,
// which with one id only finds the first change.
func (r *rig) runChange(j job, server *process, result chan<- lockengine.Code) {
	p := j.Parts[0]
	v := visit{ID: r.lives.Add(1) * idsPerLife, Job: j.ID, Form: j.Form, Worker: server.role.Name, Lease: j.ID, Part: p, Began: now()}
	v.Read, v.Sent = v.Began, v.Began
	r.journal.record(v)
	request := rest.ChangeRequest{ID: j.ID, Queue: true, SQL: p.Set.addition(v.ID, p.Slow)}
	for c, id := server.client(), ""; r.ctx.Err() == nil; {
		var latest *rest.Change
		if id == "" {
			if resp, err := c.SubmitChangeWithResponse(r.ctx, request); err == nil {
				latest = resp.JSON200
			}
		} else if resp, err := c.GetChangeWithResponse(r.ctx, id, &rest.GetChangeParams{WaitSeconds: new(10.0)}); err == nil {
			latest = resp.JSON200
		}
		switch {
		case latest == nil:
			task.Sleep(r.ctx, retryPause)
		case latest.Status == change.Applied:
			v.Answered = now()
			r.journal.record(v)
			result <- ""
			return
		case latest.Status.Ended():
			if code := latest.Error.Code; code != lockengine.Interrupted && code != lockengine.Aborted && code != lockengine.Failed && code != lockengine.Unavailable {
				r.fail(fmt.Errorf("no fault explains how the change %s ended: %w", j.ID, latest.Error))
			}
			result <- latest.Error.Code
			return
		default:
			id = latest.ID
		}
	}
}

// abort aborts whoever has held for longest, as soon as there is a holder and a server.
func (r *rig) abort(d dice) error {
	return r.await("an abort", func() bool {
		var lease string
		if r.postgres.QueryRow(r.ctx, `SELECT id FROM tablelock.leases WHERE state = 'held' AND NOT is_attempt ORDER BY granted_at LIMIT 1`).Scan(&lease) != nil {
			return false
		}
		_, err := pick(d, r.servers).client().AbortHolderWithResponse(r.ctx, lease, rest.ActionRequest{Reason: "a fault"})
		return err == nil
	})
}

// excuseAborted takes back the acknowledgement of each mutation that an abort was free to kill.
func (r *rig) excuseAborted(history []visit) error {
	rows, _ := r.postgres.Query(r.ctx, `WITH aborted AS (SELECT array_agg(id) AS ids FROM tablelock.leases WHERE outcome = 'aborted')
		SELECT id FROM tablelock.leases, aborted WHERE id = ANY(ids) OR ancestors && ids`) // CollectRows reports the error.
	aborted, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for i, v := range history {
		if v.Part.Set.Mutated && v.wrote() && slices.Contains(aborted, v.Lease) {
			history[i].Answered = 0
		}
	}
	return err
}

const retryPause = 200 * time.Millisecond
