package interop_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	cases "google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
)

// A probe is a service whose EmptyCall runs a function.
type probe struct {
	testpb.UnimplementedTestServiceServer
	f func(context.Context) error
}

func (p probe) EmptyCall(ctx context.Context, _ *testpb.Empty) (*testpb.Empty, error) {
	return &testpb.Empty{}, p.f(ctx)
}

func serveProbe(t *testing.T, f func(context.Context) error, opts ...rpc.ServerOption) *rpctest.Server {
	srv := rpctest.NewServer(t, opts...)
	testpb.RegisterTestServiceServer(interop.Registrar(srv), probe{f: f})
	return srv
}

func callProbe(t *testing.T, cc grpc.ClientConnInterface, opts ...grpc.CallOption) error {
	_, err := testpb.NewTestServiceClient(cc).EmptyCall(bounded(t), &testpb.Empty{}, opts...)
	return err
}

func TestFailureCarriesDetailsMetadataAndPeer(t *testing.T) {
	overTransports(t, func(t *testing.T, transport string) {
		srv := serveProbe(t, func(ctx context.Context) error {
			method, _ := grpc.Method(ctx)
			client, _ := peer.FromContext(ctx)
			if _, ok := metadata.FromIncomingContext(ctx); !ok || client.AuthInfo != nil {
				return errors.New("the context is not as gRPC's")
			}
			return errors.Join(grpc.SetHeader(ctx, metadata.Pairs("method", method)), grpc.SetTrailer(ctx, metadata.Pairs("client", client.Addr.String())),
				must(status.New(codes.Aborted, "no").WithDetails(&errdetails.ErrorInfo{Reason: "why"})).Err())
		})
		var header, again, trailer metadata.MD
		var server peer.Peer
		var finished error
		err := callProbe(t, interop.ClientConn(srv.Dial(transport)),
			grpc.Header(&header), grpc.Header(&again), grpc.Trailer(&trailer), grpc.Peer(&server), grpc.OnFinish(func(err error) { finished = err }))
		wantCode(t, finished, codes.Aborted, "no")
		got := fmt.Sprint(status.Convert(err).Details()[0].(*errdetails.ErrorInfo).GetReason(), header["method"], again["method"], trailer["client"], server.Addr)
		const method = "[/grpc.testing.TestService/EmptyCall] "
		if want := fmt.Sprintf("why%s%s[%v] %s", method, method, server.LocalAddr, srv.Addr()); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}

type token struct {
	secure bool
	err    error
}

func (c token) RequireTransportSecurity() bool { return c.secure }

func (c token) GetRequestMetadata(ctx context.Context, uri ...string) (map[string]string, error) {
	if request, _ := credentials.RequestInfoFromContext(ctx); c.secure {
		if err := credentials.CheckSecurityLevel(request.AuthInfo, credentials.PrivacyAndIntegrity); err != nil {
			return nil, err
		}
	}
	return map[string]string{"Authorization": uri[0]}, c.err
}

func TestCredentials(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	var j journal
	record := func(ctx context.Context) error {
		client, ok := peer.FromContext(ctx)
		if !ok {
			return errors.New("the context has no peer")
		}
		auth, _ := client.AuthInfo.(credentials.TLSInfo)
		j.add(fmt.Sprint(len(metadata.ValueFromIncomingContext(ctx, "authorization")), " ", len(auth.State.PeerCertificates), " ", auth.SecurityLevel))
		return nil
	}
	secure := grpc.PerRPCCredentials(token{secure: true})
	overTransports(t, func(t *testing.T, transport string) {
		conn := serveProbe(t, record, rpc.TLS(serverTLS)).Dial(transport, rpc.TLS(clientTLS))
		check(t, callProbe(t, interop.ClientConn(conn, interop.DefaultCallOptions(secure))))
		j.want(t, "1 1 PrivacyAndIntegrity")
	})

	clearData := interop.ClientConn(serveProbe(t, record, rpc.TLS(serverTLS), rpc.ClearData()).Dial("tcp", rpc.TLS(clientTLS), rpc.ClearData()))
	plain := interop.ClientConn(serveProbe(t, record).Dial("tcp"))
	for _, cc := range []grpc.ClientConnInterface{clearData, plain} {
		wantCode(t, callProbe(t, cc, secure), codes.Unauthenticated, "rpc.TLS")
		_, err := testpb.NewTestServiceClient(cc).FullDuplexCall(bounded(t), secure)
		wantCode(t, err, codes.Unauthenticated, "rpc.TLS")
		wantCode(t, callProbe(t, cc, grpc.PerRPCCredentials(token{err: io.ErrNoProgress})), codes.Internal, "multiple Read")
	}
	j.want(t, "")
	check(t, callProbe(t, clearData, grpc.PerRPCCredentials(token{})))
	j.want(t, "1 1 NoSecurity")

	srv := serveProbe(t, func(ctx context.Context) error {
		j.add(metadata.ValueFromIncomingContext(ctx, "authorization")[0])
		return nil
	})
	check(t, callProbe(t, interop.ClientConn(srv.Dial("tcp")), grpc.PerRPCCredentials(token{})))
	j.want(t, "https://"+srv.Addr()+"/grpc.testing.TestService")
}

func TestInterceptorsOfBothKinds(t *testing.T) {
	var j journal
	own := func(side string) rpc.Option {
		return rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
			j.add(fmt.Sprintf("%s %T", side, req))
			return next(ctx, req)
		})
	}
	server := func(name string) []interop.ServerOption {
		return []interop.ServerOption{
			interop.UnaryServerInterceptors(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				j.add(name)
				return next(ctx, req)
			}),
			interop.StreamServerInterceptors(func(impl any, s grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				j.add(name)
				return next(impl, s)
			}),
		}
	}
	srv := rpctest.NewServer(t, own("server"), rpc.InterceptServerStreams(
		func(ctx context.Context, _ *rpc.Method, s rpc.ServerStream, next rpc.StreamServerNext) error {
			return next(ctx, watchedStream{s, &j})
		}))
	testpb.RegisterTestServiceServer(interop.Registrar(srv, append(server("s1"), server("s2")...)...), cases.NewTestServer())
	client := func(name string) []interop.ClientOption {
		return []interop.ClientOption{
			interop.UnaryClientInterceptors(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				j.add(name)
				if cc.Target() != srv.Target("rc") {
					t.Errorf("the target is %q", cc.Target())
				}
				return next(ctx, method, req, reply, cc, opts...)
			}),
			interop.StreamClientInterceptors(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				j.add(name)
				return next(ctx, desc, cc, method, opts...)
			}),
		}
	}
	cc := interop.ClientConn(srv.Dial("rc", own("client")), append(client("c1"), client("c2")...)...)
	check(t, callProbe(t, cc))
	j.want(t, "c1, c2, client *grpc_testing.Empty, server *grpc_testing.Empty, s1, s2")
	upload(t, cc)
	j.want(t, "c1, c2, s1, s2, received *grpc_testing.StreamingInputCallRequest")

	// HTTP/2 is no way around them.
	stock := overHTTP2(t, interop.NewGRPCServer(srv.Server))
	check(t, callProbe(t, stock))
	upload(t, stock)
	j.want(t, "server *grpc_testing.Empty, s1, s2, s1, s2, received *grpc_testing.StreamingInputCallRequest")
}

