package devstack

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// secbitNoSetuidFixup makes access(2), which PostgreSQL uses to find its
// programs, honour the capabilities of a user other than root.
const secbitNoSetuidFixup = 1 << 2

func (p program) attributes() (*syscall.SysProcAttr, error) {
	// The parent-death signal covers a guard that is itself killed.
	attr := &syscall.SysProcAttr{Setpgid: true, Pdeathsig: p.Crash}
	if p.Owner == nil {
		return attr, nil
	}
	attr.Credential = p.Owner.credential()
	if p.Owner.Barrier != "" {
		if err := unix.Prctl(unix.PR_SET_SECUREBITS, secbitNoSetuidFixup, 0, 0, 0); err != nil {
			return nil, fmt.Errorf("%w (%w)", p.Owner.barred(), err)
		}
		attr.AmbientCaps = []uintptr{unix.CAP_DAC_OVERRIDE}
	}
	return attr, nil
}
