package native

import (
	"encoding/binary"
	"net/http"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// The packets that a client sends.
const (
	clientHello        = 0
	clientQuery        = 1
	clientData         = 2
	clientCancel       = 3
	clientPing         = 4
	clientTablesStatus = 5
	clientScalar       = 7
)

// The packets that ClickHouse sends.
const (
	serverHello         = 0
	serverData          = 1
	serverException     = 2
	serverProgress      = 3
	serverPong          = 4
	serverEndOfStream   = 5
	serverProfileInfo   = 6
	serverTotals        = 7
	serverExtremes      = 8
	serverLog           = 10
	serverTableColumns  = 11
	serverPartUUIDs     = 12
	serverProfileEvents = 14
)

// The revisions of the protocol that changed a packet. Both sides are told that the other speaks at most maxRevision.
const (
	minRevision             = 54429 // Before it, a setting cannot be passed over without knowing its type.
	withInterserverSecret   = 54441
	withOpenTelemetry       = 54442
	withForwardedFor        = 54443
	withReferer             = 54447
	withDistributedDepth    = 54448
	withStartTime           = 54449
	withParallelReplicas    = 54453
	withCustomSerialization = 54454
	withAddendum            = 54458
	withParameters          = 54459
	withElapsedTime         = 54460
	maxRevision             = 54460
)

// emptyData is an uncompressed Data packet with no columns, which ends a client's data.
var emptyData = []byte{clientData, 0, 1, 0, 2, 0xff, 0xff, 0xff, 0xff, 0, 0, 0}

// skipServerPacket passes over any packet of an answer but its last.
func (r *reader) skipServerPacket(revision uint64, compressed bool) {
	switch kind := r.byte(); kind {
	case serverData, serverTotals, serverExtremes:
		r.skipData(revision, compressed)
	case serverLog, serverProfileEvents:
		r.skipData(revision, false)
	case serverProgress:
		if r.skipUvarints(5); revision >= withElapsedTime {
			r.uvarint()
		}
	case serverProfileInfo:
		r.skipUvarints(6) // Two of them are booleans.
	case serverTableColumns:
		r.skipStrings(2)
	case serverPartUUIDs:
		r.skip(r.uvarint(), 16)
	default:
		r.fail(relay.NotImplemented.Errorf("ClickHouse sent a packet of type %d, which the proxy does not know", kind))
	}
}

// lastPacket reads an EndOfStream, for which it returns nil, or an Exception.
func (r *reader) lastPacket() *relay.Exception {
	if r.byte() != serverException {
		return nil
	}
	e := &relay.Exception{Code: int(int32(r.fixed(4))), Status: http.StatusInternalServerError}
	r.skipStrings(1) // Its class.
	size := r.uvarint()
	for uint64(len(e.Message)) < min(size, maxName) && r.err == nil {
		e.Message += string(r.take(size - uint64(len(e.Message))))
	}
	r.skip(size-uint64(len(e.Message)), 1)
	r.skipStrings(1) // The stack trace.
	r.byte()
	return e
}

func exceptionPacket(e *relay.Exception) []byte {
	message := e.Message
	if e.Name != "" {
		message = "DB::Exception: " + message
	}
	b := binary.LittleEndian.AppendUint32([]byte{serverException}, uint32(e.Code))
	return append(appendString(appendString(b, "DB::Exception"), message), 0, 0)
}
