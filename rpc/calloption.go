package rpc

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A CallOption configures one call. It is a struct, so that passing one does not
// allocate.
type CallOption struct {
	header, trailer *metadata.MD
	lease           *Lease
	into            []byte
	places          *places
	waitForReady    bool
	beforeSend      func(context.Context, transports.Info) (metadata.MD, error)
	// codec is nil for a unary call whose stub takes a table.
	codec Codec
}

// BeforeSend has f called whenever a connection has been chosen for the call, as for credentials
// that depend on it. An error fails the call. The metadata is sent before the context's, and may
// have "content-type" and ":authority", which are dropped from that.
func BeforeSend(f func(context.Context, transports.Info) (metadata.MD, error)) CallOption {
	return CallOption{beforeSend: f}
}

// Header stores the server's header metadata in *md when the call ends.
func Header(md *metadata.MD) CallOption { return CallOption{header: md} }

// Trailer stores the server's trailer metadata in *md when the call ends.
func Trailer(md *metadata.MD) CallOption { return CallOption{trailer: md} }

// Borrow has replies delivered in pool buffers, which saves an allocation and
// often a copy. A reply, and every slice taken from it, is valid until lease is
// released or takes the next reply: of this stream, or of another call.
func Borrow(lease *Lease) CallOption { return CallOption{lease: lease} }

// Into has the reply's (payload) field land at the start of p, where the reply's view
// then reads it. A larger payload fails the call with ResourceExhausted. The call may
// write to all of p until it returns, even if it fails. On a stream, each Recv does.
//
// If the reply has several payloads, p and more are for those in the order of their ids.
func Into(p []byte, more ...[]byte) CallOption {
	if p == nil {
		p = []byte{}
	}
	if len(more) == 0 {
		return CallOption{into: p}
	}
	return CallOption{into: p, places: &places{more: more}}
}

func (o *CallOption) codecOf(m *Method) Codec {
	if o.codec != nil {
		return o.codec
	}
	return (*tableCodec)(m.Reply)
}

// pooled reports whether replies are to arrive in pool buffers.
func (o *CallOption) pooled() bool { return o.lease != nil || o.codec != nil && o.codec.Copies() }

func (o *CallOption) check(m *Method) error {
	switch {
	case o.into == nil && o.places == nil:
	case m.Reply == nil:
		return &unexecuted{error: errorf(codes.InvalidArgument, "rpc.Into or rpc.Place needs a reply with a schema, and that of %s has none", m.Name)}
	case !m.Reply.HasPayload:
		return &unexecuted{error: errorf(codes.InvalidArgument, "rpc.Into or rpc.Place needs a field of %s that is marked (payload)", m.Reply.Name)}
	case o.places != nil && (o.places.placer != nil && o.into != nil || len(o.places.more) >= m.Reply.PayloadCount()):
		return &unexecuted{error: errorf(codes.InvalidArgument, "give a call either rpc.Place, or rpc.Into with at most a buffer for each of the %d payloads of %s",
			m.Reply.PayloadCount(), m.Reply.Name)}
	}
	return nil
}

// WaitForReady has a call on a [Client] wait for a connection until its context
// ends, rather than fail when no server can be reached.
func WaitForReady() CallOption { return CallOption{waitForReady: true} }

// A Lease holds one borrowed reply. The zero value holds none. It must not be
// copied, nor used by two calls at once.
type Lease struct {
	buffer *mem.Buffer
}

// Release gives back the reply, if there is one.
func (l *Lease) Release() { l.hold(nil) }

func (l *Lease) hold(b *mem.Buffer) {
	l.buffer.Release()
	l.buffer = b
}

func (o *CallOption) add(opts []CallOption) {
	for i := range opts {
		more := &opts[i]
		o.header, o.trailer = cmp.Or(more.header, o.header), cmp.Or(more.trailer, o.trailer)
		o.lease, o.waitForReady = cmp.Or(more.lease, o.lease), more.waitForReady || o.waitForReady
		if more.into != nil {
			o.into = more.into
		}
		if more.places != nil {
			o.places = more.places
		}
		if more.beforeSend != nil {
			o.beforeSend = more.beforeSend
		}
	}
}
