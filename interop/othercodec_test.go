package interop_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime/debug"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/rpc/rpctest"
	"github.com/verbatim-rpc/verbatim/test/testsvc"
)

// A rawCodec keeps what it decodes, though it says that it copies.
type rawCodec struct{}

func (rawCodec) Copies() bool { return true }

func (rawCodec) Encode(out rpc.Output, msg any) error {
	out.Refer(msg.([]byte))
	return nil
}

func (rawCodec) Decode(in *rpc.Input) (any, error) {
	if string(in.Bytes()) == "malformed" {
		return nil, errors.New("no good")
	}
	return in.Keep(), nil
}

func TestACodecOfOnesOwnWorksEverywhere(t *testing.T) {
	unary, chat := &rpc.Method{Name: "/raw.Echo/Unary"}, &rpc.Method{Name: "/raw.Echo/Chat", ClientStreams: true, ServerStreams: true}
	srv := rpctest.NewServer(t, quiet)
	srv.Register(rpc.Service{Name: "raw.Echo", Handlers: []rpc.Handler{
		rpc.NewHandler(rpc.Route{Method: unary, Codec: rawCodec{}, Unary: func(_ context.Context, req any) (any, error) {
			if len(req.([]byte)) == 0 {
				return "what the codec panics at", nil
			}
			return req, nil
		}}),
		rpc.NewHandler(rpc.Route{Method: chat, Codec: rawCodec{}, Stream: func(_ context.Context, s rpc.ServerStream) error { return each(s.Recv, s.Send) }}),
	}})
	testsvc.RegisterNotesServer(srv, ownNotes{})
	interop.Registrar(srv, interop.StreamServerInterceptors(
		func(impl any, s grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return next(impl, s)
		}))
	for name, via := range map[string]rpc.Caller{
		"tcp": srv.Dial("tcp"), "rc": srv.Dial("rc"), "http2": interop.Caller(overHTTP2(t, interop.NewGRPCServer(srv.Server))),
	} {
		t.Run(name, func(t *testing.T) {
			s := must(rpc.OpenStream(bounded(t), via, chat, rawCodec{}))
			var sent, got [][]byte
			var notes []view
			for i, size := range []int{1, 600, 600, 600, 100 << 10, 100 << 10, 100 << 10} {
				data := bytes.Repeat([]byte{byte(i)}, size)
				check(t, s.Send(data))
				sent = append(sent, data, data)
				got = append(got, must(s.Recv()).([]byte), must(rpc.Invoke(bounded(t), via, unary, rawCodec{}, data)).([]byte))
				// A FlatBuffer that follows may arrive in a pool buffer too.
				notes = append(notes, must(testsvc.NewNotesClient(via).Unary(bounded(t), &note{Id: 1, Data: data})))
			}
			for i := range sent {
				if !bytes.Equal(got[i], sent[i]) || !bytes.Equal(notes[i/2].Data(), sent[i]) {
					t.Errorf("message %d changed", i)
				}
			}
			_, err := rpc.Invoke(bounded(t), via, unary, rawCodec{}, []byte{})
			wantCode(t, err, codes.Internal, "panicked")
			_, err = rpc.Invoke(bounded(t), via, unary, rawCodec{}, []byte("malformed"))
			wantCode(t, err, map[bool]codes.Code{false: codes.InvalidArgument, true: codes.Internal}[name == "http2"], "no good")
		})
	}
}

var swapDesc = grpc.StreamDesc{StreamName: "Swap", ClientStreams: true, ServerStreams: true}

func serveBlobStream(r grpc.ServiceRegistrar, f func(grpc.ServerStream) error) {
	desc := swapDesc
	desc.Handler = func(_ any, s grpc.ServerStream) error { return f(s) }
	r.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Blobs", Streams: []grpc.StreamDesc{desc}}, nil)
}

