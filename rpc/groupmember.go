package rpc

import (
	"context"
	"sync/atomic"
	"weak"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A member runs the calls of one group's connection. It implements [group.Runner].
type member struct {
	receiver *group.Receiver
	// conn is the connection as those calls see it, with the membership among its values.
	conn serverConn
	call invocation
	// latest is the context of the last call to start.
	latest    atomic.Pointer[callContext]
	cancelled atomic.Bool
}

type membershipKey struct{}

// acceptGroup returns nil unless method opens one of a group's streams, for the first time.
func (c *serverConn) acceptGroup(method []byte) *core.Stream {
	name := string(method)
	if name != group.NotesMethod && name != group.CallsMethod {
		return nil
	}
	if c.member == nil {
		s, m := c.server, &member{conn: *c}
		m.conn.contexts = contextSlab{}
		m.receiver = group.NewReceiver(group.Host{
			Runner: m, Outcome: outcomeOf, Server: weak.Make(s), Feeds: &s.setUps, Linger: s.linger,
			Conn: c.core, Quota: s.cfg.account.Quota, Limits: s.cfg.limits, Borrow: s.cfg.borrow,
			Options: s.cfg.Options, Transports: s.cfg.Transports,
		})
		c.member = m
	}
	return c.member.receiver.Accept(name)
}

// info is the connection's, with the membership for a group's calls.
func (c *serverConn) info() transports.Info {
	info := c.core.Info()
	info.Group, _ = c.values.Value(membershipKey{}).(*transports.Membership)
	return info
}

func (m *member) Join(membership transports.Membership) {
	m.conn.values = context.WithValue(m.conn.values, membershipKey{}, &membership)
}

func (m *member) Run(request core.Received, send func(*core.Message)) {
	var h header
	r, err := m.conn.route(&h, request.Header)
	if err == nil && (r.Method.streams() || !h.hasBody) {
		err = errorf(codes.Unimplemented, "a group call has one request and one reply, and this call of %s does not", r.Method.Name)
	}
	if err != nil {
		request.Buffer.Release()
		send(encodeFailure(err, true))
		return
	}
	call, ctx := &m.call, m.conn.contexts.next(&m.conn, r.Method, &h)
	*call = invocation{conn: &m.conn, route: r, ctx: ctx}
	call.request.received = received{head: h.head, body: request.Body, buffer: request.Buffer}
	m.latest.Store(ctx)
	var reply any
	err = errHandlerExited
	defer func() {
		if v := recover(); v != nil {
			err = call.panicked(v)
		}
		call.finish(reply, err, send)
		*call = invocation{}
	}()
	if m.cancelled.Load() {
		err = errorf(codes.Canceled, "the group's connection has ended")
	} else {
		reply, err = call.runUnary()
	}
}

func (m *member) Cancel() {
	// The flag is set first, and Run reads it last, so one sees the other.
	m.cancelled.Store(true)
	if ctx := m.latest.Load(); ctx != nil {
		ctx.cancel()
	}
}

// outcomeOf reads the flags of a reply's header.
func outcomeOf(header []byte) group.Outcome {
	switch {
	case len(header) == 0 || header[0]&flagStatus == 0:
		return group.Succeeded
	case header[0]&flagRefused != 0:
		return group.Refused
	}
	return group.Failed
}
