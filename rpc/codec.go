package rpc

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Codec encodes what one end of a call sends, and decodes what it receives. Encode and
// Decode may run at once. An error of theirs that is a status fails the call as it is.
type Codec interface {
	// Encode puts msg in out, which it must not keep.
	Encode(out Output, msg any) error
	// Decode returns the message in in, which it must not keep.
	Decode(in *Input) (msg any, err error)
	// Copies reports whether Decode is likely to use only [Input.Bytes]. Messages then
	// arrive in pool buffers. A wrong answer costs a copy or an allocation, and nothing else.
	Copies() bool
}

// An Output is a message that is being encoded. It is made by one call of Build, or by
// any number of calls of Hold and Refer.
type Output struct{ m *core.Message }

// Hold appends the bytes of b, and takes over the caller's reference. They are never copied.
func (o Output) Hold(b *mem.Buffer) {
	o.m.Hold(b)
	o.append(b.Bytes())
}

// Refer appends p, which must not change until the call, the Send or the handler has
// returned. What has not left by then is copied.
func (o Output) Refer(p []byte) {
	o.m.Refers = true
	o.append(p)
}

func (o Output) append(p []byte) {
	if o.m.Body == nil {
		o.m.Body = o.m.Pieces[:0]
	}
	if len(p) > 0 {
		o.m.Body, o.m.Size = append(o.m.Body, p), o.m.Size+len(p)
	}
}

// Build makes the message a FlatBuffer, which refers to the large fields of msg. Nil is the
// empty table.
func (o Output) Build(msg serde.Message) (err error) {
	m := o.m
	m.Body, err = m.Builder.Build(msg)
	m.Refers = m.Builder.Refers()
	for _, piece := range m.Body {
		m.Size += len(piece)
	}
	if errors.Is(err, serde.ErrTooLarge) {
		return &localError{codes.ResourceExhausted, err}
	}
	return err
}

// Len returns the size of the message so far.
func (o Output) Len() int { return o.m.Size }

// Marshal returns the bytes that codec makes of msg, in memory of their own.
func Marshal(codec Codec, msg any) ([]byte, error) {
	m := core.NewMessage()
	defer m.Free()
	if err := codec.Encode(Output{m}, msg); err != nil {
		return nil, err
	}
	body := make([]byte, 0, m.Size)
	for _, piece := range m.Body {
		body = append(body, piece...)
	}
	return body, nil
}

// Unmarshal returns the message that codec finds in body, which it may refer to.
func Unmarshal(codec Codec, body []byte) (any, error) {
	return codec.Decode(&Input{received: received{body: body}})
}

// codecError gives a code and a context to a codec's error, unless that is a status.
func codecError(err error, code codes.Code, format string, args ...any) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return errorf(code, format+": %w", append(args, err)...)
}

// FlatBuffers returns the codec of generated stubs. It encodes any [serde.Message]. It
// verifies what it decodes as a table of type t, and returns a V of that.
func FlatBuffers[V serde.View](t *serde.Type) Codec { return viewCodec{(*tableCodec)(t), box[V]} }

// A tableCodec leaves its result in the Input, since a view in an interface is an allocation.
type tableCodec serde.Type

func (*tableCodec) Copies() bool { return false }

func (*tableCodec) Encode(out Output, msg any) error {
	body, err := unboxMessage(msg, nil)
	if err != nil {
		return err
	}
	return out.Build(body)
}

func (c *tableCodec) Decode(in *Input) (_ any, err error) {
	if c.HasPayload {
		return nil, in.openPayloads((*serde.Type)(c))
	}
	in.last()
	in.table, err = (*serde.Type)(c).Verify(in.whole())
	return nil, err
}

type viewCodec struct {
	*tableCodec
	view func(serde.Table) any
}

func (c viewCodec) Decode(in *Input) (any, error) {
	if _, err := c.tableCodec.Decode(in); err != nil {
		return nil, err
	}
	return c.view(in.table), nil
}