func TestProtobufStreamsAllocateOnlyWhatIsDecoded(t *testing.T) {
	if heap.Poisons {
		t.Skip("the race detector makes pools drop their contents")
	}
	srv := rpctest.NewServer(t)
	serveBlobStream(interop.Registrar(srv), func(s grpc.ServerStream) error {
		m := new(blobValue)
		return each(func() (any, error) { return m, s.RecvMsg(m) }, s.SendMsg)
	})
	s := must(interop.ClientConn(srv.Dial("tcp")).NewStream(bounded(t), &swapDesc, blobMethod))
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // collections empty pools
	for _, size := range []int{1 << 10, 16 << 10, 1 << 20} {
		req, reply := wrapperspb.Bytes(make([]byte, size)), new(blobValue)
		const rounds, limit = 10, 2.9
		copies := testutil.Steady(limit, func() float64 {
			return testutil.AllocatedBytes(func() {
				for range rounds {
					check(t, errors.Join(s.SendMsg(req), s.RecvMsg(reply)))
				}
			}) / rounds / float64(size)
		})
		if copies > limit || len(reply.GetValue()) != size {
			t.Errorf("a round trip of %d bytes allocates %.1f times that, and decoding needs 2", size, copies)
		}
	}
}

func TestNotExecutedCountsTheAttemptsOfGRPCsInterceptors(t *testing.T) {
	srv := rpctest.NewServer(t)
	interop.Registrar(srv).RegisterService(&grpc.ServiceDesc{ServiceName: "test.Tries", Streams: []grpc.StreamDesc{{
		StreamName: "Runs", Handler: func(any, grpc.ServerStream) error { return io.ErrShortWrite }, ServerStreams: true,
	}}}, nil)
	conn := srv.Dial("tcp")
	for first, want := range map[string]bool{"/test.Tries/Runs": false, "/test.Tries/Unknown": true} {
		cc := interop.ClientConn(conn, interop.UnaryClientInterceptors(
			func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, _ ...grpc.CallOption) error {
				_ = next(ctx, first, req, reply, cc)
				return next(ctx, method, req, reply, cc)
			}), interop.StreamClientInterceptors(
			func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, _ ...grpc.CallOption) (grpc.ClientStream, error) {
				_ = must(next(ctx, desc, cc, first)).RecvMsg(new(blobValue))
				return next(ctx, desc, cc, method)
			}))
		for kind, err := range map[string]error{
			"unary":  cc.Invoke(bounded(t), blobMethod, new(blobValue), new(blobValue)),
			"stream": must(cc.NewStream(bounded(t), &swapDesc, blobMethod)).RecvMsg(new(blobValue)),
		} {
			wantCode(t, err, codes.Unimplemented, "")
			if rpc.NotExecuted(err) != want {
				t.Errorf("%s, after an attempt at %s: NotExecuted is %t", kind, first, !want)
			}
		}
	}
}

func TestAnInterceptorsAfterReplyLendsNothing(t *testing.T) {
	const blobs = 80
	for _, way := range []string{"tcp", "rc", "http2"} {
		t.Run(way, func(t *testing.T) {
			data, timed := bytes.Repeat(blob, blobs), make(chan struct{})
			srv := rpctest.NewServer(t)
			testsvc.RegisterNotesServer(srv, unaryNotes{f: func(context.Context, view) (*note, error) { return &note{Data: data}, nil }})
			interop.Registrar(srv, interop.UnaryServerInterceptors(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				rpc.AfterReply(ctx, func() { close(timed) })
				// The reply has been encoded by then, and little of it can have left.
				rpc.AtEnd(ctx, func(error) { clear(data) })
				return next(ctx, req)
			}))
			var via rpc.Caller
			if way == "http2" {
				via = interop.Caller(overHTTP2(t, interop.NewGRPCServer(srv.Server), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30))))
			} else {
				via = srv.Dial(way)
			}
			wantBlobs(t, way, must(testsvc.NewNotesClient(via).Unary(bounded(t), nil)).Data(), blobs)
			await(t, timed)
		})
	}
}
