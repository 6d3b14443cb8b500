package serde

// A table may mark one [ubyte] field (payload). As the root of a message, the table
// writes that field last, so the message is a head followed by the payload, and the
// two can travel and land apart. Elsewhere it is an ordinary field.

// WritePayload is [WriteNumbers] for a payload, which must be the table's last object.
func WritePayload(b *Builder, data []byte, align int) Offset {
	pos := b.vector(len(data), data, align, 0)
	if b.depth == 1 && len(data) >= referSize {
		b.payload = data
	}
	return pos
}

// PayloadSize returns the size of the last Build's last segment if that is the root's
// payload, and otherwise 0.
func (b *Builder) PayloadSize() int { return len(b.payload) }

// VerifyParts is [Type.Verify] for the message that is head followed by payload. It
// reports false if that is invalid, or if payload is not just the root's payload field.
func (t *Type) VerifyParts(head, payload []byte) (Table, bool) {
	if len(head) < minSize || len(payload) == 0 || len(head) > MaxSize-len(payload) {
		return Table{}, false
	}
	v := newVerifier(head)
	v.apart, v.root = int64(len(payload)), 1
	pos, ok := v.follow(0)
	if !ok || v.table(t, pos) != nil || v.apart != 0 {
		return Table{}, false
	}
	table := tableFrom(head, uint32(pos))
	table.message.payload = split
	table.setPayload(payload)
	return table, true
}

// Payload is [Table.Bytes] for a payload field.
func (t Table) Payload(slot Slot) []byte {
	if t.payload == nil {
		return t.Bytes(slot)
	}
	return t.payloadBytes()
}

// rest returns the part of the message that follows buf, or nil.
func (t Table) rest() []byte {
	if t.message.payload&split == 0 {
		return nil
	}
	return t.payloadBytes()
}

// partsOf returns the message of v, a root of type t, as the bytes before its payload,
// the payload and the bytes after it. It is all in the first if the payload is in its place.
func (t *Type) partsOf(v Table) [3][]byte {
	buf := v.buf()
	if v.payload == nil || v.rest() != nil {
		return [3][]byte{buf, v.rest()}
	}
	// The payload was moved, and may have been changed where it now is.
	for i := range t.Fields {
		if f := &t.Fields[i]; f.Payload {
			s := v.span(f.Slot, 1)
			return [3][]byte{buf[:s.pos], v.payloadBytes(), buf[s.pos+s.n:]}
		}
	}
	return [3][]byte{buf}
}

// PayloadOf returns the payload field of v, a table of type t, or nil if there is none.
func (t *Type) PayloadOf(v Table) []byte {
	for i := range t.Fields {
		if f := &t.Fields[i]; f.Payload {
			return v.Payload(f.Slot)
		}
	}
	return nil
}

// MovePayload returns v reading its payload from the start of p, to which it is copied
// unless it is there. It reports false if p is too short.
func (t *Type) MovePayload(v Table, p []byte) (Table, bool) {
	data := t.PayloadOf(v)
	if len(data) == 0 || len(data) > len(p) {
		return v, len(data) == 0
	}
	if &data[0] != &p[0] {
		copy(p, data)
	}
	v.setPayload(p[:len(data)])
	return v, true
}
