package release

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/clickhouse/inspect"
	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/internal/lease"
	"github.com/tablelock/tablelock/internal/task"
	"github.com/tablelock/tablelock/lockengine"
)

var (
	now   = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	sales = inspect.TableName{Database: "dwh", Name: "sales"}
	other = inspect.TableName{Database: "dwh", Name: "other"}
)

func releasing(t *testing.T, request lockengine.Request, adjust func(*lease.Lease)) *lease.Lease {
	resources, err := request.Resources("dwh")
	require.NoError(t, err)
	l := &lease.Lease{
		ID: leaseID, State: lease.Releasing, Resources: resources, Fence: config.FenceSession, Liveness: lease.ByRenewal,
		Now: now, HeartbeatAt: now.Add(-30 * time.Second), StaleAfter: time.Minute, AtStart: new(lease.Work),
	}
	if adjust != nil {
		adjust(l)
	}
	return l
}

func mutation(table inspect.TableName, id string) inspect.Mutation {
	return inspect.Mutation{TableName: table, ID: id, Versions: []json.Number{json.Number(id)}}
}

func replica(name string, logged, pulled int64) *inspect.TableReplica {
	return &inspect.TableReplica{Location: inspect.Location{Replica: name}, TableName: sales, OwnName: name, Logged: logged, Pulled: pulled}
}

func kinds(d decision) (all []lease.WaitKind) {
	for _, w := range d.waits(nil) {
		all = append(all, w.Kind)
	}
	return all
}

func TestALockPassesOnOnlyWhenNothingOfItsHolderIsLeft(t *testing.T) {
	fact, first := lockengine.Fact("sales"), mutation(sales, "1")
	mutating := inspect.Findings{Mutations: []inspect.Mutation{first}}
	rewriting := inspect.Findings{Merges: []inspect.Merge{{TableName: sales, Part: "all_1_1_0_1", IsMutation: true}}}
	clientFenced := func(l *lease.Lease) { l.Fence = config.FenceClient }
	proxy := func(silence time.Duration) func(*lease.Lease) {
		return func(l *lease.Lease) { l.Process.Role, l.HeartbeatAt = lease.RoleProxy, now.Add(-silence) }
	}
	for name, c := range map[string]struct {
		request lockengine.Request
		adjust  func(*lease.Lease)
		open    []lease.Wait
		found   inspect.Findings
		err     error
		// want is empty if the lock passes on.
		want lease.WaitKind
	}{
		"nothing shows":                  {request: fact},
		"the check failed":               {request: fact, err: errors.New("timeout"), want: lease.WaitCheck},
		"a session is still open":        {request: fact, open: []lease.Wait{{Kind: lease.WaitSession}}, want: lease.WaitSession},
		"its statement runs":             {request: fact, found: inspect.Findings{Statements: []inspect.Statement{{Lease: leaseID}}}, want: lease.WaitStatement},
		"another's statement runs":       {request: fact, found: inspect.Findings{Statements: []inspect.Statement{{Lease: "another"}}}},
		"a new mutation":                 {request: fact, found: mutating, want: lease.WaitMutation},
		"a mutation of another table":    {request: fact, found: inspect.Findings{Mutations: []inspect.Mutation{mutation(other, "1")}}},
		"a mutation from before":         {request: fact, found: mutating, adjust: func(l *lease.Lease) { l.AtStart.Mutations = []string{first.Key()} }},
		"what came before is unknown":    {request: fact, found: mutating, adjust: func(l *lease.Lease) { l.AtStart = nil }, want: lease.WaitMutation},
		"a mutation after its fence":     {request: fact, found: mutating, adjust: func(l *lease.Lease) { l.Remaining = new(lease.Work) }},
		"a read and a mutation":          {request: lockengine.Read("sales"), found: mutating},
		"an append and a mutation":       {request: lockengine.Append("sales"), found: mutating},
		"a killed mutation's part":       {request: fact, found: rewriting, want: lease.WaitMerge},
		"an ordinary merge":              {request: fact, found: inspect.Findings{Merges: []inspect.Merge{{TableName: sales}}}},
		"its table is hidden":            {request: fact, found: inspect.Findings{Hidden: map[lockengine.Table]error{sales.Table(): errors.New("no grant")}}, want: lease.WaitCheck},
		"a replica does not answer":      {request: fact, found: inspect.Findings{Silent: inspect.Absent{"r2": "does not answer"}}, want: lease.WaitReplica},
		"that replica is gone":           {request: fact, found: inspect.Findings{Silent: inspect.Absent{"r2": "does not answer"}}.Without([]string{"r2"})},
		"a replica lags":                 {request: fact, found: inspect.Findings{Replicas: []*inspect.TableReplica{replica("r1", 5, 5), replica("r2", 5, 4)}}, want: lease.WaitBacklog},
		"its ON CLUSTER work is queued":  {request: fact, found: inspect.Findings{DDL: []inspect.DDLTask{{Comment: lease.Tag(leaseID), State: "Active"}}}, want: lease.WaitBacklog},
		"rows sit in a Buffer table":     {request: fact, found: inspect.Findings{Queues: []inspect.Queue{{TableName: sales}}}, want: lease.WaitBacklog},
		"client-fenced and silent":       {request: fact, adjust: clientFenced, want: lease.WaitAcknowledgement},
		"client-fenced and confirmed":    {request: fact, adjust: func(l *lease.Lease) { l.Fence, l.Acknowledged = config.FenceClient, true }},
		"client-fenced and stale":        {request: fact, adjust: func(l *lease.Lease) { l.Fence, l.HeartbeatAt = config.FenceClient, now.Add(-time.Minute) }},
		"run has not confirmed":          {request: fact, adjust: func(l *lease.Lease) { l.Process.Role = lease.RoleRun }, want: lease.WaitAcknowledgement},
		"a proxy has just turned stale":  {request: fact, adjust: proxy(time.Minute), want: lease.WaitAcknowledgement},
		"its connections have timed out": {request: fact, adjust: proxy(time.Minute + lease.NativeFenceDelay)},
	} {
		t.Run(name, func(t *testing.T) {
			d := decide(releasing(t, c.request, c.adjust), c.open, progress{}, check{Findings: c.found, err: c.err})
			if assert.Equal(t, c.want == "", d.passesOn()); c.want != "" {
				assert.Equal(t, []lease.WaitKind{c.want}, kinds(d))
			}
		})
	}
}

