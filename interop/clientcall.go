package interop

import (
	"context"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports"
)

// A clientCall is one call by one of gRPC's stubs, with its call options.
type clientCall struct {
	bridge.Call
	method  rpc.Method
	options bridge.CallOptions

	// A stub and its interceptors may each ask for the same thing.
	headers, trailers []*metadata.MD
	header, trailer   metadata.MD
	peers             []*peer.Peer
	credentials       []credentials.PerRPCCredentials
	onFinish          []func(error)
	maxSend, maxRecv  int
}

func newClientCall(m rpc.Method, opts []grpc.CallOption) *clientCall {
	c := &clientCall{method: m, maxSend: serde.MaxSize, maxRecv: serde.MaxSize}
	c.Prepare, c.options.Header, c.options.Trailer = c.prepare, &c.header, &c.trailer
	for _, opt := range opts {
		switch o := opt.(type) {
		case grpc.HeaderCallOption:
			c.headers = append(c.headers, o.HeaderAddr)
		case grpc.TrailerCallOption:
			c.trailers = append(c.trailers, o.TrailerAddr)
		case grpc.PeerCallOption:
			c.peers = append(c.peers, o.PeerAddr)
		case grpc.PerRPCCredsCallOption:
			if o.Creds != nil {
				c.credentials = append(c.credentials, o.Creds)
			}
		case grpc.OnFinishCallOption:
			c.onFinish = append(c.onFinish, o.OnFinish)
		case grpc.FailFastCallOption:
			c.options.WaitForReady = !o.FailFast
		case grpc.MaxSendMsgSizeCallOption:
			c.maxSend = o.MaxSendMsgSize
		case grpc.MaxRecvMsgSizeCallOption:
			c.maxRecv = o.MaxRecvMsgSize
		}
	}
	return c
}

// prepare notes the peer, and adds the credentials if the connection is fit for them.
func (c *clientCall) prepare(ctx context.Context, info transports.Info) (context.Context, error) {
	if len(c.peers)+len(c.credentials) == 0 {
		return ctx, nil
	}
	server := bridge.PeerOf(info)
	for _, p := range c.peers {
		*p = *server
	}
	request := credentials.NewContextWithRequestInfo(ctx, credentials.RequestInfo{Method: c.method.Name, AuthInfo: server.AuthInfo})
	for _, creds := range c.credentials {
		if creds.RequireTransportSecurity() && !info.Sealed {
			return nil, status.Error(codes.Unauthenticated, "the call's credentials require transport security; use rpc.TLS at both ends, without rpc.ClearData")
		}
		pairs, err := creds.GetRequestMetadata(request, audience(info, c.method.Name))
		if _, isStatus := status.FromError(err); !isStatus {
			return nil, status.Errorf(codes.Unauthenticated, "get the call's credentials: %v", err)
		} else if err != nil {
			return nil, err
		}
		for key, value := range pairs {
			ctx = metadata.AppendToOutgoingContext(ctx, key, value)
		}
	}
	return ctx, nil
}

// audience names the service as gRPC does, for credentials that sign it.
func audience(info transports.Info, method string) string {
	authority := info.Peer.String()
	if _, port, err := net.SplitHostPort(authority); err == nil && info.TLS != nil && info.TLS.ServerName != "" {
		authority = net.JoinHostPort(info.TLS.ServerName, port)
	}
	service, _ := splitMethod(method)
	return "https://" + strings.TrimSuffix(authority, ":443") + "/" + service
}

// splitMethod splits "/service/method".
func splitMethod(name string) (service, method string) {
	service, method, _ = strings.Cut(strings.TrimPrefix(name, "/"), "/")
	return service, method
}

func (c *clientCall) decodeReply(reply any) error {
	body := c.Reply
	if c.Reply = nil; len(body) > c.maxRecv {
		return status.Errorf(codes.ResourceExhausted, "a reply of %d bytes exceeds grpc.MaxCallRecvMsgSize, which is %d", len(body), c.maxRecv)
	}
	if err := decode(body, reply); err != nil {
		return status.Errorf(codes.Internal, "the reply of %s is malformed: %v", c.method.Name, err)
	}
	return nil
}

// finish answers the options of a call that has ended.
func (c *clientCall) finish(err error) {
	c.reportMetadata()
	c.notify(err)
}

func (c *clientCall) reportMetadata() {
	for _, md := range c.headers {
		*md = c.header
	}
	for _, md := range c.trailers {
		*md = c.trailer
	}
}

func (c *clientCall) notify(err error) {
	for _, f := range c.onFinish {
		f(err)
	}
}
