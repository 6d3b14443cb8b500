package interop

import (
	"errors"
	"fmt"
	"reflect"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/internal/payload"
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
	if keepsBody(c, v) {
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
func keepsBody(codec encoding.CodecV2, v any) bool {
	switch v.(type) {
	case *undecoded, *incoming, serde.Message, flatTable:
		return isOwn(codec)
	}
	return false
}

func decodeInPlace(body []byte, v any) (err error) {
	switch v := v.(type) {
	case *undecoded:
		*v = body
	case *incoming:
		v.table, v.err = (&payload.Message{Body: body}).Open(v.typ, v.into)
		err = v.err
	case serde.Message:
		err = decodeView(body, v)
	case flatTable:
		if _, err = anyTable.Verify(body); err == nil {
			v.Init(body, flatbuffers.GetUOffsetT(body))
		}
	}
	return err
}

// decodeBorrowed decodes a body that is valid until release. A codec may keep what it
// is given by taking a reference, so release waits until it has freed that.
func decodeBorrowed(codec encoding.CodecV2, body []byte, v any, release func()) error {
	if isOwn(codec) {
		codec = protoCodec()
	}
	var buffer mem.Buffer
	switch {
	case copiesAll(codec):
		defer release()
		buffer = mem.SliceBuffer(body)
	case mem.IsBelowBufferPoolingThreshold(len(body)): // references to these are not counted
		buffer = mem.Copy(body, copies)
		release()
	default:
		l := &loan{end: release}
		l.buffers.Store(1)
		buffer = mem.NewBuffer(new(body), l)
	}
	defer buffer.Free()
	return codec.Unmarshal(mem.BufferSlice{buffer}, v)
}

func decodeView(body []byte, v serde.Message) error {
	p := reflect.ValueOf(v)
	if p.Kind() != reflect.Pointer || p.IsNil() || !reflect.TypeFor[serde.Table]().ConvertibleTo(p.Type().Elem()) {
		return fmt.Errorf("cannot receive into a %T; pass a pointer to its view", v)
	}
	table, err := (&payload.Message{Body: body}).Open(v.VerbatimType(), nil)
	if err == nil {
		p.Elem().Set(reflect.ValueOf(table).Convert(p.Type().Elem()))
	}
	return err
}

// An encoded is a message that needs no more encoding. It can be sent once.
type encoded mem.BufferSlice

// An undecoded receives a body as it is.
type undecoded []byte

// An incoming receives a table whose view's type is not at hand.
type incoming struct {
	into  []byte // for its payload, or nil
	typ   *serde.Type
	table serde.Table
	err   error
}

// explain corrects the error of the call that received in: gRPC gives Internal for
// any failure of a codec.
func (in *incoming) explain(err error) error {
	if err != nil && errors.Is(in.err, payload.ErrNoRoom) {
		return status.Error(codes.ResourceExhausted, in.err.Error())
	}
	return err
}
