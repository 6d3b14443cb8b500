package interop

import (
	"context"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/grpcmeta"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A clientCall is one call by one of gRPC's stubs, with its call options.
type clientCall struct {
	conn         *clientConn
	method       rpc.Method
	waitForReady bool
	// reserved is metadata under gRPC's own keys.
	reserved metadata.MD
	events   *statsCall
	// isStream says that the call came from NewStream.
	isStream bool
	// server is set once the call has a connection, if anything will ask for it.
	server *peer.Peer
	// header and trailer are those of a unary call.
	header, trailer metadata.MD
	messages        stubCodec
	// target is what the next reply is decoded into, and stream is nil for a unary call.
	target any
	stream rpc.ClientStream
	// unreported is a request of so many bytes that stats handlers have yet to hear of.
	unreported struct {
		request any
		size    int
		pending bool
	}

	// A stub and its interceptors may each ask for these.
	headers, trailers []*metadata.MD
	peers             []*peer.Peer
	onFinish          []func(error)

	// Of these, the last option counts.
	credentials                    credentials.PerRPCCredentials
	codec                          encoding.CodecV2
	subtype, compressor, authority string
	maxSend, maxRecv               int
}

func (cc *clientConn) newCall(m rpc.Method, opts []grpc.CallOption) *clientCall {
	c := &clientCall{conn: cc, method: m, maxSend: serde.MaxSize, maxRecv: serde.MaxSize}
	for _, opt := range opts {
		switch o := opt.(type) {
		case grpc.HeaderCallOption:
			c.headers = append(c.headers, o.HeaderAddr)
		case grpc.TrailerCallOption:
			c.trailers = append(c.trailers, o.TrailerAddr)
		case grpc.PeerCallOption:
			c.peers = append(c.peers, o.PeerAddr)
		case grpc.OnFinishCallOption:
			c.onFinish = append(c.onFinish, o.OnFinish)
		case grpc.PerRPCCredsCallOption:
			c.credentials = o.Creds
		case grpc.FailFastCallOption:
			c.waitForReady = !o.FailFast
		case grpc.MaxSendMsgSizeCallOption:
			c.maxSend = o.MaxSendMsgSize
		case grpc.MaxRecvMsgSizeCallOption:
			c.maxRecv = o.MaxRecvMsgSize
		case grpc.ForceCodecV2CallOption:
			c.codec = o.CodecV2
		case grpc.ForceCodecCallOption:
			c.codec = fromV1(o.Codec)
		case grpc.CustomCodecCallOption:
			c.codec = codecV1{codec: o.Codec}
		case grpc.ContentSubtypeCallOption:
			c.subtype = o.ContentSubtype
		case grpc.CompressorCallOption:
			c.compressor = o.CompressorType
		case grpc.AuthorityOverrideCallOption:
			c.authority = o.Authority
		}
	}
	return c
}

// watched reports whether anything is to hear of the call's end.
func (c *clientCall) watched() bool {
	return len(c.headers)+len(c.trailers)+len(c.peers)+len(c.onFinish)+len(c.conn.stats) > 0
}

// begin refuses what gRPC refuses before it looks for a connection.
func (c *clientCall) begin(ctx context.Context) (context.Context, error) {
	if c.watched() { // otherwise it is enough that package rpc will
		md, _ := metadata.FromOutgoingContext(ctx)
		if _, err := grpcmeta.Outgoing(md); err != nil {
			return nil, err
		}
	}
	if c.codec != nil && c.subtype == "" {
		c.subtype = strings.ToLower(c.codec.Name())
	} else if c.codec == nil {
		c.codec = codecOf(c.subtype)
	}
	switch {
	case c.codec == nil:
		return nil, status.Errorf(codes.Internal, "no codec is registered for the content subtype %q; call encoding.RegisterCodecV2", c.subtype)
	case c.compressor != "" && c.compressor != encoding.Identity && encoding.GetCompressor(c.compressor) == nil:
		return nil, status.Errorf(codes.Internal, "no compressor is registered as %q; call encoding.RegisterCompressor", c.compressor)
	}
	c.messages = newStubCodec(c.codec)
	if ctx.Err() != nil {
		return ctx, nil // package rpc fails it, and stats handlers do not hear of it
	}
	if c.subtype != "" {
		c.reserved = metadata.Pairs(grpcmeta.ContentType, contentTypePrefix+c.subtype)
	}
	if c.authority != "" {
		c.reserved = metadata.Join(c.reserved, metadata.Pairs(grpcmeta.Authority, c.authority))
	}
	ctx, c.events = c.conn.stats.beginClient(ctx, &c.method, !c.waitForReady)
	return ctx, nil
}

// options returns those of the call that package rpc carries out.
func (c *clientCall) options() (opts [4]rpc.CallOption) {
	opts[0] = rpc.BeforeSend(c.prepare)
	if c.waitForReady {
		opts[1] = rpc.WaitForReady()
	}
	if !c.isStream && c.watched() {
		opts[2], opts[3] = rpc.Header(&c.header), rpc.Trailer(&c.trailer)
	}
	return opts
}

// prepare notes the peer, and returns the metadata to add: credentials, if the connection is fit for them.
func (c *clientCall) prepare(ctx context.Context, info transports.Info) (md metadata.MD, err error) {
	signed := c.credentials != nil || len(c.conn.credentials) > 0
	if !signed && c.authority == "" && !c.watched() && !c.isStream {
		return c.reserved, nil
	}
	server := serverOf(info)
	if c.authority != "" {
		if err := checkAuthority(server, c.authority); err != nil {
			return nil, err
		}
	}
	if signed {
		md, err = c.askAllCredentials(ctx, info, server)
		if err != nil {
			return nil, err
		}
	}
	if c.server == nil {
		c.events.opened(server)
	}
	c.server = server
	if md == nil {
		return c.reserved, nil
	}
	return metadata.Join(md, c.reserved), nil
}

// splitMethod splits "/service/method".
func splitMethod(name string) (service, method string) {
	name = strings.TrimPrefix(name, "/")
	if i := strings.LastIndex(name, "/"); i >= 0 {
		return name[:i], name[i+1:]
	}
	return name, ""
}

// Encode implements rpc.Codec.
func (c *clientCall) Encode(out rpc.Output, req any) error {
	if err := c.messages.encode(out, req); err != nil {
		return err
	}
	if out.Len() > c.maxSend {
		return status.Errorf(codes.ResourceExhausted, "a message of %d bytes exceeds grpc.MaxCallSendMsgSize, which is %d", out.Len(), c.maxSend)
	}
	if c.events == nil {
		return nil
	}
	if c.isStream {
		c.reportRequest() // an interceptor may send several
	}
	c.unreported.request, c.unreported.size, c.unreported.pending = req, out.Len(), true
	return nil
}

func (c *clientCall) reportRequest() {
	if u := &c.unreported; u.pending {
		c.events.sent(u.request, u.size)
		u.request, u.pending = nil, false
	}
}

// Decode implements rpc.Codec.
func (c *clientCall) Decode(in *rpc.Input) (any, error) {
	switch {
	case c.events == nil:
	case !c.isStream:
		c.reportRequest()
		c.events.headerReceived(c.header)
	case c.stream != nil:
		header, _ := c.stream.Header() // it came before the reply
		c.events.headerReceived(header)
	}
	size := len(in.Bytes())
	if size > c.maxRecv {
		return nil, status.Errorf(codes.ResourceExhausted, "a reply of %d bytes exceeds grpc.MaxCallRecvMsgSize, which is %d", size, c.maxRecv)
	}
	if err := c.messages.decode(in, c.target); err != nil {
		return nil, status.Errorf(codes.Internal, "the reply of %s is malformed: %v", c.method.Name, err)
	}
	c.events.received(c.target, size)
	return c.target, nil
}

// Copies implements rpc.Codec. A stream has no target yet, but one of FlatBuffers names its codec.
func (c *clientCall) Copies() bool {
	return c.messages.copies(c.target) && c.subtype != (Codec{}).Name()
}

// finish answers the options of a call that has ended. As in gRPC, one that never had a
// connection leaves their variables alone, and each gets a copy of its own.
func (c *clientCall) finish(header, trailer metadata.MD, err error) {
	c.events.endClient(header, trailer, err)
	if c.server != nil {
		for _, md := range c.headers {
			*md = cloneMetadata(header)
		}
		for _, md := range c.trailers {
			*md = trailer.Copy()
		}
		for _, p := range c.peers {
			*p = *c.server
		}
	}
	for _, f := range c.onFinish {
		f(err)
	}
}

// cloneMetadata keeps nil, which says that the server sent no header.
func cloneMetadata(md metadata.MD) metadata.MD {
	if md == nil {
		return nil
	}
	return md.Copy()
}
