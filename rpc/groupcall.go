package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// CallGroup makes a unary call on every member. Generated group clients use it.
//
// It returns when the quorum has replied OK, when that has become impossible, or
// when ctx ends. A failure has the members' code only if a quorum and a majority of them
// gave it. The result is never nil. A call that has been sent reaches every
// member that stays up, whatever happens to ctx, whose deadline handlers therefore
// do not get. A failure undoes nothing.
func CallGroup[Reply serde.View](ctx context.Context, g *Group, m *Method, req serde.Message, opts ...GroupCallOption) (*GroupResult[Reply], error) {
	var quorum *int
	for _, o := range opts {
		if o.quorum != nil {
			quorum = o.quorum
		}
	}
	// An interceptor sees the first OK reply. It may make the call again, or not at all.
	var latest atomic.Pointer[groupCall]
	reply, err := unbox[Reply](g.cfg.interceptUnary(m, func(ctx context.Context, boxed any) (any, error) {
		req, err := unboxMessage(boxed, nil)
		if err != nil {
			return nil, err
		}
		call := &groupCall{group: g, method: m, wanted: quorum, decided: make(chan struct{}), explained: make(chan struct{}), finished: make(chan struct{})}
		latest.Store(call)
		t, err := call.run(ctx, req)
		if err != nil {
			return nil, err
		}
		return Reply(t), nil
	})(ctx, req))
	return &GroupResult[Reply]{reply, latest.Load()}, err
}

// A groupCall gathers the answers to one call.
type groupCall struct {
	group  *Group
	method *Method
	wanted *int
	// decided is closed when the quorum is reached or impossible, explained when a failure's
	// code is known too, and finished when every member has answered.
	decided, explained, finished chan struct{}

	mu               sync.Mutex
	answers          []MemberResult[tableView]
	quorum, ok, lost int
	number           uint64
	// first is the first OK reply of a member that may speak for the group.
	first    serde.Table
	hasFirst bool
	// code is OK until explained is closed.
	code codes.Code
}

// tableView is a view of any table.
type tableView serde.Table

func (c *groupCall) run(ctx context.Context, req serde.Message) (serde.Table, error) {
	// Only an interceptor can observe a call, and the group may fall back during it.
	if len(c.group.cfg.unary) > 0 {
		tell := func(l *observe.Link) { announcePath(ctx, l) }
		c.group.sender.Carry(tell)
		defer c.group.sender.Carry(tell)
	}
	sent, err := c.send(ctx, req)
	if err != nil {
		return serde.Table{}, &unexecuted{error: err}
	}
	select {
	case <-c.decided:
	case <-ctx.Done():
	}
	sent.Settle()
	c.awaitCode(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.number = sent.Number()
	switch {
	case c.ok >= c.quorum:
		return c.first, nil
	case !c.impossible():
		return serde.Table{}, contextError(ctx)
	}
	return serde.Table{}, c.failure()
}

// awaitCode gives the others a while to agree with the members that made a call fail.
func (c *groupCall) awaitCode(ctx context.Context) {
	c.mu.Lock()
	open := c.impossible() && c.code == codes.OK
	c.mu.Unlock()
	if open {
		select {
		case <-c.explained:
		case <-time.After(c.group.sender.Patience()):
		case <-ctx.Done():
		}
	}
}

func (c *groupCall) impossible() bool { return len(c.answers)-c.lost < c.quorum }

// anyLimits leaves it to the sender to check a call against each member's limits.
var anyLimits = transports.Limits{MaxMessage: 1<<31 - 1, MaxMetadata: 1 << 30}

func (c *groupCall) send(ctx context.Context, req serde.Message) (*group.Call, error) {
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	h := header{hasBody: true}
	h.metadata, _ = metadata.FromOutgoingContext(ctx)
	p, err := encode(&h, c.method.Name, (*tableCodec)(nil), req, anyLimits)
	if err != nil {
		return nil, err
	}
	defer p.Free()
	needs := transports.Limits{MaxMessage: p.Size + h.headSize, MaxMetadata: metadataSize(h.metadata)}
	sent, err := c.group.sender.Send(p.Header, p.Body, needs, c)
	switch {
	case errors.Is(err, group.ErrTooLarge):
		return nil, &localError{codes.ResourceExhausted, err}
	case errors.Is(err, mcast.ErrClosed):
		return nil, &localError{codes.Canceled, err}
	}
	return sent, err
}

// Begin implements group.Listener.
func (c *groupCall) Begin(targets []string) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quorum = len(targets)
	if c.wanted != nil {
		c.quorum = *c.wanted
	}
	if c.quorum < 1 || c.quorum > len(targets) {
		return 0, errorf(codes.InvalidArgument, "a quorum of %d is not possible in a group of %d", c.quorum, len(targets))
	}
	c.answers = make([]MemberResult[tableView], len(targets))
	for i, target := range targets {
		c.answers[i].Target = target
	}
	return c.quorum, nil
}

