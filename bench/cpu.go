package main

import (
	"os"

	"github.com/prometheus/procfs"
)

// cpuTime is each program's processor time, in milliseconds.
type cpuTime struct {
	Client     float64 `json:"client"`
	Server     float64 `json:"server"`
	Temporal   float64 `json:"temporal"`
	PostgreSQL float64 `json:"postgresql"`
	ClickHouse float64 `json:"clickhouse"`
}

// cpuUse is where the processor time of one grant goes.
type cpuUse struct {
	Name string `json:"name"`
	cpuTime
	grants int
}

// addCPU adds, times sign, what this process and those under it have used so
// far. Without /proc it adds nothing.
func (b *bench) addCPU(to *cpuTime, sign float64) {
	procs, _ := procfs.AllProcs()
	stats := make(map[int]procfs.ProcStat)
	for _, p := range procs {
		if stat, err := p.Stat(); err == nil {
			stats[p.PID] = stat
		}
	}
	for pid, stat := range stats {
		ancestor := pid
		for ancestor != 0 && ancestor != os.Getpid() {
			ancestor = stats[ancestor].PPID
		}
		program := &to.ClickHouse
		switch {
		case ancestor == 0:
			continue
		case pid == os.Getpid():
			program = &to.Client
		case pid == b.serverPID:
			program = &to.Server
		case stat.Comm == "temporal":
			program = &to.Temporal
		case stat.Comm == "postgres":
			program = &to.PostgreSQL
		}
		*program += sign * 1000 * stat.CPUTime()
	}
}

// spend counts the processor time of work, which makes that many grants.
func (b *bench) spend(use *cpuUse, grants int, work func() error) error {
	b.addCPU(&use.cpuTime, -1)
	defer b.addCPU(&use.cpuTime, +1)
	use.grants += grants
	return work()
}

func (r *report) cpu(use cpuUse) {
	if use.Client > 0 {
		n := float64(use.grants)
		use.cpuTime = cpuTime{use.Client / n, use.Server / n, use.Temporal / n, use.PostgreSQL / n, use.ClickHouse / n}
		r.CPU = append(r.CPU, use)
	}
}
