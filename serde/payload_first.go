package serde

import "slices"

// This file has the short forms for a table with one payload.

// PayloadSize returns the size of the last Build's last segment if that is a payload of the
// root, and otherwise 0.
func (b *Builder) PayloadSize() int {
	if b.payloads == 0 {
		return 0
	}
	return len(b.segments[len(b.segments)-1])
}

// VerifyParts is [Type.VerifyInParts] for the message that is head followed by payload.
func (t *Type) VerifyParts(head, payload []byte) (Table, bool) {
	return t.VerifyInParts([]Part{{Before: head, Size: len(payload), Data: payload}})
}

// PayloadOf returns the first payload field of v, a table of type t, or nil if there is none.
func (t *Type) PayloadOf(v Table) []byte {
	if f := t.firstPayload(); f != nil {
		return v.PayloadOf(f)
	}
	return nil
}

// MovePayload is [Type.MovePayloadOf] for the first payload field, if there is one.
func (t *Type) MovePayload(v Table, p []byte) (Table, bool) {
	if f := t.firstPayload(); f != nil {
		return t.MovePayloadOf(v, f, p)
	}
	return v, true
}

func (t *Type) firstPayload() *Field {
	if i := slices.IndexFunc(t.Fields, func(f Field) bool { return f.Payload }); i >= 0 {
		return &t.Fields[i]
	}
	return nil
}
