package lockengine_test

import (
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/temporal"

	"github.com/tablelock/tablelock/lockengine"
)

// A request names kinds of work. Resources shows what they lock, exclusively (X) or shared (S).
func Example() {
	request := lockengine.Dimension("customers", "CRM").And(lockengine.Read("staging.crm"))
	resources, err := request.Resources("dwh")
	if err != nil {
		panic(err)
	}
	for _, resource := range resources {
		fmt.Println(resource.Mode, resource)
	}
	// Output:
	// X dwh.customers [CRM]
	// S staging.crm
}

// A step that has used up its time still gets a free table, and does not wait for a busy one.
func ExampleRequest_Within() {
	for _, left := range []time.Duration{time.Minute, 0} {
		request := lockengine.Fact("dwh.sales").Within(left)
		fmt.Println(left, "left, tries once:", request.NoWait)
	}
	// Output:
	// 1m0s left, tries once: false
	// 0s left, tries once: true
}

func ExampleRequest_Validate() {
	err := lockengine.Dimension("dwh.customers", "").Validate()
	fmt.Println(errors.Is(err, lockengine.Invalid))
	fmt.Println(err)
	// Output:
	// true
	// a dimension lock on "dwh.customers" needs a source; to lock the whole table, use the kind fact
}

func ExampleCodeOf() {
	// This is how a workflow sees the error of an activity that was refused a lock.
	err := temporal.NewNonRetryableApplicationError("dwh.sales is held by nightly", "busy", nil)
	if lockengine.CodeOf(err) == lockengine.Busy {
		fmt.Println("skipping this run")
	}
	// Output: skipping this run
}

// The state machine: a load does not overtake the schema change that waits before it.
func ExampleQueue() {
	acquire := func(lease string, part lockengine.Part) lockengine.Op {
		return lockengine.Op{Acquire: &lockengine.Entry{Lease: lease, Parts: []lockengine.Part{part}}}
	}
	queue := lockengine.Queue{Key: "table/dwh.customers"}
	for _, op := range []lockengine.Op{
		acquire("load CRM", lockengine.Part{Source: "CRM", Mode: lockengine.Exclusive}),
		acquire("add column", lockengine.Part{Mode: lockengine.Exclusive}),
		acquire("load ERP", lockengine.Part{Source: "ERP", Mode: lockengine.Exclusive}),
		{Release: "load CRM"},
	} {
		op.Seq = queue.Version + 1
		for _, event := range queue.Apply(op) {
			fmt.Println(event.Entry.Lease, event.Kind)
		}
	}
	// Output:
	// load CRM granted
	// add column queued
	// load ERP queued
	// load CRM left
	// add column granted
}
