//go:build !linux

package relay

import "net"

// HungUp cannot tell on this system. A client that left is noticed by reading what it sent.
func HungUp(net.Conn) bool { return false }
