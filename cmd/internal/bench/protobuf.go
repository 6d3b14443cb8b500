package bench

import (
	"context"

	"google.golang.org/grpc"

	"github.com/verbatim-rpc/verbatim/cmd/internal/bench/echopb"
)

// The protobuf service and its client use gRPC's interfaces as protoc's stubs do. The
// same code runs over grpc-go and, through package interop, over Verbatim.
const protobufService = "verbatim.bench.Bench"

var protobufStream = grpc.StreamDesc{StreamName: "Stream", ServerStreams: true}

func registerProtobuf(registrar grpc.ServiceRegistrar, replies *replies) {
	answer := func(decode func(any) error) (*echopb.Payload, error) {
		req := new(echopb.Payload)
		if err := decode(req); err != nil {
			return nil, err
		}
		reply, err := replies.ofSize(req.GetReplySize())
		if err != nil {
			return nil, err
		}
		return &reply.proto, nil
	}
	call := grpc.MethodDesc{MethodName: "Call"}
	call.Handler = func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		return answer(decode)
	}
	stream := protobufStream
	stream.Handler = func(_ any, out grpc.ServerStream) error {
		message, err := answer(out.RecvMsg)
		for err == nil {
			err = out.SendMsg(message)
		}
		return err
	}
	registrar.RegisterService(&grpc.ServiceDesc{
		ServiceName: protobufService, Methods: []grpc.MethodDesc{call}, Streams: []grpc.StreamDesc{stream},
	}, nil)
}

type protobufClient struct {
	conn     grpc.ClientConnInterface
	workload Workload
	streams  streams
}

func (c *protobufClient) run(ctx context.Context, payload []byte, r *recorder) {
	if c.workload.Stream {
		c.streams.count(r, func() (receiver, error) { return c.openStream(ctx) })
		return
	}
	req, got := &echopb.Payload{Data: payload, ReplySize: uint32(c.workload.ReplySize)}, new(echopb.Payload)
	r.loop(func() error {
		ctx, cancel := c.workload.callContext(ctx)
		defer cancel()
		if err := c.conn.Invoke(ctx, "/"+protobufService+"/Call", req, got); err != nil {
			return err
		}
		return checkSize(got.GetData(), c.workload.ReplySize)
	})
}

func (c *protobufClient) openStream(ctx context.Context) (receiver, error) {
	stream, err := c.conn.NewStream(ctx, &protobufStream, "/"+protobufService+"/Stream")
	if err != nil {
		return nil, err
	}
	if err := stream.SendMsg(&echopb.Payload{ReplySize: uint32(c.workload.Size)}); err != nil {
		return nil, err
	}
	got := new(echopb.Payload)
	return func() error {
		if err := stream.RecvMsg(got); err != nil {
			return err
		}
		return checkSize(got.GetData(), c.workload.Size)
	}, stream.CloseSend()
}
