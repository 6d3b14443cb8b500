package interop

import (
	"fmt"
	"reflect"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// Codec is a gRPC codec that follows the type of each message, so that one server
// can have services of every kind:
//
//   - It sends verbatim-gen's structs and views. It receives into a pointer to a view,
//     and verifies the message.
//   - It sends a finished *flatbuffers.Builder, and receives into flatc's tables.
//     Those do not describe their fields, so only the root table is verified.
//   - It leaves all else to the codec that is registered as "proto".
//
// The functions of this package use it unless they are asked for another.
type Codec struct{}

// Name is the content subtype that flatc's users register.
func (Codec) Name() string { return "flatbuffers" }

// Marshal implements [encoding.CodecV2]. The result does not refer to v's memory,
// since gRPC writes it after the call or the handler has returned.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case nil:
		return nil, nil
	case encoded:
		return mem.BufferSlice(v), nil
	case *coded:
		body, err := rpc.Marshal(v.codec, v.value)
		return mem.BufferSlice{mem.SliceBuffer(body)}, err
	}
	if isFlat(v) {
		return copyFlat(v)
	}
	return marshalCopy(protoCodec(), v)
}

func marshalCopy(codec encoding.CodecV2, v any) (mem.BufferSlice, error) {
	data, err := codec.Marshal(v)
	if err != nil || copiesAll(codec) {
		return data, err
	}
	return detach(data), nil
}

// Unmarshal implements [encoding.CodecV2].
func (c Codec) Unmarshal(data mem.BufferSlice, v any) error {
	if keepsBody(v) {
		return decodeInPlace(data.Materialize(), v) // gRPC frees data
	}
	return protoCodec().Unmarshal(data, v)
}

// A flatTable is a table that flatc generated.
type flatTable interface {
	Init(buf []byte, at flatbuffers.UOffsetT)
}

// anyTable has the verifier check a root table, and none of its fields.
var anyTable = &serde.Type{Name: "FlatBuffer"}

// keepsBody reports whether v is for decodeInPlace, and will refer to the body.
func keepsBody(v any) bool {
	switch v.(type) {
	case *undecoded, *coded, serde.Message, flatTable:
		return true
	}
	return false
}

func decodeInPlace(body []byte, v any) (err error) {
	switch v := v.(type) {
	case *undecoded:
		*v = body
	case *coded:
		v.value, v.err = rpc.Unmarshal(v.codec, body)
		err = v.err
	case serde.Message:
		err = decodeView(body, v)
	case flatTable:
		_, err = anyTable.Verify(body)
		if err == nil {
			v.Init(body, flatbuffers.GetUOffsetT(body))
		}
	}
	return err
}

func decodeView(body []byte, v serde.Message) error {
	p := reflect.ValueOf(v)
	if p.Kind() != reflect.Pointer || p.IsNil() || !reflect.TypeFor[serde.Table]().ConvertibleTo(p.Type().Elem()) {
		return fmt.Errorf("cannot receive into a %T; pass a pointer to its view", v)
	}
	table, err := rpc.Unmarshal(rpc.FlatBuffers[serde.Table](v.VerbatimType()), body)
	if err == nil {
		p.Elem().Set(reflect.ValueOf(table).Convert(p.Type().Elem()))
	}
	return err
}

// An encoded is a message that needs no more encoding. It can be sent once.
type encoded mem.BufferSlice

// An undecoded receives a body as it is.
type undecoded []byte

// A coded is a message, to send or to receive, that has a codec of package rpc's.
type coded struct {
	codec rpc.Codec
	value any
	// err is why it could not be decoded.
	err error
}

// explain corrects the error of the call that received c: gRPC gives Internal for
// any failure of a codec.
func (c *coded) explain(err error) error {
	if _, isStatus := status.FromError(c.err); isStatus && c.err != nil {
		return c.err
	}
	return err
}
