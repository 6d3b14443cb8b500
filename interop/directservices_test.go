package interop_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	cases "google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// A guard is interceptors of every kind. They note their name, and refuse a call that names them.
type guard struct {
	name string
	j    *journal
}

func (g guard) admit(ctx context.Context, method string) error {
	g.j.add(g.name + " " + method)
	if refuser := metadata.ValueFromIncomingContext(ctx, "refuser"); len(refuser) > 0 && refuser[0] == g.name {
		return status.Error(codes.PermissionDenied, g.name)
	}
	return nil
}

func (g guard) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if err := g.admit(ctx, info.FullMethod); err != nil {
		return nil, err
	}
	return next(ctx, req)
}

func (g guard) stream(impl any, s grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	if err := g.admit(s.Context(), info.FullMethod); err != nil {
		return err
	}
	return next(impl, s)
}

// options take the method from rpc.InfoOf, as an interceptor that authorises takes the client.
func (g guard) options() rpc.ServerOption {
	admit := func(ctx context.Context) error {
		info, _ := rpc.InfoOf(ctx)
		return g.admit(ctx, info.Method.Name)
	}
	return rpc.ServerOptions(
		rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
			if err := admit(ctx); err != nil {
				return nil, err
			}
			return next(ctx, req)
		}),
		rpc.InterceptServerStreams(func(ctx context.Context, _ *rpc.Method, s rpc.ServerStream, next rpc.StreamServerNext) error {
			if err := admit(ctx); err != nil {
				return err
			}
			return next(ctx, s)
		}))
}

func TestServicesOfTheGRPCServerItselfPassEveryInterceptor(t *testing.T) {
	var j journal
	option, server, registrar := guard{"option", &j}, guard{"server", &j}, guard{"registrar", &j}
	srv := rpc.NewServer(server.options())
	defer srv.Close()
	http2 := interop.NewGRPCServer(srv, grpc.UnaryInterceptor(option.unary), grpc.ChainStreamInterceptor(option.stream),
		grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error { return s.SendMsg(new(testpb.Empty)) }))
	testpb.RegisterTestServiceServer(http2, cases.NewTestServer())
	interop.Registrar(srv, interop.UnaryServerInterceptors(registrar.unary), interop.StreamServerInterceptors(registrar.stream))
	cc := overHTTP2(t, http2)

	for _, method := range []string{
		testpb.TestService_EmptyCall_FullMethodName, testpb.TestService_StreamingInputCall_FullMethodName, "/unknown.Service/Method",
	} {
		call := func(refuser string) error {
			return cc.Invoke(metadata.AppendToOutgoingContext(bounded(t), "refuser", refuser), method, new(testpb.Empty), new(testpb.Empty))
		}
		all := "option " + method + ", server " + method + ", registrar " + method
		check(t, call("nobody"))
		j.want(t, all)
		wantCode(t, call("registrar"), codes.PermissionDenied, "registrar")
		j.want(t, all)
		wantCode(t, call("server"), codes.PermissionDenied, "server")
		j.want(t, "option "+method+", server "+method)
	}
}

func TestHandlersOfTheGRPCServerItselfKeepTheirPromises(t *testing.T) {
	var events journal
	srv, replied, ended := rpc.NewServer(quiet), make(chan struct{}), make(chan struct{}, 1)
	defer srv.Close()
	interop.Registrar(srv, interop.StatsHandler(endSignal{statsJournal{&events}, ended}))
	http2 := interop.NewGRPCServer(srv)
	testpb.RegisterTestServiceServer(http2, probe{f: func(ctx context.Context) error {
		rpc.AfterReply(ctx, func() { close(replied) })
		panic("secret")
	}})
	wantCode(t, callProbe(t, overHTTP2(t, http2)), codes.Internal, "panicked")
	await(t, replied)
	await(t, ended)
	events.want(t, "InHeader, Begin, in 0, OutTrailer, end Internal")
}
