package native

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

const (
	// helloTimeout is the client's, and loginTimeout ClickHouse's, which is slow when hundreds connect at once.
	helloTimeout = 10 * time.Second
	loginTimeout = time.Minute
	// interserverUser signs its queries in place of a login, and names another user in each.
	interserverUser = " INTERSERVER SECRET "
)

const wrongPort = "HTTP/1.0 400 Bad Request\r\n\r\nThis is the tablelock proxy's port for ClickHouse's native protocol. HTTP has a port of its own.\r\n"

// readVersion reads the start that both Hello packets share, and returns it with its revision lowered.
func (r *reader) readVersion() (packet []byte, revision uint64) {
	packet = appendString([]byte{r.byte()}, r.string())
	packet = binary.AppendUvarint(packet, r.uvarint())
	packet = binary.AppendUvarint(packet, r.uvarint())
	if revision = min(r.uvarint(), maxRevision); revision < minRevision {
		r.fail(relay.NotImplemented.Errorf("protocol revision %d is too old for the proxy, which needs %d; use a newer client, or HTTP", revision, minRevision))
	}
	return binary.AppendUvarint(packet, revision), revision
}

// handshake logs the client in to ClickHouse, with its own credentials.
func (s *session) handshake(dial func(context.Context) (net.Conn, error)) error {
	_ = s.front.SetDeadline(time.Now().Add(helloTimeout))
	hello, err := s.readClientHello()
	if err != nil {
		return err
	}
	if s.back, err = dial(s.ctx); err != nil {
		return relay.Refusal(err)
	}
	_ = s.back.SetDeadline(time.Now().Add(loginTimeout))
	s.fromServer = newStream(s.back)
	if _, err := s.back.Write(hello); err != nil {
		return relay.Refusal(err)
	}
	if hello, err = s.readServerHello(); err != nil {
		return relay.Refusal(err)
	}
	_ = s.front.SetDeadline(time.Now().Add(helloTimeout))
	if _, err := s.front.Write(hello); err != nil {
		return err
	}
	if s.revision >= withAddendum {
		quotaKey := s.fromClient.string()
		if s.fromClient.err != nil {
			return s.fromClient.err
		}
		if _, err := s.back.Write(appendString(nil, quotaKey)); err != nil {
			return relay.Refusal(err)
		}
	}
	_ = s.back.SetDeadline(time.Time{})
	return s.front.SetDeadline(time.Time{})
}

func (s *session) readClientHello() ([]byte, error) {
	c := s.fromClient
	switch c.peek() {
	case clientHello:
	case 'G', 'P':
		_, _ = io.WriteString(s.front, wrongPort)
		return nil, io.EOF
	default:
		c.malformed("this port speaks ClickHouse's native protocol, and the client did not begin with Hello; check its TLS setting")
	}
	hello, revision := c.readVersion()
	database, user, password := c.string(), c.string(), c.string()
	if user == interserverUser {
		c.fail(relay.NotImplemented.Errorf("the proxy does not take a cluster's secret; log in as a user"))
	}
	s.revision, s.database = revision, database
	s.client = relay.Client{Native: true, Address: s.front.RemoteAddr().String(), User: user, Login: relay.Login(user, password), Session: rand.Text()}
	return appendString(appendString(appendString(hello, database), user), password), c.err
}

func (s *session) readServerHello() ([]byte, error) {
	r := s.fromServer
	switch r.peek() {
	case serverHello:
	case serverException:
		if refused := r.lastPacket(); r.err == nil {
			return nil, refused
		}
	default:
		r.fail(relay.NetworkError.Errorf("%s does not speak ClickHouse's native protocol", s.back.RemoteAddr()))
	}
	hello, revision := r.readVersion()
	s.revision = min(s.revision, revision)
	timezone, displayName := r.string(), r.string()
	return binary.AppendUvarint(appendString(appendString(hello, timezone), displayName), r.uvarint()), r.err
}
