package interop

import (
	"bytes"
	"slices"
	"testing"

	binlogpb "google.golang.org/grpc/binarylog/grpc_binarylog_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// intoProto decodes into one message.
type intoProto struct {
	rpc.Codec
	m proto.Message
}

func (c intoProto) Decode(in *rpc.Input) (any, error) { return nil, unmarshalProto(in, c.m) }

func lengthField(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func TestOnlyABlobThatIsMostOfItsMessageStaysInPlace(t *testing.T) {
	for _, c := range []struct {
		blob, other int
		inPlace     bool
	}{{leastInPlace, 100, true}, {leastInPlace / 2, 0, false}, {leastInPlace, leastInPlace / 2, false}} {
		data := slices.Concat(lengthField(3, lengthField(2, make([]byte, c.blob))), lengthField(99, make([]byte, c.other)))
		got := new(testpb.SimpleRequest)
		_, err := rpc.Unmarshal(intoProto{m: got}, data)
		body := got.GetPayload().GetBody()
		if _, inPlace := heap.OffsetIn(data, body); err != nil || len(body) != c.blob || inPlace != c.inPlace || inPlace && cap(body) != c.blob {
			t.Errorf("%+v: %d bytes with room for %d, in place: %t; %v", c, len(body), cap(body), inPlace, err)
		}
	}
}

// FuzzProtoBlobs puts a blob under the field numbers of path, with any bytes before and after it
// at each depth. The result must be that of package proto.
func FuzzProtoBlobs(f *testing.F) {
	types := []protoreflect.MessageType{
		new(testpb.SimpleRequest).ProtoReflect().Type(),
		new(binlogpb.GrpcLogEntry).ProtoReflect().Type(),                 // in a oneof
		new(descriptorpb.UninterpretedOption).ProtoReflect().Type(),      // beside required fields
		new(reflectionpb.ServerReflectionResponse).ProtoReflect().Type(), // repeated
		new(structpb.Value).ProtoReflect().Type(),                        // a string, or in a map
		dynamicpb.NewMessageType(new(anypb.Any).ProtoReflect().Descriptor()),
	}
	for i, path := range [][]byte{{3, 2}, {8, 2}, {7}, {4, 1}, {5, 1, 2, 3}, {2}} {
		for _, other := range [][]byte{nil, {0x08, 1}, lengthField(2, nil), lengthField(6, nil), lengthField(protowire.Number(path[0]), nil), {0xff}} {
			f.Add(uint8(i), path, other, []byte{})
			f.Add(uint8(i), path, []byte{}, other)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, path, before, after []byte) {
		data := bytes.Repeat([]byte("blob"), leastInPlace/4)
		for _, number := range slices.Backward(path[:min(len(path), 2*maxBlobDepth)]) {
			data = slices.Concat(before, lengthField(protowire.Number(number), data), after)
		}
		typ := types[int(which)%len(types)]
		got, want := typ.New().Interface(), typ.New().Interface()
		got.ProtoReflect().SetUnknown(lengthField(99, nil)) // from an earlier use
		_, err := rpc.Unmarshal(intoProto{m: got}, data)
		if wantErr := proto.Unmarshal(data, want); (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
			t.Errorf("got %.200v, %v\nwant %.200v, %v", got, err, want, wantErr)
		}
	})
}
