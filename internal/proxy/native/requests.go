package native

import (
	"context"
	"io"

	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// request is a packet to which the client expects an answer.
type request struct {
	kind byte
	// packet is the whole of one that is not a query.
	packet []byte

	query     query
	statement relay.Statement
	// upload starts with the textSize bytes that end the Query packet.
	upload   *upload
	textSize int64
	// ctx ends when the client cancels the statement or leaves.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

var errCancelled = relay.Cancelled.Errorf("the client cancelled the statement before it was sent")

// maxStatusTables bounds a request for the status of tables.
const maxStatusTables = 16

// readRequests parses everything that the client sends, so that no query can pass unseen.
// It hands each request over, and goes on to read that request's data.
func (s *session) readRequests() error {
	c := s.fromClient
	var current *request
	for {
		kind := c.nextPacket()
		switch {
		case c.err != nil:
		case kind == clientQuery:
			current = s.readStatement()
			s.handOver(current)
			c.copyTo(current.upload)
		case kind == clientPing:
			s.handOver(&request{kind: kind, packet: c.capture(func() { c.byte() })})
		case kind == clientTablesStatus:
			s.handOver(&request{kind: kind, packet: c.capture(c.skipStatusRequest)})
		case kind == clientCancel:
			if c.byte(); current != nil {
				current.cancel(errCancelled)
			}
		case (kind == clientData || kind == clientScalar) && current != nil:
			c.byte()
			c.skipData(s.revision, current.query.compressed)
		default:
			c.malformed("the client sent an unexpected packet of type %d", kind)
		}
		if c.err != nil {
			return c.err
		}
	}
}

func (s *session) readStatement() *request {
	r := &request{kind: clientQuery, upload: newUpload()}
	r.query, r.statement = s.fromClient.readQuery(s.revision, queryText{&r.upload.spool})
	r.statement.Database, r.textSize = s.database, r.upload.spool.Len()
	r.ctx, r.cancel = context.WithCancelCause(s.ctx)
	return r
}

func (r *reader) skipStatusRequest() {
	r.byte()
	tables := r.uvarint()
	if tables > maxStatusTables {
		r.malformed("the client asked for the status of %d tables, and the limit is %d", tables, maxStatusTables)
	}
	for ; tables > 0 && r.err == nil; tables-- {
		r.string()
		r.string()
	}
}

func (s *session) handOver(r *request) {
	if s.fromClient.err == nil {
		select {
		case s.requests <- r:
			s.wake()
			return
		case <-s.ctx.Done():
			s.fromClient.fail(io.EOF)
		}
	}
	r.close()
}

func (r *request) close() {
	if r != nil && r.upload != nil {
		r.upload.drop()
		r.cancel(nil)
	}
}
