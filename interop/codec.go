package interop

import (
	"errors"
	"fmt"
	"reflect"

	flatbuffers "github.com/google/flatbuffers/go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/verbatim-rpc/verbatim/internal/bridge"
	"github.com/verbatim-rpc/verbatim/internal/payload"
	"github.com/verbatim-rpc/verbatim/serde"
)

// Codec is a gRPC codec that follows the type of each message, so that one server
// can have services of every kind:
//
//   - It sends verbatim-gen's structs and views in segments, with large fields where
//     they lie. It receives into a pointer to a view, and verifies the message.
//   - It sends a finished *flatbuffers.Builder, and receives into flatc's tables.
//     Those do not describe their fields, so only the root table is verified.
//   - It leaves all else to the codec that is registered as "proto".
//
// The functions of this package use it without being asked.
type Codec struct{}

// Name is the content subtype that flatc's users register.
func (Codec) Name() string { return "flatbuffers" }

// Marshal implements [encoding.CodecV2]. The result may refer to v's memory.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case nil:
		return nil, nil
	case encoded:
		return mem.BufferSlice(v), nil
	case *outgoing:
		return v.marshal()
	case serde.Message:
		return (&outgoing{message: v}).marshal()
	case *flatbuffers.Builder:
		data, err := finishedBytes(v)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	if codec := encoding.GetCodecV2(protocodec.Name); codec != nil {
		return codec.Marshal(v)
	}
	data, err := encoding.GetCodec(protocodec.Name).Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func finishedBytes(b *flatbuffers.Builder) (data []byte, err error) {
	defer func() { // a Builder has no other way to say so
		if recover() != nil {
			err = errors.New("the *flatbuffers.Builder is nil or unfinished; call its Finish")
		}
	}()
	return b.FinishedBytes(), nil
}

// Unmarshal implements [encoding.CodecV2].
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch v.(type) {
	case *undecoded, *incoming, serde.Message, flatTable:
		return decode(data.Materialize(), v) // they keep the bytes, and gRPC frees data
	}
	return unmarshalProto(data, v)
}

func unmarshalProto(data mem.BufferSlice, v any) error {
	if codec := encoding.GetCodecV2(protocodec.Name); codec != nil {
		return codec.Unmarshal(data, v)
	}
	return encoding.GetCodec(protocodec.Name).Unmarshal(data.Materialize(), v)
}

// A flatTable is a table that flatc generated.
type flatTable interface {
	Init(buf []byte, at flatbuffers.UOffsetT)
}

// anyTable has the verifier check a root table, and none of its fields.
var anyTable = &serde.Type{Name: "FlatBuffer"}

// decode is Unmarshal for a body that v may keep.
func decode(body []byte, v any) (err error) {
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
	default:
		err = unmarshalProto(mem.BufferSlice{mem.SliceBuffer(body)}, v)
	}
	return err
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

// foreign returns v as package rpc sends it. Its errors are statuses.
func foreign(v any, limit int) *bridge.Message {
	refers := true
	switch v.(type) {
	case proto.Message, encoded:
		refers = false
	}
	return &bridge.Message{Refers: refers, Marshal: func() (mem.BufferSlice, error) {
		data, err := Codec{}.Marshal(v)
		if err != nil {
			return nil, status.Errorf(codes.Internal, "encode the message: %v", err)
		}
		if size := data.Len(); size > limit {
			data.Free()
			return nil, status.Errorf(codes.ResourceExhausted, "a message of %d bytes exceeds grpc.MaxCallSendMsgSize, which is %d", size, limit)
		}
		return data, nil
	}}
}

// encodeNow is foreign for a handler's only reply, which is sent once, after the
// handler has returned. With detach, v may change before then.
func encodeNow(v any, detach bool) (*bridge.Message, error) {
	m := foreign(v, serde.MaxSize)
	data, err := m.Marshal()
	if err != nil {
		return nil, err
	}
	if detach && m.Refers {
		defer data.Free()
		data = mem.BufferSlice{mem.SliceBuffer(data.Materialize())}
	}
	m.Marshal = func() (mem.BufferSlice, error) { return data, nil }
	return m, nil
}
