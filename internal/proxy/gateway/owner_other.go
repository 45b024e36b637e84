//go:build !linux

package gateway

import (
	"errors"
	"net"
)

func canTellOwners(net.Addr) bool { return false }

func socketOwner(_, _ net.Addr) (int, error) { return 0, errors.ErrUnsupported }
