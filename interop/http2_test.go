package interop_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/certs"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

func TestOnePortServesBoth(t *testing.T) {
	t.Run("clear", func(t *testing.T) { sharePort(t, nil, nil) })
	t.Run("tls", func(t *testing.T) {
		client, server := certs.New().Mutual()
		sharePort(t, client, server)
	})
}

func sharePort(t *testing.T, clientTLS, serverTLS *tls.Config) {
	var (
		dial     []rpc.DialOption
		serve    []rpc.ServerOption
		grpcDial []grpc.DialOption
	)
	if serverTLS != nil {
		dial, serve = append(dial, rpc.TLS(clientTLS)), append(serve, rpc.TLS(serverTLS))
		grpcDial = append(grpcDial, grpc.WithTransportCredentials(credentials.NewTLS(clientTLS)))
	}
	l, srv := listen(), rpc.NewServer(serve...)
	testsvc.RegisterNotesServer(srv, ownNotes{})
	healthpb.RegisterHealthServer(interop.Registrar(srv), health.NewServer())
	http2 := interop.NewGRPCServer(srv)
	verbatim, other := interop.Split(l)
	served := make(chan error, 2)
	go func() { served <- srv.Serve(verbatim) }()
	go func() { served <- http2.Serve(other) }()

	silent := must(net.Dial("tcp", l.Addr().String())) // it holds up nobody
	defer silent.Close()
	overTransports(t, func(t *testing.T, transport string) {
		conn := must(rpc.Dial(bounded(t), target(transport, l.Addr()), dial...))
		defer conn.Close()
		callAsOwn(t, conn)
	})
	callAsStock(t, dialHTTP2(t, l.Addr(), append(grpcDial, stockCodec)...))

	// A probe makes a new connection, and gets through while Verbatim's side is down.
	check(t, errors.Join(srv.Shutdown(bounded(t)), await(t, served)))
	must(healthpb.NewHealthClient(dialHTTP2(t, l.Addr(), grpcDial...)).Check(bounded(t), &healthpb.HealthCheckRequest{}))
	http2.Stop()
	check(t, await(t, served))
	if err := l.Close(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the port was still open: %v", err)
	}
}

func TestGRPCsReflectionPassesTheInterceptors(t *testing.T) {
	srv := rpc.NewServer()
	defer srv.Close()
	registrar := interop.Registrar(srv, interop.StreamServerInterceptors(
		func(impl any, s grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			if metadata.ValueFromIncomingContext(s.Context(), "token") == nil {
				return status.Error(codes.Unauthenticated, "no token")
			}
			return next(impl, s)
		}))
	reflection.Register(registrar)
	healthpb.RegisterHealthServer(registrar, health.NewServer())
	client := reflectionpb.NewServerReflectionClient(overHTTP2(t, interop.NewGRPCServer(srv)))

	_, err := must(client.ServerReflectionInfo(bounded(t))).Recv()
	wantCode(t, err, codes.Unauthenticated, "no token")

	stream := must(client.ServerReflectionInfo(metadata.AppendToOutgoingContext(bounded(t), "token", "a")))
	check(t, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	if got := must(stream.Recv()).GetListServicesResponse().String(); !strings.Contains(got, "grpc.health.v1.Health") {
		t.Errorf("the services are %s", got)
	}
}

func TestHTTP2KeepsTheServersTLS(t *testing.T) {
	clientTLS, serverTLS := certs.New().Mutual()
	srv := serveProbe(t, func(context.Context) error { return nil }, rpc.TLS(serverTLS), rpc.ClearData()).Server
	with := func(c *tls.Config) grpc.DialOption { return grpc.WithTransportCredentials(credentials.NewTLS(c)) }
	wantCode(t, callProbe(t, overHTTP2(t, interop.NewGRPCServer(srv))), codes.Unavailable, "")
	wantCode(t, callProbe(t, overHTTP2(t, interop.NewGRPCServer(srv), with(&tls.Config{RootCAs: clientTLS.RootCAs}))), codes.Unavailable, "")
	wantCode(t, callProbe(t, overHTTP2(t, interop.NewGRPCServer(srv), with(clientTLS))), codes.OK, "")
	wantCode(t, callProbe(t, overHTTP2(t, interop.NewGRPCServer(srv, grpc.Creds(insecure.NewCredentials())))), codes.OK, "")
}

func TestHTTP2KeepsTheServersLimits(t *testing.T) {
	clientOf := func(opts ...rpc.ServerOption) *testsvc.NotesClient {
		srv := rpc.NewServer(opts...)
		testsvc.RegisterNotesServer(srv, unaryNotes{f: func(context.Context, view) (*note, error) { return nil, nil }})
		return testsvc.NewNotesClient(interop.Caller(overHTTP2(t, interop.NewGRPCServer(srv))))
	}
	large := &note{Data: make([]byte, 4<<20)}
	_, err := clientOf().Unary(bounded(t), large)
	wantCode(t, err, codes.ResourceExhausted, "4194304")
	must(clientOf(rpc.MaxMessageSize(5<<20)).Unary(bounded(t), large))

	strict := clientOf(rpc.MaxMessageSize(1000), rpc.MaxMetadataSize(100), rpc.MaxConcurrentCalls(1))
	must(strict.Unary(metadata.AppendToOutgoingContext(bounded(t), "k", strings.Repeat("v", 67)), nil))
	_, err = strict.Unary(bounded(t), &note{Data: blob})
	wantCode(t, err, codes.ResourceExhausted, "1000")
	_, err = strict.Unary(metadata.AppendToOutgoingContext(bounded(t), "k", strings.Repeat("v", 2000)), nil)
	wantCode(t, err, codes.Internal, "header list size")
	must(strict.Chat(bounded(t)))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = strict.Unary(ctx, nil) // gRPC's clients wait for a place
	wantCode(t, err, codes.DeadlineExceeded, "")
}

type blocks struct{}

func (blocks) Swap(_ context.Context, req testsvc.BlockView) (*testsvc.Block, error) {
	return req.Forward(), nil
}

func (blocks) Trade(_ context.Context, in *rpc.Receiver[testsvc.BlockView], out *rpc.Sender[*testsvc.Block]) error {
	return each(in.Recv, func(req testsvc.BlockView) error { return out.Send(req.Forward()) })
}

func TestPayloadsLandInTheCallersBufferOverHTTP2(t *testing.T) {
	srv := rpc.NewServer()
	testsvc.RegisterBlocksServer(srv, blocks{})
	client, req := testsvc.NewBlocksClient(interop.Caller(overHTTP2(t, interop.NewGRPCServer(srv)))), &testsvc.Block{Data: blob}
	for kind, call := range map[string]func(rpc.CallOption) (testsvc.BlockView, error){
		"unary": func(into rpc.CallOption) (testsvc.BlockView, error) { return client.Swap(bounded(t), req, into) },
		"stream": func(into rpc.CallOption) (testsvc.BlockView, error) {
			s := must(client.Trade(bounded(t), into))
			check(t, s.Send(req))
			return s.Recv()
		},
	} {
		p := make([]byte, len(blob))
		wantBlobs(t, kind, must(call(rpc.Into(p))).Data(), 1)
		if !bytes.Equal(p, blob) {
			t.Errorf("%s: the payload is not in the caller's buffer", kind)
		}
		_, err := call(rpc.Into(p[1:]))
		wantCode(t, err, codes.ResourceExhausted, "rpc.Into")
	}
}

// A wrapping is a listener whose connections hide their sockets.
type wrapping struct{ net.Listener }

func (l wrapping) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return struct{ net.Conn }{conn}, err
}

