package rpc

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/rpc/internal/core"
	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// The head of a message with several payloads starts as no FlatBuffer can. For each payload it
// then has the bytes before that, and its size. A message with more than maxParts travels whole.
const (
	severalParts = "\x00\x00\x00\x00"
	maxParts     = 64
)

// cutPayloads makes a message's large payloads its whole body, so that they can land apart.
func cutPayloads(m *core.Message, h *header) {
	count := m.Builder.Payloads()
	if count == 0 || count > maxParts {
		return
	}
	first, size := len(m.Body)-2*count+1, 0
	for i := first; i < len(m.Body); i += 2 {
		size += len(m.Body[i])
	}
	switch {
	case size <= core.InlineLimit || m.Size-size > core.InlineLimit:
	case count == 1:
		h.headPieces, h.headSize, m.Body, m.Size = m.Body[:first], m.Size-size, m.Body[first:], size
	default:
		head, before := []byte(severalParts), bytes.Join(m.Body[:first], nil)
		for i := range count {
			if i > 0 {
				before = m.Body[first+2*i-1]
			}
			m.Body[i] = m.Body[first+2*i]
			head = binary.AppendUvarint(appendString(head, string(before)), uint64(len(m.Body[i])))
		}
		h.headPieces, h.headSize, m.Body, m.Size = [][]byte{head}, len(head), m.Body[:count], size
		m.KeepPiecesApart()
	}
}

// appendParts appends the parts of a message whose body has size bytes, without their data.
// If head is malformed, it is taken for that of one part.
func appendParts(parts []serde.Part, head []byte, size int) []serde.Part {
	if rest, several := bytes.CutPrefix(head, []byte(severalParts)); several {
		r, left, all := headerReader{rest: rest}, uint64(size), parts
		for len(r.rest) > 0 && len(all) < maxParts {
			before, n := r.bytes(), r.number()
			r.failed = r.failed || n > left
			all, left = append(all, serde.Part{Before: before, Size: int(n)}), left-n
		}
		if !r.failed && len(r.rest) == 0 && left == 0 {
			return all
		}
	}
	return append(parts, serde.Part{Before: head, Size: size})
}

// parts returns those of a message that has a head. room is for them to lie in.
func (r *received) parts(room []serde.Part) []serde.Part {
	if p, ok := r.buffer.Keeper().(*placement); ok {
		return p.parts
	}
	parts, body := appendParts(room[:0], r.head, len(r.body)), r.body
	for i := range parts {
		parts[i].Data, body = body[:parts[i].Size:parts[i].Size], body[parts[i].Size:]
	}
	return parts
}

// join returns the size of the whole message, and copies it to into unless that is nil.
func (r *received) join(into []byte) (size int) {
	var room [1]serde.Part
	for _, p := range r.parts(room[:]) {
		if into != nil {
			copy(into[size+copy(into[size:], p.Before):], p.Data)
		}
		size += len(p.Before) + len(p.Data)
	}
	return size
}

// A placement is the memory that the payloads of one message were given.
type placement struct {
	buffer mem.Buffer
	parts  []serde.Part
	pieces [][]byte
	// into and places are as on Input. placed is what their placer has given.
	into   []byte
	places *places
	placed [][]byte
	// err fails the message when it is decoded.
	err error
}

var placements = sync.Pool{New: func() any { return new(placement) }}

func newPlacement(into []byte, places *places) *placement {
	p := placements.Get().(*placement)
	p.into, p.places = into, places
	p.buffer.Adopt(p)
	return p
}

// Free implements [mem.Keeper].
func (p *placement) Free() {
	for _, b := range p.placed {
		p.places.placer.Discard(b)
	}
	clear(p.parts)
	clear(p.pieces)
	clear(p.placed)
	p.parts, p.pieces, p.placed, p.into, p.places, p.err = p.parts[:0], p.pieces[:0], p.placed[:0], nil, nil, nil
	placements.Put(p)
}

// chosen returns the memory that the receiver has for a payload, or nil.
func (p *placement) chosen(t *serde.Type, message serde.Table, f *serde.Field, size int) (into []byte) {
	source := "rpc.Into"
	if p.into != nil {
		into = p.intoFor(t, f)
	} else if p.err == nil {
		source = "the rpc.Placer"
		if into, p.err = p.places.ask(t, message, f, size); into != nil {
			p.placed = append(p.placed, into)
		}
	}
	if into != nil && len(into) < size {
		p.err = cmp.Or(p.err, errorf(codes.ResourceExhausted, "the buffer of %s is too small for %s: it has %d bytes, and the payload %d", source, f.Name, len(into), size))
		return nil
	}
	return into
}

