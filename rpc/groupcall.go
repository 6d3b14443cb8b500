package rpc

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/rpc/internal/group"
	"github.com/verbatim-rpc/verbatim/rpc/internal/observe"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// CallGroup makes a unary call on every member. Generated group clients use it.
//
// It returns when the quorum has replied OK, when that has become impossible, or
// when ctx ends. A failure has the members' code only if a quorum and a majority of them
// gave it. The result is never nil. A call that has been sent reaches every
// member that stays up, whatever happens to ctx, whose deadline handlers therefore
// do not get. A failure undoes nothing.
//
// A call is sent to no member if too few are up for its quorum, or if it exceeds the
// [MaxMessageSize] or [MaxMetadataSize] of one that is up. [NotExecuted] then reports true.
func CallGroup[Reply serde.View](ctx context.Context, g *Group, m *Method, req serde.Message, opts ...GroupCallOption) (*GroupResult[Reply], error) {
	r := &GroupResult[Reply]{groupCall: groupCall{group: g, method: m}}
	if len(g.cfg.unary) > 0 {
		return r, r.intercept(ctx, req, quorumOf(opts), nil)
	}
	sent, err := r.send(ctx, req, quorumOf(opts), true)
	if err != nil {
		return r, err
	}
	reply, err := r.conclude(ctx, sent)
	r.reply = Reply(reply)
	return r, err
}

// intercept makes the call inside the interceptors. They see the first OK reply, and may make the
// call again, or not at all. If afterSend is set, the caller goes on when that is called.
func (r *GroupResult[Reply]) intercept(ctx context.Context, req serde.Message, quorum *int, afterSend func()) (err error) {
	r.reply, err = unbox[Reply](r.group.cfg.interceptUnary(r.method, func(ctx context.Context, boxed any) (any, error) {
		req, err := unboxMessage(boxed, nil)
		if err != nil {
			return nil, err
		}
		// The group may fall back during the call.
		tell := func(l *observe.Link) { announcePath(ctx, l) }
		r.group.sender.Carry(tell)
		defer r.group.sender.Carry(tell)
		sent, err := r.send(ctx, req, quorum, afterSend == nil)
		if afterSend != nil {
			afterSend()
		}
		if err != nil {
			return nil, err
		}
		reply, err := r.conclude(ctx, sent)
		if err != nil {
			return nil, err
		}
		return Reply(reply), nil
	})(ctx, req))
	return err
}

// A groupCall is the part of a result that does not depend on the type of its reply.
type groupCall struct {
	group  *Group
	method *Method
	// latest is nil until an attempt has been made.
	latest atomic.Pointer[group.Call]
}

func quorumOf(opts []GroupCallOption) (quorum *int) {
	for _, o := range opts {
		if o.quorum != nil {
			quorum = o.quorum
		}
	}
	return quorum
}

// anyLimits leaves it to the sender to check a call against each member's limits.
var anyLimits = transports.Limits{MaxMessage: 1<<31 - 1, MaxMetadata: 1 << 30}

// send makes an attempt. If the caller waits, conclude must follow at once.
func (c *groupCall) send(ctx context.Context, req serde.Message, quorum *int, waits bool) (sent *group.Call, err error) {
	defer func() {
		c.latest.Store(sent)
		if err != nil {
			err = &unexecuted{error: err}
		}
	}()
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	h := header{hasBody: true}
	h.metadata, _ = metadata.FromOutgoingContext(ctx)
	m, err := encode(&h, c.method.Name, (*tableCodec)(nil), req, anyLimits)
	if err != nil {
		return nil, err
	}
	defer m.Free()
	sent, err = c.group.sender.Send(ctx, &group.Request{
		Method: c.method, Header: m.Header, Body: m.Body, Quorum: quorum, Waits: waits,
		Needs: transports.Limits{MaxMessage: m.Size + h.headSize, MaxMetadata: metadataSize(h.metadata)},
	})
	switch {
	case err == nil:
		return sent, nil
	case ctx.Err() != nil:
		return nil, contextError(ctx)
	}
	return nil, &localError{group.CodeOf(err), err}
}

// conclude waits for the outcome of an attempt.
func (c *groupCall) conclude(ctx context.Context, sent *group.Call) (serde.Table, error) {
	switch verdict := sent.Wait(ctx.Done()); {
	case verdict.Abandoned:
		return serde.Table{}, contextError(ctx)
	case verdict.Code != codes.OK:
		return serde.Table{}, c.failure(sent, verdict.Code)
	default:
		return verdict.Reply.Table, nil
	}
}

// decodeReply implements [group.Config.Decode].
func (g *Group) decodeReply(method any, encoded, body []byte) (reply group.Reply) {
	var h header
	if err := h.receive(encoded, g.cfg.limits.MaxMetadata); err != nil {
		return group.Reply{Err: withCode(codes.Internal, err)}
	}
	reply.Header, reply.Trailer = h.metadata, h.trailer
	if h.status != nil {
		reply.Err = h.failure()
	} else {
		reply.Table, reply.Err = openReply(method.(*Method), h.head, body)
	}
	return reply
}
