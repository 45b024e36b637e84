package native

import (
	"bytes"
	"io"
	"sync"
)

// A connection has a large buffer only while data pours in, so that idle and waiting ones stay cheap.
const (
	smallBuffer = 8 << 10
	largeBuffer = 256 << 10
)

var largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// stream reads packets from a connection, and copies the bytes that it has read to a sink.
// So packets are parsed only to find their ends, and are forwarded as they came.
type stream struct {
	reader
	source io.Reader
	sink   io.Writer
	// buf[:copied] has gone to the sink, and the current packet starts at buf[packet].
	copied, packet int
	// torn means that the sink has part of the current packet.
	torn  bool
	small []byte
	large *[largeBuffer]byte
	// pouring means that the last read was a large one.
	pouring bool
}

func newStream(source io.Reader) *stream {
	s := &stream{source: source, sink: io.Discard, small: make([]byte, smallBuffer)}
	s.refill = s.readMore
	return s
}

// nextPacket marks the end of a packet, and returns the type of the next without reading it.
func (s *stream) nextPacket() byte {
	s.packet, s.torn = s.at, false
	return s.peek()
}

// copyTo sends what has been read to the current sink, and what follows to the new one.
func (s *stream) copyTo(sink io.Writer) {
	if s.err == nil {
		s.fail(s.flush(s.at))
	}
	s.sink = sink
}

// capture returns the bytes that read reads.
func (s *stream) capture(read func()) []byte {
	var captured bytes.Buffer
	previous := s.sink
	s.copyTo(&captured)
	read()
	s.copyTo(previous)
	return captured.Bytes()
}

func (s *stream) flush(end int) error {
	if end <= s.copied {
		return nil
	}
	_, err := s.sink.Write(s.buf[s.copied:end])
	s.copied = end
	return err
}

// readMore forwards the packets that are complete before it waits for more. It holds back the start
// of a small one, so that an error can still be sent in its place.
func (s *stream) readMore() error {
	end := max(s.packet, s.copied)
	if s.torn || len(s.buf)-end > smallBuffer/2 {
		end, s.torn = len(s.buf), true
	}
	if err := s.flush(end); err != nil {
		return err
	}
	space := s.small
	if s.pouring {
		if s.large == nil {
			s.large = largeBuffers.Get().(*[largeBuffer]byte)
		}
		space = s.large[:]
	}
	kept := copy(space, s.buf[end:])
	if !s.pouring && s.large != nil {
		largeBuffers.Put(s.large)
		s.large = nil
	}
	n, err := s.source.Read(space[kept:])
	s.buf, s.at, s.copied, s.packet = space[:kept+n], kept, 0, 0
	if s.pouring = kept+n >= smallBuffer; n > 0 {
		return nil
	}
	return err
}

// copyUnparsed forwards whatever comes until reading fails, and leaves the stream usable.
func (s *stream) copyUnparsed() error {
	for s.ready() {
		s.at, s.packet = len(s.buf), len(s.buf)
	}
	err := s.err
	s.err = nil
	return err
}
