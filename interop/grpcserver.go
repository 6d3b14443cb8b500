package interop

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// NewGRPCServer returns a gRPC server that offers srv's services to stock clients over HTTP/2,
// whichever generator made their stubs. It has those that are registered so far. Start and
// stop it on its own; [Split] lets it share srv's port.
//
// Every call passes the interceptors among opts, and then those of srv and of its registrars.
// That includes calls to a service that is registered with the result directly.
//
// Messages go through [Codec], or for gRPC's stubs through the codec that a call names.
// [rpc.SetHeader], [rpc.SetTrailer], [rpc.AfterReply] and [rpc.InfoOf] work in handlers, and the
// last gives the transport "grpc".
//
// Calls to srv's services count against its [rpc.MaxMemory]. The server also takes srv's
// [rpc.TLS], its timeouts, and its limits on messages, metadata, concurrent calls and
// connections, unless opts replace them. Prefer [rpc.TLS] to [grpc.Creds], which hides the
// sockets: connections are then neither counted nor closed when they stall.
//
// gRPC tells a request's size only when it has arrived. Until then a method's only request
// counts as the largest that is allowed, and one of a stream as the size of the last, for up
// to a second. A reply of more than 1 KiB counts until gRPC has sent it. Each call has a window
// of 64 KiB, which [grpc.StaticStreamWindowSize] widens.
func NewGRPCServer(srv *rpc.Server, opts ...grpc.ServerOption) *grpc.Server {
	settings := srv.Settings()
	codec, sockets := &serverCodec{logger: settings.Logger, senders: make(map[any][]*hostedCall)}, &sockets{settings: settings}
	maxRequest := cmp.Or(settings.MaxMessageSize, defaultMaxRequest)
	hosted := map[string]bool{}
	server := grpc.NewServer(slices.Concat([]grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.MaxConcurrentStreams(uint32(min(settings.MaxConcurrentCalls, math.MaxInt32))),
		grpc.MaxHeaderListSize(uint32(min(settings.MaxMetadataSize, math.MaxInt32)) + headerAllowance),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
		grpc.Creds(sockets.credentials()),
		grpc.ConnectionTimeout(settings.HandshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Timeout: settings.PeerTimeout}), // with grpc.Creds, nothing else bounds unacknowledged data
		grpc.StatsHandler(hosting{srv, sockets}),
		grpc.ForceServerCodecV2(codec),
	}, opts, directServices{srv, &sockets.settings}.options(hosted))...)
	services, impls, stubs := map[string]*grpc.ServiceDesc{}, map[string]any{}, map[string]*grpc.ServiceDesc{}
	for _, m := range srv.Methods() {
		hosted[m.Name] = true
		route, _ := srv.Route(m.Name)
		h := &hostedMethod{server: srv, settings: &sockets.settings, method: m, codec: codec, maxRequest: maxRequest}
		h.lastReply.Store(firstReply)
		service, name := splitMethod(m.Name)
		stub, isStub := route.Dispatcher.(*stubHandler)
		desc := services[service]
		if desc == nil {
			desc = &grpc.ServiceDesc{ServiceName: service, HandlerType: (*any)(nil)}
			services[service], impls[service] = desc, route.Impl
			if isStub {
				stubs[service], desc.Metadata = stub.service, stub.service.Metadata
			}
		}
		h.givenImpl = isStub && stubs[service] == stub.service
		if m.ClientStreams || m.ServerStreams {
			desc.Streams = append(desc.Streams,
				grpc.StreamDesc{StreamName: name, ClientStreams: m.ClientStreams, ServerStreams: m.ServerStreams, Handler: h.serveStream})
		} else {
			desc.Methods = append(desc.Methods, grpc.MethodDesc{MethodName: name, Handler: h.serveUnary})
		}
	}
	for name, desc := range services {
		server.RegisterService(desc, impls[name])
	}
	return server
}

const (
	// headerAllowance is for the headers that HTTP/2 counts beside a call's metadata.
	headerAllowance = 1 << 10
	// defaultMaxRequest is gRPC's own. A request is given that much room while it arrives, so
	// package rpc's default would let few arrive at once.
	defaultMaxRequest = 4 << 20
	// firstReply is the size that is expected of a method's first reply.
	firstReply = 1 << 20
	// streamWindow bounds what gRPC holds for a call that waits for memory. Left to itself, it
	// would let that grow to 16 MiB. It widens the window for a message that is being read.
	streamWindow = 64 << 10
	// connWindow bounds only what is in flight.
	connWindow = 16 << 20
)
