// Package testcluster finds the two ClickHouse replicas that tests and fault runs
// are pointed at, and breaks them. CONTRIBUTING.md says what they must provide.
package testcluster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// The variables that describe the cluster.
const (
	URLsVar   = "TABLELOCK_TEST_REPLICAS"
	NativeVar = "TABLELOCK_TEST_REPLICAS_NATIVE"
	DirVar    = "TABLELOCK_TEST_CLUSTER_DIR"
)

// Name is the cluster of one shard with both replicas.
const Name = "replicas"

// Cluster is two replicas with ZooKeeper.
type Cluster struct {
	// URLs and Native are the replicas' HTTP and native addresses, with credentials.
	URLs, Native []string
	// Dir has a file NAME.pid for each process. If it is empty, they cannot be signalled.
	Dir string
}

// Find reads the variables.
func Find() (Cluster, error) {
	c := Cluster{URLs: strings.Fields(os.Getenv(URLsVar)), Native: strings.Fields(os.Getenv(NativeVar)), Dir: os.Getenv(DirVar)}
	if len(c.URLs) != 2 || len(c.Native) != 2 {
		return c, fmt.Errorf("%s and %s must each name two ClickHouse replicas", URLsVar, NativeVar)
	}
	return c, nil
}

// Reserve waits until the cluster is free for this use, in all processes of the
// machine. Whoever breaks it needs it exclusively.
func (c Cluster) Reserve(exclusive bool) (io.Closer, error) {
	name := fmt.Sprintf("tablelock-cluster-%.8x.lock", sha256.Sum256([]byte(c.URLs[0])))
	file, err := os.OpenFile(filepath.Join(os.TempDir(), name), os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	how := syscall.LOCK_SH
	if exclusive {
		how = syscall.LOCK_EX
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Process is a part of the cluster. It is started again whenever it dies, unless it is kept down.
type Process struct{ path string }

// Replica returns replica 0 or 1.
func (c Cluster) Replica(i int) Process { return Process{filepath.Join(c.Dir, fmt.Sprint("r", i+1))} }

// Link returns the relay that carries a replica's connections to ZooKeeper.
func (c Cluster) Link(i int) Process { return Process{c.Replica(i).path + "-link"} }

// Signal sends the process a signal.
func (p Process) Signal(s syscall.Signal) error {
	text, err := os.ReadFile(p.path + ".pid")
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	return syscall.Kill(pid, s)
}

// Kill crashes the process, and keeps it down until Revive.
func (p Process) Kill() error {
	if err := os.WriteFile(p.path+".down", nil, 0o600); err != nil {
		return err
	}
	return p.Signal(syscall.SIGKILL)
}

// Revive lets the process be started again. It does not wait for that.
func (p Process) Revive() error { return os.RemoveAll(p.path + ".down") }
