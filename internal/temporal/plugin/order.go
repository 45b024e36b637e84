package plugin

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/tablelock/tablelock/internal/lease"
)

// orderHeader carries a store.Order to an activity. Replay does not compare headers.
const orderHeader = "tablelock-order"

// calls numbers the activities that a workflow run calls under a lease, so that
// each can tell those it may depend on from those that run beside it.
type calls struct {
	last    lease.Order
	running []call
}

type call struct {
	number int
	result workflow.Future
}

// next returns the order of the activity that is about to be called.
func (c *calls) next() lease.Order {
	before := len(c.running)
	c.running = slices.DeleteFunc(c.running, func(earlier call) bool { return earlier.result.IsReady() })
	c.last.Number++
	if c.last.Finished = c.last.Number; len(c.running) > 0 {
		c.last.Finished = c.running[0].number
	}
	if len(c.running) < before || before == 0 {
		c.last.Parallel = c.last.Number
	}
	return c.last
}

// execute calls an activity with its workflow's lease and its order.
func (c *calls) execute(ctx workflow.Context, activity func(workflow.Context) workflow.Future) workflow.Future {
	if leaseOf(ctx) == "" {
		return activity(ctx)
	}
	order := c.next()
	putHeader(ctx, orderHeader, order)
	result := activity(carry(ctx))
	c.running = append(c.running, call{order.Number, result})
	return result
}
