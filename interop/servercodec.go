package interop

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// A serverCodec is the Codec that NewGRPCServer forces. Once one is forced, gRPC ignores
// the codec that a call names, and tells its own nothing of the call. So this one is told
// which messages to leave to another. Wrapping those would hide them from interceptors.
type serverCodec struct {
	Codec
	logger *slog.Logger
	// chosen maps a message's pointer to an encoding.CodecV2.
	chosen sync.Map
	// used says that the user's options have not replaced this codec.
	used atomic.Bool

	mu sync.Mutex
	// senders has the calls that are about to send each message.
	senders map[any][]*hostedCall
}

func isPointer(m any) bool { return reflect.ValueOf(m).Kind() == reflect.Pointer }

// choose has codec encode or decode m, which no other call may share, while f runs.
func (c *serverCodec) choose(codec encoding.CodecV2, m any, f func(any) error) error {
	if !isOwn(codec) && isPointer(m) {
		c.chosen.Store(m, codec)
		defer c.chosen.Delete(m)
	}
	return f(m)
}

func (c *serverCodec) codecFor(m any) encoding.CodecV2 {
	if isPointer(m) {
		if codec, ok := c.chosen.Load(m); ok {
			return codec.(encoding.CodecV2)
		}
	}
	return c.Codec
}

func (c *serverCodec) Marshal(v any) (_ mem.BufferSlice, err error) {
	defer recoverCall(c.logger, "a reply's encoding", &err) // gRPC encodes a reply after the handler's own recovery
	sender := c.takeSender(v, nil)
	var data mem.BufferSlice
	if codec := c.codecFor(v); isOwn(codec) {
		data, err = c.Codec.Marshal(v)
	} else {
		data, err = marshalCopy(codec, v)
	}
	if err != nil || sender == nil {
		return data, err
	}
	return sender.hold(data)
}

// announce has the encoding of m counted for call, unless withdraw comes first.
func (c *serverCodec) announce(m any, call *hostedCall) (withdraw func()) {
	if !reflect.ValueOf(m).Comparable() {
		return func() {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.senders[m] = append(c.senders[m], call)
	return func() { c.takeSender(m, call) }
}

// takeSender removes and returns a call that has announced m, or nil. It is the latest, unless
// only is set.
func (c *serverCodec) takeSender(m any, only *hostedCall) *hostedCall {
	if !reflect.ValueOf(m).Comparable() {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	calls := c.senders[m]
	i := len(calls) - 1
	if only != nil {
		i = slices.Index(calls, only)
	}
	if i < 0 {
		return nil
	}
	call := calls[i]
	c.senders[m] = slices.Delete(calls, i, i+1)
	if len(calls) == 1 {
		delete(c.senders, m)
	}
	return call
}

func (c *serverCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if !c.used.Load() {
		c.used.Store(true)
	}
	return c.codecFor(v).Unmarshal(data, v)
}

// A codecStream is a stream over HTTP/2 whose messages are for codec.
type codecStream struct {
	messages messageStream
	server   *serverCodec
	codec    encoding.CodecV2
}

func (s codecStream) RecvMsg(m any) error { return s.server.choose(s.codec, m, s.messages.RecvMsg) }

func (s codecStream) SendMsg(m any) error {
	if isOwn(s.codec) {
		return s.messages.SendMsg(m)
	}
	return s.server.choose(s.codec, unshared(m), s.messages.SendMsg)
}

// unshared returns m at an address of its own, since a handler may send one message to
// many clients.
func unshared(m any) any {
	if m, ok := m.(proto.Message); ok {
		return proto.Clone(m)
	}
	p := reflect.ValueOf(m)
	if !isPointer(m) || p.IsNil() {
		return m
	}
	clone := reflect.New(p.Type().Elem())
	clone.Elem().Set(p.Elem())
	return clone.Interface()
}

// prepare encodes a reply with a codec that the user forced on the server, and copies
// the result, which may be the handler's memory. Compressing it does the same.
func prepare(ctx context.Context, reply any) (any, error) {
	s, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ SendCompress() string })
	if ok && s.SendCompress() != "" {
		return reply, nil
	}
	prepared := new(grpc.PreparedMsg)
	if err := prepared.Encode(&serverStream{ctx: ctx}, reply); err != nil {
		return nil, err
	}
	return prepared, nil
}
