package interop

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/grpc"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// NewGRPCServer returns a gRPC server, for stock clients over HTTP/2, of the
// services that have been registered with srv so far. More can be registered with
// it directly. It uses [Codec], or for gRPC's stubs the codec that a call names.
//
// It has srv's [rpc.TLS], and its limits on messages, metadata, concurrent calls,
// connections and the time of a handshake, unless opts replace them. [grpc.Creds] replaces
// the limit on connections too. A call passes the interceptors
// among opts, and then srv's own. It is started and stopped on its own.
func NewGRPCServer(srv *rpc.Server, opts ...grpc.ServerOption) *grpc.Server {
	codec := &serverCodec{server: srv}
	server := grpc.NewServer(slices.Concat(inherited(core.Safeguards(srv)), []grpc.ServerOption{grpc.ForceServerCodecV2(codec)}, opts)...)
	handlers, aroundUnary, aroundStream := core.Handlers(srv)
	services, impls, stubs := map[string]*grpc.ServiceDesc{}, map[string]any{}, map[string]*grpc.ServiceDesc{}
	for _, handler := range handlers {
		m, _, _, _, foreign := core.Unpack(handler)
		h := &exposed{server: srv, method: m, aroundUnary: aroundUnary, aroundStream: aroundStream, codec: codec}
		service, name := splitMethod(m.Name)
		stub, isStub := foreign.(*stubHandler)
		desc := services[service]
		if desc == nil {
			desc = &grpc.ServiceDesc{ServiceName: service, HandlerType: (*any)(nil)}
			services[service], impls[service] = desc, core.Impl(handler)
			if isStub {
				stubs[service], impls[service], desc.Metadata = stub.service, stub.impl, stub.service.Metadata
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

// headerAllowance is for the headers that HTTP/2 counts beside a call's metadata.
const headerAllowance = 1 << 10

// inherited leaves gRPC its own default for the largest message: no budget bounds
// what its server holds, so rpc's would be unsafe there.
func inherited(s bridge.Safeguards) []grpc.ServerOption {
	opts := []grpc.ServerOption{
		grpc.MaxConcurrentStreams(uint32(min(s.MaxCalls, math.MaxInt32))),
		grpc.MaxHeaderListSize(uint32(min(s.MaxMetadata, math.MaxInt32)) + headerAllowance),
		grpc.Creds(newDoorman(s)),
		grpc.ConnectionTimeout(cmp.Or(s.HandshakeTimeout, silenceLimit)),
		grpc.StatsHandler(outcomeReporter{}),
	}
	if s.MaxMessage > 0 {
		opts = append(opts, grpc.MaxRecvMsgSize(s.MaxMessage))
	}
	return opts
}
