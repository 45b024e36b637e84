package relay

import (
	"bytes"
	"io"
	"os"
	"sync/atomic"
)

// The limits of spools.
const (
	SpoolInMemory = 64 << 10
	MaxSpool      = 256 << 20
	maxSpooled    = 4 << 30
)

// spooled is the size of this process's spool files.
var spooled atomic.Int64

// Spool is a queue of the bytes that a client sent before its statement could go.
// All but the first few are kept in a temporary file that has no name. The zero value is empty.
type Spool struct {
	memory        bytes.Buffer
	file          *os.File
	read, written int64
}

// Full reports whether the caller should stop writing.
func (s *Spool) Full() bool {
	return s.written >= MaxSpool || s.file != nil && spooled.Load() >= maxSpooled
}

// Len is the number of unread bytes.
func (s *Spool) Len() int64 { return int64(s.memory.Len()) + s.written - s.read }

func (s *Spool) Write(p []byte) (n int, err error) {
	if s.file == nil && s.memory.Len()+len(p) <= SpoolInMemory {
		return s.memory.Write(p)
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "tablelock-spool-"); err == nil {
			err = os.Remove(s.file.Name())
		}
	}
	if err == nil {
		n, err = s.file.WriteAt(p, s.written)
		s.written += int64(n)
		spooled.Add(int64(n))
	}
	if err != nil {
		return n, unavailable.Errorf("the proxy cannot keep the statement's data: %v", err)
	}
	return n, nil
}

func (s *Spool) Read(p []byte) (int, error) {
	if s.memory.Len() > 0 {
		return s.memory.Read(p)
	}
	if s.read == s.written {
		return 0, io.EOF
	}
	n, err := s.file.ReadAt(p[:min(int64(len(p)), s.written-s.read)], s.read)
	s.read += int64(n)
	return n, err
}

// Reset empties the spool and frees its space.
func (s *Spool) Reset() {
	if s.file != nil {
		_ = s.file.Close()
		spooled.Add(-s.written)
	}
	*s = Spool{}
}