type watchedStream struct {
	rpc.ServerStream
	j *journal
}

func (s watchedStream) Recv() (any, error) {
	req, err := s.ServerStream.Recv()
	if err == nil {
		s.j.add(fmt.Sprintf("received %T", req))
	}
	return req, err
}

func upload(t *testing.T, cc grpc.ClientConnInterface) {
	t.Helper()
	s := must(testpb.NewTestServiceClient(cc).StreamingInputCall(bounded(t)))
	check(t, s.Send(&testpb.StreamingInputCallRequest{Payload: &testpb.Payload{Body: make([]byte, 5)}}))
	if n := must(s.CloseAndRecv()).GetAggregatedPayloadSize(); n != 5 {
		t.Errorf("%d of 5 bytes arrived", n)
	}
}

type statsJournal struct{ *journal }

func (statsJournal) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (statsJournal) HandleConn(context.Context, stats.ConnStats)                       {}
func (statsJournal) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }

func (j statsJournal) HandleRPC(_ context.Context, s stats.RPCStats) {
	switch s := s.(type) {
	case *stats.InPayload:
		j.add(fmt.Sprint("in ", s.Length))
	case *stats.OutPayload:
		j.add(fmt.Sprint("out ", s.Length))
	case *stats.End:
		j.add(fmt.Sprint("end ", status.Code(s.Error)))
	default:
		j.add(fmt.Sprintf("%T", s)[len("*stats."):])
	}
}

func TestAStreamThatIsNeverReadFinishes(t *testing.T) {
	srv := rpctest.NewServer(t)
	testpb.RegisterTestServiceServer(interop.Registrar(srv), cases.NewTestServer())
	cc := interop.ClientConn(srv.Dial("tcp"))
	ctx, cancel := context.WithCancel(bounded(t))
	finished := make(chan error)
	must(testpb.NewTestServiceClient(cc).FullDuplexCall(ctx, grpc.OnFinish(func(err error) { finished <- err })))
	cancel()
	wantCode(t, await(t, finished), codes.Canceled, "")
}

type endSignal struct {
	statsJournal
	ended chan<- struct{}
}

func (h endSignal) HandleRPC(ctx context.Context, s stats.RPCStats) {
	h.statsJournal.HandleRPC(ctx, s)
	if _, ok := s.(*stats.End); ok {
		h.ended <- struct{}{}
	}
}

