package otelrpc_test

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/otelrpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// careless gives every call the same reply, and ignores what becomes of it.
type careless struct{ reply *note }

func (c careless) Unary(context.Context, view) (*note, error) { return c.reply, nil }

func (c careless) Upload(_ context.Context, in *rpc.Receiver[view]) (*note, error) {
	return c.reply, drain(in.Recv)
}

func (c careless) Download(_ context.Context, _ view, out *rpc.Sender[*note]) error {
	_ = out.Send(c.reply)
	return nil
}

func (c careless) Chat(ctx context.Context, _ *rpc.Receiver[view], out *rpc.Sender[*note]) error {
	return c.Download(ctx, view{}, out)
}

func TestSpansShowAReplyThatIsTooLarge(t *testing.T) {
	r := newRig(t)
	srv := rpctest.NewServer(t, otelrpc.Server(r.options...))
	testsvc.RegisterNotesServer(srv, careless{&note{Data: make([]byte, 64<<10)}})
	client := r.dial(srv, "tcp", rpc.MaxMessageSize(32<<10))
	for method, call := range methods {
		if err := call(r.ctx, client); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("%s gave %v", method, err)
		}
		for _, span := range r.chain(2) {
			wantAttributes(t, span.Attributes, "rpc.status_code=RESOURCE_EXHAUSTED")
		}
	}
	for _, name := range []string{"rpc.client.call.duration", "rpc.server.call.duration"} {
		if n := r.metric(name, "rpc.status_code=RESOURCE_EXHAUSTED"); n != float64(len(methods)) {
			t.Errorf("%s has %v refusals", name, n)
		}
	}
}

func TestSpansShowAReplyThatIsTooLargeForHTTP2(t *testing.T) {
	r := newRig(t)
	srv := rpc.NewServer(otelrpc.Server(r.options...))
	testsvc.RegisterNotesServer(srv, careless{&note{Data: make([]byte, 64<<10)}})
	l, stock := must(net.Listen("tcp", "127.0.0.1:0")), interop.NewGRPCServer(srv, grpc.MaxSendMsgSize(32<<10))
	go stock.Serve(l) //nolint:errcheck // calls fail if it does
	defer stock.Stop()
	cc := must(grpc.NewClient("passthrough:///"+l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	defer cc.Close()
	client := testsvc.NewNotesClient(interop.Caller(cc, otelrpc.Client(r.options...)))
	for method, call := range methods {
		t.Run(method, func(t *testing.T) {
			_ = call(r.ctx, client)
			_, port, _ := net.SplitHostPort(l.Addr().String())
			for _, span := range r.chain(2) {
				wantAttributes(t, span.Attributes, "rpc.status_code=RESOURCE_EXHAUSTED", "server.address=127.0.0.1", "server.port="+port)
			}
		})
	}
}

// replyWith serves the methods of testsvc.Notes with any message for their reply.
func replyWith(srv *rpctest.Server, reply any) {
	desc := &grpc.ServiceDesc{ServiceName: "testsvc.Notes", Methods: []grpc.MethodDesc{{
		MethodName: "Unary",
		Handler: func(_ any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			return intercept(ctx, nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { return reply, nil })
		},
	}}}
	for _, name := range []string{"Download", "Upload", "Chat"} {
		desc.Streams = append(desc.Streams, grpc.StreamDesc{
			StreamName: name, ClientStreams: name != "Download", ServerStreams: name != "Upload",
			Handler: func(_ any, s grpc.ServerStream) error {
				_ = s.SendMsg(reply)
				return nil
			},
		})
	}
	interop.Registrar(srv).RegisterService(desc, nil)
}

func TestSpansShowAReplyThatCannotBeEncodedOrRead(t *testing.T) {
	for text, serversCode := range map[string]string{"\xff is not UTF-8": "INTERNAL", "this is no FlatBuffer": "OK"} {
		r := newRig(t)
		srv := rpctest.NewServer(t, otelrpc.Server(r.options...))
		replyWith(srv, wrapperspb.String(text))
		client := r.dial(srv, "tcp")
		for method, call := range methods {
			if err := call(r.ctx, client); status.Code(err) != codes.Internal {
				t.Errorf("%s gave %v", method, err)
			}
			spans := r.chain(2)
			wantAttributes(t, spans[0].Attributes, "error.type=INTERNAL")
			wantAttributes(t, spans[1].Attributes, "rpc.status_code="+serversCode)
		}
	}
}

func TestAClientsSpanShowsAReplyThatGRPCsStubCannotRead(t *testing.T) {
	r := newRig(t)
	srv := rpctest.NewServer(t, otelrpc.Server(r.options...))
	replyWith(srv, wrapperspb.Bytes([]byte{0xff}))
	cc := interop.ClientConn(srv.Dial("tcp", otelrpc.Client(r.options...)))
	err := cc.Invoke(r.ctx, "/testsvc.Notes/Unary", &healthpb.HealthCheckRequest{}, new(wrapperspb.StringValue))
	wantAttributes(t, r.chain(2)[0].Attributes, "error.type=INTERNAL")
	s := must(cc.NewStream(r.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/testsvc.Notes/Chat"))
	if streamErr := s.RecvMsg(new(wrapperspb.StringValue)); err == nil || streamErr == nil || errors.Is(streamErr, io.EOF) {
		t.Errorf("the calls gave %v and %v", err, streamErr)
	}
	wantAttributes(t, r.chain(2)[0].Attributes, "error.type=INTERNAL")
}
