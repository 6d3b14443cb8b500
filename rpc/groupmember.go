package rpc

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/transports"
)

// CallNumber returns the number of the group call that a handler runs, which its caller has from
// [GroupResult.Number]. It returns 0 for any other call.
func CallNumber(ctx context.Context) uint64 {
	if call := callOf(ctx); call != nil {
		return call.number
	}
	return 0
}

// EndTurn lets the group's next call start before this handler returns, so that many can wait for
// one fsync. Replies still leave in the order of the calls. It does nothing in any other call, or
// while the server has no room for more: at most 1,024 calls of a group overlap, and fewer if
// [MaxMemory] is short. So a handler must never wait for a later call.
func EndTurn(ctx context.Context) {
	if call := callOf(ctx); call != nil && call.number != 0 {
		call.conn.member.receiver.EndTurn(call.number)
	}
}

// A member runs the calls of one group's connection. It implements [group.Runner].
type member struct {
	receiver *group.Receiver
	// conn is the connection as those calls see it.
	conn       serverConn
	membership atomic.Pointer[transports.Membership]

	mu sync.Mutex
	// running has the calls that may not have returned.
	running   ring.Queue[runningCall]
	cancelled bool
}

type runningCall struct {
	ctx *callContext
	// began is zero unless package debug watches.
	began time.Time
}

// acceptGroup returns nil unless method opens one of a group's streams, for the first time.
func (c *serverConn) acceptGroup(method []byte) *core.Stream {
	name := string(method)
	if name != group.NotesMethod && name != group.CallsMethod {
		return nil
	}
	if c.member == nil {
		s, m := c.server, &member{conn: *c}
		m.conn.contexts, m.conn.member = contextSlab{}, m
		claimed, _ := c.claimed.Load().(string)
		m.receiver = group.NewReceiver(group.Host{
			Runner: m, Outcome: outcomeOf, Server: &s.groups, Claimed: claimed, Feeds: &s.setUps, Linger: drainLinger,
			Conn: c.core, Quota: s.cfg.account.Quota, Limits: s.cfg.limits, Borrow: s.cfg.borrow,
			Options: s.cfg.Options, Transports: s.cfg.Transports, RelayTo: s.cfg.relayTo,
		})
		c.member = m
		c.link.AfterEnd(observe.Show(m.show))
	}
	return c.member.receiver.Accept(name)
}

// info describes the connection of a call, with the membership for a group's.
func (c *callContext) info() transports.Info {
	info := c.conn.core.Info()
	if c.number != 0 {
		info.Group = c.conn.member.membership.Load()
	}
	return info
}

func (m *member) Join(membership transports.Membership) { m.membership.Store(&membership) }

var invocations = sync.Pool{New: func() any { return new(invocation) }}

func (m *member) Run(number uint64, request core.Received) {
	var h header
	r, err := m.conn.route(&h, request.Header)
	if err == nil && (r.Method.streams() || !h.hasBody) {
		err = errorf(codes.Unimplemented, "a group call has one request and one reply, and this call of %s does not", r.Method.Name)
	}
	if err != nil {
		request.Buffer.Release()
		m.receiver.Reply(number, encodeFailure(err, true))
		return
	}
	call := invocations.Get().(*invocation)
	call.conn, call.route, call.ctx = &m.conn, r, m.conn.contexts.next(&m.conn, r.Method, &h)
	call.ctx.number = number
	call.request.received = received{head: h.head, body: request.Body, buffer: request.Buffer}
	var reply any
	err = errHandlerExited
	defer func() {
		if v := recover(); v != nil {
			err = call.panicked(v)
		}
		call.finish(reply, err, func(reply *core.Message) { m.receiver.Reply(number, reply) })
		*call = invocation{}
		invocations.Put(call)
	}()
	if observe.Watching.Load() && observe.Sample() {
		defer m.conn.core.TimeHandler(r.Method.Name)()
	}
	if m.track(call.ctx) {
		reply, err = call.runUnary()
	} else {
		err = errorf(codes.Canceled, "the group's connection has ended")
	}
}

// track has Cancel reach a call. It reports false if that has been called.
func (m *member) track(ctx *callContext) bool {
	call := runningCall{ctx: ctx}
	if observe.Watching.Load() {
		call.began = time.Now()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.running.Len() > 0 && m.running.At(0).ctx.cancelled.Load() != running {
		m.running.Pop()
	}
	m.running.Push(call)
	return !m.cancelled
}

// show puts the running handlers on the page of package debug, since they have no streams of their own.
func (m *member) show(p *snapshot.Process) {
	ends := m.conn.core.Watch()
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range m.running.Len() {
		if call := m.running.At(i); !call.began.IsZero() && call.ctx.cancelled.Load() == running {
			wait := &snapshot.Wait{Stage: snapshot.Handler, At: snapshot.ServerSide, For: time.Since(call.began)}
			p.Calls = append(p.Calls, snapshot.Call{Ends: ends, Method: call.ctx.method.Name, Times: snapshot.Times{snapshot.Handler: wait.For}, Wait: wait})
		}
	}
}

func (m *member) Cancel() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cancelled = true
	for m.running.Len() > 0 {
		m.running.Pop().ctx.cancel()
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
