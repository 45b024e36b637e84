package devstack

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// owner is the user that PostgreSQL runs as when the stack is root's.
type owner struct {
	// Barrier is a folder that this user cannot enter and needs to, such as root's home.
	Barrier string `json:"barrier,omitempty"`
}

const nobody = 65534

// ownerFor returns nil unless this process is root. The user must reach each of dirs.
func ownerFor(dirs ...string) (*owner, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	for _, dir := range dirs {
		target, err := filepath.EvalSymlinks(dir)
		if err != nil {
			return nil, err
		}
		for _, at := range []string{dir, target} {
			for ; at != filepath.Dir(at); at = filepath.Dir(at) {
				info, err := os.Stat(at)
				if err != nil {
					return nil, err
				}
				if info.Mode()&0o001 == 0 {
					return &owner{Barrier: at}, nil
				}
			}
		}
	}
	return &owner{}, nil
}

func (o *owner) credential() *syscall.Credential {
	return &syscall.Credential{Uid: nobody, Gid: nobody}
}

// give hands a file to the user, if there is one.
func (o *owner) give(path string) error {
	if o == nil {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}

func (o *owner) barred() error {
	return fmt.Errorf("PostgreSQL does not run as root, and no other user can enter %s; run tablelock as an ordinary user, or run: chmod o+x %[1]s", o.Barrier)
}
