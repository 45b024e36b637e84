package devstack

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

const loopback = "127.0.0.1"

// Random ports come from below the range that systems give to outgoing
// connections, so that none is taken while its service is stopped.
const firstPort, lastPort = 20000, 32000

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

// Port reserves a port for a listener of the caller's own. A folder gets the same one
// each time while it is free. standard, unless it is 0, is tried under Options.StandardPorts.
func (s *Stack) Port(name string, standard int) (int, error) {
	port, err := s.port(name, standard)
	if err != nil {
		return 0, err
	}
	return port, s.folder.save()
}

// port reserves a port: the one this folder used last, so that clients ride out
// a restart, else the standard one if asked, else a random one.
func (s *Stack) port(name string, standard int) (int, error) {
	var candidates []int
	if last := s.folder.Ports[name]; last >= firstPort {
		candidates = append(candidates, last)
	}
	if s.opts.StandardPorts && standard != 0 {
		candidates = append(candidates, standard)
	}
	for range 200 {
		candidates = append(candidates, firstPort+rand.IntN(lastPort-firstPort))
	}
	for _, port := range candidates {
		// The service needs the TCP port for itself. Holding the UDP port of the
		// same number tells other stacks to keep off it, until this process ends.
		claim, err := net.ListenPacket("udp", address(port))
		if err != nil {
			continue
		}
		s.ports = append(s.ports, claim)
		if probe, err := net.Listen("tcp", address(port)); err == nil {
			s.folder.Ports[name] = port
			return port, probe.Close()
		}
	}
	return 0, errors.New("found no free port on " + loopback)
}
