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

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/internal/grpcmeta"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A clientCall is one call by one of gRPC's stubs, with its call options.
type clientCall struct {
	bridge.Call
	conn    *clientConn
	method  rpc.Method
	options bridge.CallOptions
	events  *statsCall
	// isStream says that the call came from NewStream.
	isStream bool
	// server is set once the call has a connection, if anything will ask for it.
	server *peer.Peer
	// header and trailer are those of a unary call.
	header, trailer metadata.MD
	// sentSize is that of the latest request.
	sentSize int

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
	c.Prepare = c.prepare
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
			c.options.WaitForReady = !o.FailFast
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
	case ctx.Err() != nil:
		return ctx, nil // package rpc fails it, and stats handlers do not hear of it
	}
	if c.subtype != "" {
		c.Reserved = metadata.Pairs(grpcmeta.ContentType, contentTypePrefix+c.subtype)
	}
	if c.authority != "" {
		c.Reserved = metadata.Join(c.Reserved, metadata.Pairs(grpcmeta.Authority, c.authority))
	}
	ctx, c.events = c.conn.stats.beginClient(ctx, &c.method, !c.options.WaitForReady)
	return ctx, nil
}

// prepare notes the peer, and adds the credentials if the connection is fit for them.
func (c *clientCall) prepare(ctx context.Context, info transports.Info) (_ context.Context, err error) {
	signed := c.credentials != nil || len(c.conn.credentials) > 0
	if !signed && c.authority == "" && !c.watched() && !c.isStream {
		return ctx, nil
	}
	server := serverOf(info)
	if c.authority != "" {
		if err := checkAuthority(server, c.authority); err != nil {
			return nil, err
		}
	}
	if signed {
		if ctx, err = c.withCredentials(ctx, info, server); err != nil {
			return nil, err
		}
	}
	if c.server == nil {
		c.events.opened(server)
	}
	c.server = server
	return ctx, nil
}

// splitMethod splits "/service/method".
func splitMethod(name string) (service, method string) {
	name = strings.TrimPrefix(name, "/")
	if i := strings.LastIndex(name, "/"); i >= 0 {
		return name[:i], name[i+1:]
	}
	return name, ""
}

func (c *clientCall) request(req any) *bridge.Message {
	c.sentSize = unmeasured
	return foreign(c.codec, req, c.maxSend, &c.sentSize)
}

// decodeReply decodes the latest reply, which is valid until release unless reply keeps it.
func (c *clientCall) decodeReply(reply any, release func()) (err error) {
	body := c.Reply
	c.Reply = nil
	switch {
	case len(body) > c.maxRecv:
		release()
		return status.Errorf(codes.ResourceExhausted, "a reply of %d bytes exceeds grpc.MaxCallRecvMsgSize, which is %d", len(body), c.maxRecv)
	case keepsBody(c.codec, reply):
		err = decodeInPlace(body, reply)
	default:
		err = decodeBorrowed(c.codec, body, reply, release)
	}
	if err != nil {
		return status.Errorf(codes.Internal, "the reply of %s is malformed: %v", c.method.Name, err)
	}
	c.events.received(reply, len(body))
	return nil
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