func TestAStatsHandlerHearsOfARefusedReply(t *testing.T) {
	var j journal
	srv, ended := rpctest.NewServer(t), make(chan struct{}, 1)
	testpb.RegisterTestServiceServer(interop.Registrar(srv, interop.StatsHandler(endSignal{statsJournal{&j}, ended})), cases.NewTestServer())
	client := testpb.NewTestServiceClient(interop.ClientConn(srv.Dial("tcp", rpc.MaxMessageSize(1000))))
	_, err := client.UnaryCall(bounded(t), &testpb.SimpleRequest{ResponseSize: 2000})
	wantCode(t, err, codes.ResourceExhausted, "MaxMessageSize")
	await(t, ended)
	j.want(t, "InHeader, Begin, in 3, OutTrailer, end ResourceExhausted")
}

// The reply of a cancelled stream can still be read if it had arrived.
func TestAStatsHandlerHearsOfOneEnd(t *testing.T) {
	var j journal
	srv := rpctest.NewServer(t)
	testpb.RegisterTestServiceServer(interop.Registrar(srv, interop.StreamServerInterceptors(
		func(impl any, s grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			s.SetTrailer(metadata.Pairs("t", "1"))
			return next(impl, s)
		})), cases.NewTestServer())
	ctx, cancel := context.WithCancel(bounded(t))
	ended := make(chan struct{}, 2)
	cc := interop.ClientConn(srv.Dial("tcp"), interop.StatsHandler(endSignal{statsJournal{&j}, ended}))
	s := must(testpb.NewTestServiceClient(cc).StreamingInputCall(ctx))
	check(t, s.CloseSend())
	must(s.Header())
	cancel()
	await(t, ended)
	if _, err := s.CloseAndRecv(); err != nil { // the reply may have come first
		wantCode(t, err, codes.Canceled, "")
	}
	j.want(t, "Begin, OutHeader, InHeader, end Canceled")
}

// A proxy knows no schema. It opens a stream for every method, and passes messages
// on as the unknown fields of an empty one.
func TestBehindAGenericProxy(t *testing.T) {
	srv := rpctest.NewServer(t)
	testpb.RegisterTestServiceServer(interop.Registrar(srv), cases.NewTestServer())
	backend := interop.ClientConn(srv.Dial("rc"))
	forward := func(from, to interface {
		SendMsg(any) error
		RecvMsg(any) error
	}) error {
		return each(func() (*testpb.Empty, error) { m := new(testpb.Empty); return m, from.RecvMsg(m) }, func(m *testpb.Empty) error { return to.SendMsg(m) })
	}
	proxy := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, in grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(in)
		out := must(backend.NewStream(in.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method))
		if err := errors.Join(forward(in, out), out.CloseSend()); err != nil {
			return err
		}
		return forward(out, in)
	}))
	cc := overHTTP2(t, proxy)
	cases.DoLargeUnaryCall(bounded(t), testpb.NewTestServiceClient(cc))
	upload(t, cc)
}

func TestHealthService(t *testing.T) {
	overTransports(t, func(t *testing.T, transport string) {
		srv, service := rpctest.NewServer(t), health.NewServer()
		healthpb.RegisterHealthServer(interop.Registrar(srv), service)
		client := healthpb.NewHealthClient(interop.ClientConn(srv.Dial(transport)))
		watch := must(client.Watch(bounded(t), &healthpb.HealthCheckRequest{}))
		first := must(watch.Recv())
		service.Shutdown()
		if got := fmt.Sprint(first.GetStatus(), must(watch.Recv()).GetStatus(), must(client.Check(bounded(t), nil)).GetStatus()); got != "SERVING NOT_SERVING NOT_SERVING" {
			t.Errorf("got %s", got)
		}
	})
}

func TestMessageLimitsAndBadMessages(t *testing.T) {
	srv := rpctest.NewServer(t)
	testpb.RegisterTestServiceServer(interop.Registrar(srv), cases.NewTestServer())
	cc := interop.ClientConn(srv.Dial("tcp"))
	client, req := testpb.NewTestServiceClient(cc), &testpb.SimpleRequest{ResponseSize: 100}
	_, err := client.UnaryCall(bounded(t), req, grpc.MaxCallSendMsgSize(1))
	wantCode(t, err, codes.ResourceExhausted, "MaxCallSendMsgSize")
	_, err = client.UnaryCall(bounded(t), req, grpc.MaxCallRecvMsgSize(99))
	wantCode(t, err, codes.ResourceExhausted, "MaxCallRecvMsgSize")

	const unary = testpb.TestService_UnaryCall_FullMethodName
	wantCode(t, cc.Invoke(bounded(t), unary, 7, new(testpb.Empty)), codes.Internal, "int")
	wantCode(t, cc.Invoke(bounded(t), unary, stockNote(1, nil), new(testpb.Empty)), codes.Internal, "malformed")
	s := must(client.StreamingInputCall(bounded(t)))
	check(t, s.SendMsg(stockNote(1, nil)))
	_, err = s.CloseAndRecv()
	wantCode(t, err, codes.Internal, "malformed")
}
