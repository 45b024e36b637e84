package native

import (
	"cmp"
	"context"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/tablelock/tablelock/internal/clickhouse/statement"
	"github.com/tablelock/tablelock/internal/proxy/relay"
)

// The native protocol has no such setting, so the proxy takes it out of the query.
const (
	sessionTimeoutSetting = "session_timeout"
	defaultSessionTimeout = time.Minute
)

// answerQuery takes a statement's locks, sends it, and forwards its answer. An error ends the session.
func (s *session) answerQuery(r *request) error {
	permit, err := s.begin(r)
	if err != nil {
		return s.refuse(r, err)
	}
	defer permit.Finish(relay.Unknown)
	reads := statement.OnlyReads(cmp.Or(permit.SQL, r.statement.SQL))
	fenced := false
	if permit.Lease != nil && !reads {
		fenced, err = s.raiseFence()
	}
	if err == nil && permit.Done != nil && s.unparsed {
		err = s.noOp(false) // The end of an earlier answer must not be taken for this one's.
	}
	if err == nil && !reads && relay.HungUp(s.front) {
		err = errCancelled
	}
	// The fence relies on this: after the lease is checked, the next thing sent is the statement.
	if err = cmp.Or(err, context.Cause(r.ctx), permit.Err()); err != nil {
		permit.Finish(relay.NotSent)
		return s.refuse(r, err)
	}
	permit.OnLoss(func(cause error) { s.end(relay.Failure(cause)) })

	if statement.StartsWith(r.statement.SQL, "SET") {
		s.changeable = nil
	}
	r.query.set(permit.Settings)
	if fenced {
		r.query.set(fenceSettings)
	}
	if err = s.send(r, permit); err == nil {
		err = s.forwardAnswer(r, &permit, fenced, reads && permit.Done == nil && permit.Lease == nil)
	}
	if err == nil {
		return nil
	}
	// Nothing more may be sent once the outcome has been reported.
	_ = s.back.Close()
	switch {
	case s.fromServer.torn:
		return net.ErrClosed // An exception cannot follow half a packet.
	case s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	}
	return relay.Failure(err)
}

// begin asks the locker, which may meanwhile use the connection for queries of its own.
func (s *session) begin(r *request) (relay.Permit, error) {
	var mu sync.Mutex
	over := false
	exclusively := func(f func() error) error {
		mu.Lock()
		defer mu.Unlock()
		if over {
			return net.ErrClosed
		}
		return f()
	}
	defer func() { _ = exclusively(func() error { over = true; return nil }) }()
	if !s.fence.lowerAt.IsZero() {
		// If it fails, so does the statement.
		defer time.AfterFunc(time.Until(s.fence.lowerAt), func() { _ = exclusively(s.lowerFence) }).Stop()
	}

	if seconds, err := strconv.ParseUint(r.statement.Settings[sessionTimeoutSetting], 10, 31); err == nil {
		s.client.SessionTimeout = time.Duration(seconds) * time.Second
		r.query.unset(sessionTimeoutSetting)
	}
	client := s.client
	client.SessionTimeout = cmp.Or(client.SessionTimeout, defaultSessionTimeout)
	client.Query = func(ctx context.Context, sql string) (rows [][]string, err error) {
		err = exclusively(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			rows, err = s.queryAsClient(sql)
			return err
		})
		return rows, err
	}
	permit, err := s.locker.Begin(r.ctx, client, r.statement)
	if err != nil {
		err = cmp.Or(context.Cause(r.ctx), err)
	}
	return permit, err
}

// refuse answers a statement that was not sent. The connection stays usable, if ClickHouse's is.
func (s *session) refuse(r *request, err error) error {
	r.upload.drop()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	_, err = s.Write(exceptionPacket(relay.Refusal(err)))
	return err
}

func (s *session) send(r *request, permit relay.Permit) error {
	start := r.query.encode(s.revision)
	if permit.SQL != "" {
		return r.upload.send(s.back, permit.Err, appendSQL(start, permit.SQL, s.revision), r.textSize)
	}
	return r.upload.send(s.back, permit.Err, start, 0)
}

// forwardAnswer returns at the answer's end. If nobody needs to know when that is, it returns
// where the rows begin, and leaves them to awaitRequest, which copies them whatever their types.
func (s *session) forwardAnswer(r *request, permit *relay.Permit, fenced, untilRows bool) error {
	from := s.fromServer
	from.copyTo(s)
	for {
		switch kind := from.nextPacket(); {
		case from.err != nil:
			return from.err
		case kind == serverData && untilRows:
			s.unparsed = true
			s.fence.note(false, true)
			return nil
		case kind == serverEndOfStream || kind == serverException:
			outcome := relay.Succeeded
			if from.lastPacket() != nil {
				outcome = relay.Failed
			}
			if from.err != nil {
				return from.err
			}
			s.fence.note(fenced, outcome == relay.Succeeded)
			permit.Finish(outcome)
			from.copyTo(s)
			return from.err
		default:
			if from.skipServerPacket(s.revision, r.query.compressed); from.err != nil {
				return from.err
			}
		}
	}
}
