//go:build !linux

package devstack

import "syscall"

func (p program) attributes() (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{Setpgid: true}
	if p.Owner == nil {
		return attr, nil
	}
	if p.Owner.Barrier != "" {
		return nil, p.Owner.barred()
	}
	attr.Credential = p.Owner.credential()
	return attr, nil
}
