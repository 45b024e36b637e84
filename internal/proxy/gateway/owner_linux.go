package gateway

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// The messages of sock_diag(7).
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      uint64
	}
	diagRequest struct {
		unix.NlMsghdr
		Family, Protocol, _, _ uint8
		States                 uint32
		ID                     socketID
	}
	diagAnswer struct {
		unix.NlMsghdr
		_, _, _, _          uint8
		ID                  socketID
		_, _, _, UID, Inode uint32
	}
)

var errNoOwner = errors.New("no process has that socket open")

// canTellOwners tries the lookup on the gateway's own listener. Some sandboxes lack it.
func canTellOwners(listener net.Addr) bool {
	uid, err := socketOwner(listener, &net.TCPAddr{IP: net.IPv4zero})
	return err == nil && uid == os.Geteuid()
}

// socketOwner asks the kernel which user opened the TCP socket with those ends.
func socketOwner(source, destination net.Addr) (int, error) {
	req := diagRequest{
		NlMsghdr: unix.NlMsghdr{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST},
		Family:   unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: ^uint32(0),
		ID: socketID{Cookie: ^uint64(0)},
	}
	req.Len = uint32(binary.Size(req))
	req.ID.Source, req.ID.SourcePort = endpoint(source)
	req.ID.Destination, req.ID.DestinationPort = endpoint(destination)
	message, err := binary.Append(nil, binary.NativeEndian, req)
	if err != nil {
		return 0, err
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := unix.Sendto(fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return 0, err
	}
	buf := make([]byte, 1024)
	n, _, err := unix.Recvfrom(fd, buf, unix.MSG_DONTWAIT) // The kernel answers while it is asked.
	if err != nil {
		return 0, err
	}
	var answer diagAnswer
	_, err = binary.Decode(buf[:n], binary.NativeEndian, &answer)
	// A closed socket has no inode and reads as root's. Without any match, the
	// kernel offers a listener on the same port.
	if err != nil || answer.Type != unix.SOCK_DIAG_BY_FAMILY || answer.Inode == 0 || answer.ID.DestinationPort != req.ID.DestinationPort {
		return 0, errNoOwner
	}
	return int(answer.UID), nil
}

func endpoint(addr net.Addr) (ip [16]byte, port [2]byte) {
	parsed, _ := netip.ParseAddrPort(addr.String())
	copy(ip[:], parsed.Addr().AsSlice())
	binary.BigEndian.PutUint16(port[:], parsed.Port())
	return ip, port
}
