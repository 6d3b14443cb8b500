package interop_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// hookedNotes runs f in each of its methods, and gives empty replies.
type hookedNotes struct{ f func(context.Context) error }

func (n hookedNotes) Unary(ctx context.Context, _ view) (*note, error) { return nil, n.f(ctx) }

func (n hookedNotes) Upload(ctx context.Context, in *rpc.Receiver[view]) (*note, error) {
	if _, err := in.Recv(); err != nil {
		return nil, err
	}
	return nil, n.f(ctx)
}

func (n hookedNotes) Download(ctx context.Context, _ view, out *rpc.Sender[*note]) error {
	if err := n.f(ctx); err != nil {
		return err
	}
	return out.Send(nil)
}

func (n hookedNotes) Chat(ctx context.Context, in *rpc.Receiver[view], out *rpc.Sender[*note]) error {
	req, err := in.Recv()
	if err != nil {
		return err
	}
	return n.Download(ctx, req, out)
}

// callNotes makes a call of one kind, and reads it to its end.
func callNotes(ctx context.Context, via rpc.Caller, k kind, opts ...rpc.CallOption) error {
	c, req, ignore := testsvc.NewNotesClient(via), &note{Text: "hello"}, func(view) error { return nil }
	switch k {
	case unary:
		_, err := c.Unary(ctx, req, opts...)
		return err
	case uploads:
		s, err := c.Upload(ctx, opts...)
		if err == nil {
			_ = s.Send(req) // CloseAndRecv says why it failed
			_, err = s.CloseAndRecv()
		}
		return err
	case download:
		s, err := c.Download(ctx, req, opts...)
		if err != nil {
			return err
		}
		return each(s.Recv, ignore)
	}
	s, err := c.Chat(ctx, opts...)
	if err != nil {
		return err
	}
	_ = s.Send(req)
	return each(s.Recv, ignore)
}

// A schema's handlers and clients see the same on Verbatim's transports as with grpc-go between them.
func TestSchemaServicesSeeTheSameOverHTTP2(t *testing.T) {
	type setter = func(context.Context, metadata.MD) error
	var j journal
	var handler func(context.Context) error
	srv := rpctest.NewServer(t)
	testsvc.RegisterNotesServer(srv, hookedNotes{func(ctx context.Context) error {
		md, ok := metadata.FromIncomingContext(ctx)
		method, _ := grpc.Method(ctx)
		j.note("handler", md, ok, method)
		return handler(ctx)
	}})
	own, http2 := srv.Dial("tcp"), interop.Caller(overHTTP2(t, interop.NewGRPCServer(srv.Server)))
	compare := func(name string, outgoing metadata.MD, want codes.Code) {
		for _, k := range allKinds {
			observe := func(via rpc.Caller) []string {
				j.mu.Lock()
				j.entries = nil
				j.mu.Unlock()
				var header, trailer metadata.MD
				err := callNotes(metadata.NewOutgoingContext(bounded(t), outgoing), via, k, rpc.Header(&header), rpc.Trailer(&trailer))
				wantCode(t, err, want, "")
				j.note("client", err, header, trailer)
				return j.take()
			}
			wantSame(t, name+", "+k.name, observe(own), observe(http2))
		}
	}
	for name, c := range map[string]struct {
		md   metadata.MD
		want codes.Code
	}{
		"none": {}, "ordinary": {md: ordinary}, "reserved": {md: reserved}, "capitals": {md: metadata.MD{"Cost": {"1"}, "Content-Type": {"forged"}}},
		"binary": {metadata.Pairs("k", "\x01\x00"), codes.Internal}, "beyond ASCII": {metadata.Pairs("k", "é"), codes.Internal},
		"space": {metadata.Pairs("a b", "1"), codes.Internal}, "empty key": {metadata.Pairs("", "1"), codes.Internal},
	} {
		handler = func(context.Context) error { return nil }
		compare(name+" from the client", c.md, c.want)
		for function, set := range map[string]setter{"SetHeader": rpc.SetHeader, "SendHeader": rpc.SendHeader, "SetTrailer": rpc.SetTrailer} {
			handler = func(ctx context.Context) error { return set(ctx, c.md) }
			compare(name+" in "+function, nil, c.want)
		}
	}
	handler = func(ctx context.Context) error {
		j.note("set", grpc.SetHeader(ctx, ordinary), rpc.SetHeader(ctx, ordinary), grpc.SendHeader(ctx, ordinary), rpc.SetHeader(ctx, ordinary), grpc.SetTrailer(ctx, ordinary))
		return refused
	}
	compare("the functions of package grpc", nil, codes.Aborted)
}

