package faults

import (
	"errors"
	"fmt"
	"reflect"
	"syscall"

	"github.com/tablelock/tablelock/internal/task"
)

var replicaFaults = []fault{
	{"make a replica lag", func(r *rig, d dice) error {
		replica, what := pick(d, r.clickHouses), pick(d, []string{"PULLING REPLICATION LOG", "FETCHES", "REPLICATION QUEUES"})
		for _, table := range r.tables {
			_ = replica.Exec(r.ctx, "SYSTEM STOP "+what+" "+table) // One that is down lags as well.
		}
		task.Sleep(r.ctx, d.between(1000, 4000))
		return r.await("a replica to stop lagging", func() bool {
			var err error
			for _, table := range r.tables {
				err = errors.Join(err, replica.Exec(r.ctx, "SYSTEM START "+what+" "+table))
			}
			return err == nil
		})
	}},
	{"stall a replica's link to ZooKeeper", func(r *rig, d dice) error {
		link := r.Cluster.Link(d.IntN(2))
		err := link.Signal(syscall.SIGSTOP)
		task.Sleep(r.ctx, d.between(500, 4000))
		return errors.Join(err, link.Signal(syscall.SIGCONT))
	}},
	{"cut a replica's link to ZooKeeper", func(r *rig, d dice) error { return r.takeDown(d, false) }},
	{"kill a replica", func(r *rig, d dice) error { return r.takeDown(d, true) }},
}

// takeDown kills a replica or its link, and returns when it takes writes again.
func (r *rig) takeDown(d dice, itself bool) error {
	i := d.IntN(2)
	p := r.Cluster.Link(i)
	if itself {
		p = r.Cluster.Replica(i)
	}
	err := p.Kill()
	task.Sleep(r.ctx, d.between(500, 3000))
	return errors.Join(err, p.Revive(), r.await("a replica to return", func() bool {
		var writable uint64
		return r.clickHouses[i].QueryRow(r.ctx, "SELECT count() FROM system.replicas WHERE database = currentDatabase() AND NOT is_readonly").Scan(&writable) == nil &&
			writable == uint64(len(r.tables))
	}))
}

// agreed reads a set from every replica. With no lock left, all must have the same.
func (r *rig) agreed(s set) (first contents, _ error) {
	for i, replica := range r.clickHouses {
		c, err := s.contents(r.ctx, replica)
		if i == 0 {
			first = c
		}
		if err == nil && !reflect.DeepEqual(c, first) {
			err = fmt.Errorf("the replicas differ on %s: one has %d writes, and the other %d", s, len(first.Stamps), len(c.Stamps))
		}
		if err != nil {
			return first, err
		}
	}
	return first, nil
}
