package interop

import (
	"context"
	"reflect"
	"strings"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"

	"github.com/verbatim-rpc/verbatim/internal/grpcmeta"
)

// contentTypePrefix is followed by the name of a call's codec.
const contentTypePrefix = "application/grpc+"

func isOwn(codec encoding.CodecV2) bool {
	_, ok := codec.(Codec)
	return ok
}

// copiesAll reports whether a codec is known never to share memory between a message
// and its encoding. Only gRPC's own for protobuf is.
func copiesAll(codec encoding.CodecV2) bool {
	t := reflect.TypeOf(codec)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "google.golang.org/grpc/encoding/proto"
}

func protoCodec() encoding.CodecV2 { return registeredCodec(protocodec.Name) }

func registeredCodec(name string) encoding.CodecV2 {
	if codec := encoding.GetCodecV2(name); codec != nil {
		return codec
	}
	if codec := encoding.GetCodec(name); codec != nil {
		return codecV1{codec, name}
	}
	return nil
}

// codecOf returns the codec of a content subtype, or nil.
func codecOf(subtype string) encoding.CodecV2 {
	if subtype == "" || subtype == protocodec.Name || subtype == (Codec{}).Name() {
		return Codec{}
	}
	return registeredCodec(subtype)
}

// requestedCodec returns the codec that a handler's client named. As in gRPC, the
// default stands in for one that is not registered.
func requestedCodec(ctx context.Context) encoding.CodecV2 {
	for _, contentType := range metadata.ValueFromIncomingContext(ctx, grpcmeta.ContentType) {
		subtype, named := strings.CutPrefix(contentType, contentTypePrefix)
		if codec := codecOf(subtype); named && codec != nil {
			return codec
		}
	}
	return Codec{}
}

// fromV1 replaces the codec of package flatbuffers with Codec, which writes the same
// bytes and checks what it reads.
func fromV1(codec encoding.Codec) encoding.CodecV2 {
	switch codec.(type) {
	case nil:
		return nil
	case flatbuffers.FlatbuffersCodec, *flatbuffers.FlatbuffersCodec:
		return Codec{}
	}
	return codecV1{codec, codec.Name()}
}

// A codecV1 is one of the kind that takes and gives plain bytes, which it may keep.
type codecV1 struct {
	codec interface {
		Marshal(v any) ([]byte, error)
		Unmarshal(data []byte, v any) error
	}
	name string
}

func (c codecV1) Name() string { return c.name }

func (c codecV1) Marshal(v any) (mem.BufferSlice, error) {
	data, err := c.codec.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (c codecV1) Unmarshal(data mem.BufferSlice, v any) error {
	return c.codec.Unmarshal(data.Materialize(), v)
}