func TestWhatOthersWriteAfterTheFenceDelaysNothing(t *testing.T) {
	l := releasing(t, lockengine.Dimension("sales", "CRM"), nil)
	at := func(logged, pulled int64) check {
		return check{Findings: inspect.Findings{Replicas: []*inspect.TableReplica{replica("r1", logged, logged), replica("r2", logged, pulled)}}}
	}
	first := decide(l, nil, progress{}, at(5, 3))
	assert.False(t, decide(l, nil, first.progress, at(9, 4)).passesOn())
	assert.True(t, decide(l, nil, first.progress, at(9, 5)).passesOn())
	assert.False(t, decide(l, nil, progress{}, at(9, 5)).passesOn(), "a process that takes over knows no earlier mark")
}

func TestMutationsAreRecordedOnlyOnceTheHolderCanStartNoMore(t *testing.T) {
	l, first := releasing(t, lockengine.Fact("sales"), nil), mutation(sales, "1")
	found := inspect.Findings{Mutations: []inspect.Mutation{first}}
	assert.Nil(t, decide(l, []lease.Wait{{Kind: lease.WaitSession}}, progress{}, check{Findings: found}).record)
	assert.Equal(t, &lease.Work{Mutations: []string{first.Key()}}, decide(l, nil, progress{}, check{Findings: found}).record)
	found.Statements = []inspect.Statement{{Lease: leaseID}}
	assert.Nil(t, decide(l, nil, progress{}, check{Findings: found}).record)
}

func TestACommandCountsOnlyForChecksThatBeganAfterIt(t *testing.T) {
	l := releasing(t, lockengine.Fact("sales"), nil)
	c := check{Findings: inspect.Findings{Began: now, Shared: []lockengine.Table{sales.Table()}}}
	assert.Equal(t, syncReplicas, decide(l, nil, progress{}, c).command.kind)
	c.ran[syncReplicas] = task.Outcome[struct{}]{Began: now.Add(-time.Second), Ended: now.Add(time.Second)}
	d := decide(l, nil, progress{}, c)
	assert.False(t, d.passesOn())
	assert.Equal(t, noCommand, d.command.kind)
	c.Began = now.Add(2 * time.Second)
	assert.True(t, decide(l, nil, d.progress, c).passesOn())
}
