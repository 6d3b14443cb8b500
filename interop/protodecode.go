package interop

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/verbatim-rpc/verbatim/rpc"
)

// Package proto copies each field of bytes, which is most of the cost of receiving a blob. So a
// field that is three quarters of its message or more keeps the memory that the message came in.
const (
	// leastInPlace is the size of message from which that pays.
	leastInPlace = 8 << 10
	// maxBlobDepth bounds the search, which package proto's own limit does not cover.
	maxBlobDepth = 8
)

// unmarshalProto has the result of [proto.Unmarshal].
func unmarshalProto(in *rpc.Input, m proto.Message) error {
	data := in.Bytes()
	if len(data) < leastInPlace {
		return proto.Unmarshal(data, m)
	}
	path := findBlob(make([]span, 0, maxBlobDepth), m.ProtoReflect().Descriptor(), data, len(data)/4*3)
	if path == nil {
		return proto.Unmarshal(data, m)
	}
	proto.Reset(m)
	if err := mergeAround(path, in.Keep(), m.ProtoReflect()); err != nil {
		return err
	}
	return proto.CheckInitialized(m)
}

// A span is a field, with the offsets in its message of its tag, its value and its end.
type span struct {
	field           protoreflect.FieldDescriptor
	tag, value, end int
}

// findBlob extends path through nested messages to a field of at least so many bytes, or returns nil.
func findBlob(path []span, message protoreflect.MessageDescriptor, data []byte, least int) []span {
	for at := 0; at < len(data)-least && len(path) < maxBlobDepth; {
		number, kind, size := protowire.ConsumeField(data[at:])
		if size < 0 {
			return nil
		}
		if size < least {
			at += size
			continue
		}
		field := message.Fields().ByNumber(number)
		if field == nil || kind != protowire.BytesType || field.Cardinality() == protoreflect.Repeated {
			return nil
		}
		_, _, tagSize := protowire.ConsumeTag(data[at:])
		value, _ := protowire.ConsumeBytes(data[at+tagSize:])
		path = append(path, span{field, at, at + size - len(value), at + size})
		switch field.Kind() {
		case protoreflect.BytesKind:
			return path
		case protoreflect.MessageKind:
			return findBlob(path, field.Message(), value, least)
		}
		return nil
	}
	return nil
}

// mergeAround merges data into m in its order, so that a later field still replaces an earlier one.
// The blob at the end of path refers to data.
func mergeAround(path []span, data []byte, m protoreflect.Message) error {
	s, rest := path[0], proto.UnmarshalOptions{Merge: true, AllowPartial: true}
	if err := rest.Unmarshal(data[:s.tag], m.Interface()); err != nil {
		return err
	}
	if value := slices.Clip(data[s.value:s.end]); len(path) == 1 {
		m.Set(s.field, protoreflect.ValueOfBytes(value))
	} else if err := mergeAround(path[1:], value, m.Mutable(s.field).Message()); err != nil {
		return err
	}
	return rest.Unmarshal(data[s.end:], m.Interface())
}
