package interop

import (
	"errors"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	grpcmem "google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A stubCodec is a call's gRPC codec on Verbatim's transports.
type stubCodec struct {
	// general takes all messages, but for FlatBuffers if own is set.
	general encoding.CodecV2
	// own says that the call's codec is Codec, and stock that general is gRPC's for protobuf.
	own, stock bool
}

func newStubCodec(codec encoding.CodecV2) stubCodec {
	c := stubCodec{general: codec, own: isOwn(codec)}
	if c.own {
		c.general = protoCodec()
	}
	c.stock = copiesAll(c.general)
	return c
}

func (c *stubCodec) encode(out rpc.Output, v any) error {
	if m, ok := v.(proto.Message); ok && c.stock {
		return marshalProto(out, m)
	}
	if v == nil {
		return nil
	}
	if c.own {
		switch v := v.(type) {
		case *mem.Buffer:
			v.Retain()
			out.Hold(v)
			return nil
		case serde.Message:
			return out.Build(v)
		case *flatbuffers.Builder:
			data, err := finishedBytes(v)
			out.Refer(data)
			return err
		}
	}
	data, err := c.general.Marshal(v)
	if err != nil {
		return err
	}
	defer data.Free()
	b := mem.Get(data.Len())
	data.CopyTo(b.Bytes())
	out.Hold(b)
	return nil
}

// marshalProto writes m straight into the buffer that it is sent from.
func marshalProto(out rpc.Output, m proto.Message) error {
	size := proto.Size(m)
	if size > serde.MaxSize {
		return status.Errorf(codes.ResourceExhausted, "a message of %d bytes is too large to send; use a stream", size)
	}
	b := mem.Get(size)
	data, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(b.Bytes()[:0], m)
	if err == nil && len(data) != size {
		err = errors.New("the message was changed while it was being encoded")
	}
	if err != nil {
		b.Release()
		return err
	}
	out.Hold(b)
	return nil
}

// copies reports whether decoding into v leaves nothing that refers to the message.
func (c *stubCodec) copies(v any) bool { return c.stock && (!c.own || !keepsBody(v)) }

func (c *stubCodec) decode(in *rpc.Input, v any) error {
	if m, ok := v.(proto.Message); ok && c.stock {
		return unmarshalProto(in, m)
	}
	if !c.own || !keepsBody(v) {
		// A codec may keep what it is given, by taking a reference.
		return c.general.Unmarshal(grpcmem.BufferSlice{grpcmem.SliceBuffer(in.Keep())}, v)
	}
	if _, raw := v.(*undecoded); raw {
		return decodeInPlace(in.Keep(), v)
	}
	return decodeInPlace(in.Borrow(), v)
}