func TestSplitLosesNoByte(t *testing.T) {
	for _, l := range []net.Listener{listen(), wrapping{listen()}} {
		verbatim, other := interop.Split(l)
		for text, side := range map[string]net.Listener{"VERBATIM": verbatim, "GET /": other} {
			client := must(net.Dial("tcp", l.Addr().String()))
			must(io.WriteString(client, text))
			check(t, client.Close())
			conn := must(side.Accept())
			_, isTCP := conn.(*net.TCPConn)
			if _, wrapped := l.(wrapping); string(must(io.ReadAll(conn))) != text || isTCP == wrapped {
				t.Errorf("%q changed, or came on a %T", text, conn)
			}
			check(t, conn.Close())
		}
		check(t, l.Close())
		if _, err := other.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("after the listener's end, Accept gave %v", err)
		}
	}
}

type unaryNotes struct {
	ownNotes
	f func(context.Context, view) (*note, error)
}

func (n unaryNotes) Unary(ctx context.Context, req view) (*note, error) { return n.f(ctx, req) }

func TestHandlersKeepTheirPromisesOverHTTP2(t *testing.T) {
	var j journal
	replied := make(chan struct{}, 1)
	srv := rpc.NewServer(quiet, rpc.InterceptUnary(func(ctx context.Context, _ *rpc.Method, req any, next rpc.UnaryNext) (any, error) {
		info, _ := rpc.InfoOf(ctx)
		j.add(info.Conn.Transport + " " + info.Method.Name)
		return next(ctx, req)
	}))
	testsvc.RegisterNotesServer(srv, unaryNotes{f: func(ctx context.Context, req view) (*note, error) {
		data := bytes.Repeat(blob, int(req.Id()))
		rpc.AfterReply(ctx, func() { clear(data); replied <- struct{}{} })
		switch req.Text() {
		case "panic":
			panic("secret")
		case "fail":
			return nil, status.Error(codes.Aborted, "no")
		}
		return &note{Data: data}, nil
	}})
	cc := overHTTP2(t, interop.NewGRPCServer(srv, grpc.UnaryInterceptor(
		func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			j.add(req.(view).Text())
			return next(ctx, req)
		})))
	client := testsvc.NewNotesClient(interop.Caller(cc))
	for _, n := range []int{0, 30} {
		wantBlobs(t, "reply", must(client.Unary(bounded(t), &note{Id: uint64(n), Text: "first"})).Data(), n)
		await(t, replied)
		j.want(t, "first, grpc /testsvc.Notes/Unary")
	}
	for text, code := range map[string]codes.Code{"panic": codes.Internal, "fail": codes.Aborted} {
		_, err := client.Unary(bounded(t), &note{Text: text})
		wantCode(t, err, code, "")
		await(t, replied)
		j.want(t, text+", grpc /testsvc.Notes/Unary")
	}
	err := cc.Invoke(bounded(t), "/testsvc.Notes/Unary", &healthpb.HealthCheckRequest{Service: "not a FlatBuffer"}, nil)
	wantCode(t, err, codes.Internal, "invalid testsvc.Note")
	j.want(t, "")
}