// named registers services with an implementation for gRPC's interceptors to see.
type named struct{ rpc.Registrar }

func (r named) Register(s rpc.Service) {
	s.Impl = "the service"
	r.Registrar.Register(s)
}

type userKey struct{}

type userStream struct {
	grpc.ServerStream
	ctx context.Context
	j   *journal
}

func (s userStream) Context() context.Context { return s.ctx }

func (s userStream) RecvMsg(m any) error {
	err := s.ServerStream.RecvMsg(m)
	if req, ok := m.(*view); ok && err == nil {
		s.j.add(req.Text())
	}
	return err
}

func TestARegistrarsInterceptorsGuardEveryService(t *testing.T) {
	var j, events journal
	authenticate := func(ctx context.Context, impl any) (context.Context, error) {
		user := metadata.ValueFromIncomingContext(ctx, "user")
		if len(user) == 0 {
			return nil, status.Error(codes.Unauthenticated, "who?")
		}
		j.add(fmt.Sprint(impl))
		return context.WithValue(ctx, userKey{}, user[0]), nil
	}
	served := make(chan struct{}, 100)
	opts := []interop.ServerOption{
		interop.UnaryServerInterceptors(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			ctx, err := authenticate(ctx, info.Server)
			if err != nil {
				return nil, err
			}
			j.add(req.(view).Text())
			return next(ctx, req)
		}),
		interop.StreamServerInterceptors(func(impl any, s grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			ctx, err := authenticate(s.Context(), impl)
			if err != nil {
				return err
			}
			return next(impl, userStream{s, ctx, &j})
		}),
		interop.StatsHandler(endSignal{statsJournal{&events}, served}),
	}
	notes := hookedNotes{func(ctx context.Context) error { j.add(fmt.Sprint(ctx.Value(userKey{}))); return nil }}
	for _, early := range []bool{true, false} {
		srv := rpctest.NewServer(t)
		register := func() *grpc.Server {
			testsvc.RegisterNotesServer(named{srv}, notes)
			healthpb.RegisterHealthServer(interop.Registrar(srv), health.NewServer())
			return interop.NewGRPCServer(srv.Server)
		}
		var http2 *grpc.Server
		if early {
			http2 = register()
		}
		interop.Registrar(named{srv}, opts...)
		interop.Registrar(srv, opts...) // they still run once
		if !early {
			http2 = register()
		}
		stock, own := overHTTP2(t, http2), srv.Dial("tcp")
		for _, via := range []rpc.Caller{own, interop.Caller(stock)} {
			for _, k := range allKinds {
				wantCode(t, callNotes(bounded(t), via, k), codes.Unauthenticated, "who?")
				await(t, served)
				events.entries = nil
				check(t, callNotes(metadata.AppendToOutgoingContext(bounded(t), "user", "ada"), via, k))
				await(t, served)
				j.want(t, "the service, hello, ada")
				events.want(t, fmt.Sprintf("InHeader, Begin, in %d, OutHeader, out %d, OutTrailer, end OK", encodedSize(&note{Text: "hello"}), encodedSize((*note)(nil))))
			}
		}
		for _, cc := range []grpc.ClientConnInterface{interop.ClientConn(own), stock} {
			_, err := healthpb.NewHealthClient(cc).Check(bounded(t), nil)
			wantCode(t, err, codes.Unauthenticated, "who?")
			await(t, served)
		}
	}
}

func encodedSize(m any) int {
	data := must(interop.Codec{}.Marshal(m))
	defer data.Free()
	return data.Len()
}

func TestASchemaHandlerDoesNotRunForSeveralRequests(t *testing.T) {
	srv := rpctest.NewServer(t)
	testsvc.RegisterNotesServer(srv, hookedNotes{func(context.Context) error { return errors.New("it ran") }})
	s := must(interop.ClientConn(srv.Dial("tcp")).NewStream(bounded(t), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/testsvc.Notes/Download"))
	check(t, errors.Join(s.SendMsg(&note{}), s.SendMsg(&note{}), s.CloseSend()))
	wantCode(t, s.RecvMsg(new(view)), codes.InvalidArgument, "takes one request")
}