func (p *placement) intoFor(t *serde.Type, f *serde.Field) []byte {
	earlier := 0
	for i := 0; t.Fields[i].Slot < f.Slot; i++ {
		if t.Fields[i].Payload {
			earlier++
		}
	}
	switch {
	case earlier == 0:
		return p.into
	case p.places != nil && earlier <= len(p.places.more):
		return p.places.more[earlier-1]
	}
	return nil
}

// Place implements [core.Placer].
func (call *clientCall) Place(header []byte, size int, only bool) core.Placement {
	o := &call.options
	if o.into != nil && !only {
		return placeEarly(call.method.Reply, header, size, nil, nil) // it is copied at its Recv
	}
	return placeEarly(call.method.Reply, header, size, o.into, o.places)
}

// Place implements [core.Placer].
func (call *serverCall) Place(header []byte, size int, _ bool) core.Placement {
	return placeEarly(call.route.Method.Request, header, size, nil, call.ctx.places())
}

// placeEarly finds memory for the payloads of a message of type t, before they arrive.
func placeEarly(t *serde.Type, encoded []byte, size int, into []byte, places *places) core.Placement {
	if t == nil || !t.HasPayload || places == nil && t.PayloadCount() == 1 {
		return core.Placement{}
	}
	var h header
	if h.parse(encoded, len(encoded)*pairCost) != nil || h.head == nil {
		return core.Placement{}
	}
	p := newPlacement(into, places)
	p.parts = appendParts(p.parts, h.head, size)
	message, ok := t.VerifyInParts(p.parts)
	if !ok {
		p.buffer.Release()
		return core.Placement{}
	}
	for i := range p.parts {
		part := &p.parts[i]
		data := p.chosen(t, message, part.Field, part.Size)
		if data == nil {
			data = heap.UninitializedPages(part.Size)
		}
		part.Data = data[:part.Size:part.Size]
		p.pieces = append(p.pieces, part.Data)
	}
	return core.Placement{Pieces: p.pieces, Owner: &p.buffer, UsesInto: into != nil}
}

// openPayloads verifies the message as a table of type t. It puts each payload where that was
// promised: in the receiver's memory, or else on a page boundary. A large one has usually landed
// there. Any other is copied.
func (in *Input) openPayloads(t *serde.Type) error {
	p, early := in.buffer.Keeper().(*placement)
	if early {
		in.borrowed = false
		p.buffer.Retain()
	} else {
		in.last()
		p = newPlacement(in.into, in.places)
	}
	defer p.buffer.Release()
	if in.head == nil && len(in.body) > 0 && len(in.into) > 0 && &in.body[0] == &in.into[0] {
		in.body = bytes.Clone(in.body) // the transport took all of it for the payload
	}
	table, err := in.verify(t)
	if err != nil {
		return err
	}
	asked := p.parts
	if in.into != nil {
		p.into, p.places, asked = in.into, in.places, nil
	}
	for i := range t.Fields {
		f := &t.Fields[i]
		if !f.Payload || slices.ContainsFunc(asked, func(part serde.Part) bool { return part.Field == f }) {
			continue
		}
		if table, err = in.settle(p, t, table, f); err != nil {
			return err
		}
	}
	if p.err != nil {
		return p.err
	}
	if in.places != nil && in.places.serving {
		in.places.placed = slices.Clone(p.placed)
	}
	clear(p.placed)
	in.table, p.placed = table, p.placed[:0]
	return nil
}

// settle returns the message with its payload f in its place.
func (in *Input) settle(p *placement, t *serde.Type, table serde.Table, f *serde.Field) (serde.Table, error) {
	data := table.PayloadOf(f)
	if len(data) == 0 {
		return table, nil
	}
	into := p.chosen(t, table, f, len(data))
	switch {
	case into != nil:
	case heap.ToNextPage(data) == 0:
		return table, nil
	case t.PayloadCount() == 1: // the message stays in one piece, and in its pool
		offset, _ := heap.OffsetIn(in.body, data)
		in.move(len(in.head) + offset)
		return in.verify(t)
	default:
		into = heap.UninitializedPages(len(data))
	}
	table, _ = t.MovePayloadOf(table, f, into) // it has room
	return table, nil
}

func (r *received) verify(t *serde.Type) (serde.Table, error) {
	if r.head != nil {
		var room [1]serde.Part
		if table, ok := t.VerifyInParts(r.parts(room[:])); ok {
			return table, nil
		}
	}
	// It is malformed, or the sender's schema marks other fields.
	return t.Verify(r.whole())
}