// Answer implements group.Listener.
func (c *groupCall) Answer(member int, reply group.Reply, err error) {
	var h header
	var t serde.Table
	if err == nil {
		t, err = c.parse(&h, reply.Header, reply.Body)
	} else {
		err = memberError(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && reply.Stale && !c.hasFirst && c.ok+1 == c.quorum {
		t, err = serde.Table{}, errorf(codes.Unavailable, "%w, and so have all the others", mcast.ErrBehind)
	}
	a := &c.answers[member]
	a.Done, a.Reply, a.Err, a.Header, a.Trailer = true, tableView(t), err, h.metadata, h.trailer
	if err != nil {
		c.lost++
	} else {
		c.ok++
	}
	if err == nil && !c.hasFirst && !reply.Stale {
		c.first, c.hasFirst = t, true
	}
	if c.impossible() && c.code == codes.OK {
		c.code = c.agreedCode()
		if c.code != codes.OK {
			close(c.explained)
		}
	}
	if err == nil && c.ok == c.quorum || err != nil && len(c.answers)-c.lost == c.quorum-1 {
		close(c.decided)
	}
	if c.ok+c.lost == len(c.answers) {
		close(c.finished)
	}
}

func (c *groupCall) parse(h *header, encoded, body []byte) (t serde.Table, err error) {
	if err := h.receive(encoded, c.group.cfg.limits.MaxMetadata); err != nil {
		return t, withCode(codes.Internal, err)
	}
	if h.status != nil {
		return t, h.failure()
	}
	return openReply(c.method, h.head, body)
}

// memberError is the result of a member that gave no reply.
func memberError(cause error) error {
	switch {
	case errors.As(cause, new(group.NeverSentError)):
		return &unexecuted{error: &localError{codes.Unavailable, cause}}
	case errors.Is(cause, mcast.ErrClosed):
		return &localError{codes.Canceled, cause}
	}
	return &localError{codes.Unavailable, cause}
}

// agreedCode returns the code that a quorum and a majority of the members have given. It
// returns Unavailable if there can be none, and OK if that is still open.
func (c *groupCall) agreedCode() codes.Code {
	needed, most := max(c.quorum, len(c.answers)/2+1), 0
	votes := make(map[codes.Code]int)
	for _, a := range c.answers {
		code := status.Code(a.Err)
		if errors.Is(a.Err, mcast.ErrClosed) {
			return code
		}
		if code == codes.OK || code == codes.Unavailable {
			continue
		}
		votes[code]++
		most = max(most, votes[code])
		if most == needed {
			return code
		}
	}
	if pending := len(c.answers) - c.ok - c.lost; most+pending < needed {
		return codes.Unavailable
	}
	return codes.OK
}

// unexecuted reports whether no member has run the call, or will.
func (c *groupCall) unexecuted() bool {
	return !slices.ContainsFunc(c.answers, func(a MemberResult[tableView]) bool { return !NotExecuted(a.Err) })
}

// failure explains an impossible quorum.
func (c *groupCall) failure() error {
	var reasons []string
	for _, a := range c.answers {
		if a.Err != nil && !errors.Is(a.Err, mcast.ErrNotSent) {
			reasons = append(reasons, fmt.Sprintf("%s: %s", a.Target, status.Convert(a.Err).Message()))
		}
	}
	err := errorf(cmp.Or(c.code, codes.Unavailable),
		"%s cannot reach its quorum of %d in %d: %s", c.method.Name, c.quorum, len(c.answers), strings.Join(reasons, "; "))
	if c.unexecuted() {
		return &unexecuted{error: err}
	}
	return err
}
