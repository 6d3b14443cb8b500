package serde

import (
	"cmp"
	"errors"
	"fmt"
	"io"
)

// ErrNotUTF8 is the cause of the error for a string that JSON cannot hold. It is
// reported only for a message that has no other such value.
var ErrNotUTF8 = errors.New("a string is not UTF-8, so JSON cannot hold it")

// AppendJSON appends v, a table of type t, to dst as one line, for people to read.
//
// The form is that of flatc --json --strict-json: absent fields other than keys
// are left out, enums go by name, byte vectors are arrays of numbers, nested
// FlatBuffers and FlexBuffers are their content, and a union u is the pair u_type
// and u. NaN and the infinities are the strings "nan", "inf" and "-inf".
//
// It also shows what [Type.JSON] refuses: a byte of a string that is not UTF-8 is
// an escape such as \xFF, an unknown member of a union is left out or in a vector
// null, and a malformed FlexBuffer is its bytes.
func (t *Type) AppendJSON(dst []byte, v Table) []byte {
	p := printer{out: dst}
	p.message(t, v)
	return p.out
}

// JSON is like AppendJSON, but fails for a value that JSON cannot hold.
func (t *Type) JSON(v Table) ([]byte, error) {
	var p printer
	p.message(t, v)
	if p.unfit != nil {
		return nil, p.unfit
	}
	return p.out, nil
}

// CheckJSON returns the error that JSON would. It also reports whether v has fields of
// a newer schema, which have no names and are left out.
func (t *Type) CheckJSON(v Table) (newer bool, _ error) {
	p := printer{sink: io.Discard}
	p.message(t, v)
	return p.newer, p.unfit
}

// WriteJSON is like AppendJSON, but adds a newline and writes to w piece by piece:
// JSON can be many times the size of its message. Having written it all, it fails
// as JSON does.
func (t *Type) WriteJSON(w io.Writer, v Table) error { return t.writeJSON(printer{sink: w}, v) }

// WriteIndentedJSON is like WriteJSON, but also has flatc's spacing, escapes
// and digits. Only a float that flatc would round gets more of them.
func (t *Type) WriteIndentedJSON(w io.Writer, v Table) error {
	return t.writeJSON(printer{sink: w, indented: true}, v)
}

func (t *Type) writeJSON(p printer, v Table) error {
	p.message(t, v)
	p.write("\n")
	p.flush()
	return cmp.Or(p.err, p.unfit)
}

// FormatMember returns u, a union of type e, for people to read: its member's name, and then
// its value as [Type.AppendJSON] shows it. A member of a newer schema has only its number.
func (e *EnumType) FormatMember(u Union) string {
	m := e.member(u.tag)
	switch {
	case u.tag == 0:
		return "NONE"
	case m == nil:
		return fmt.Sprintf("%s(%d)", e.Name, u.tag)
	}
	// Only JSON's own callers ask for the field that it could not hold.
	p := printer{out: []byte(m.Name + " "), flexBudget: newVerifier(u.buf).budget, owner: new(Type), current: new(Field)}
	if u.ref == 0 {
		p.write("null")
	} else {
		p.member(e, u)
	}
	return string(p.out)
}

// flushSize is how much a printer gathers for its sink.
const flushSize = 64 << 10

// A printer writes JSON.
type printer struct {
	out        []byte
	sink       io.Writer // takes out from time to time, unless it is nil
	err        error     // of the sink
	indented   bool
	depth      int
	flexBudget int64 // bytes of FlexBuffers that may yet be reached

	owner   *Type  // the table that is being printed
	current *Field // and its field
	unfit   error  // for a value that JSON cannot hold
	newer   bool   // a table had fields of a newer schema
}

// refuse records that JSON cannot hold the value of the current field.
func (p *printer) refuse(cause error) {
	if p.unfit == nil || errors.Is(p.unfit, ErrNotUTF8) && !errors.Is(cause, ErrNotUTF8) {
		p.unfit = fmt.Errorf("field %s of %s: %w", p.current.Name, p.owner.Name, cause)
	}
}

func (p *printer) checkMember(e *EnumType, tag int64) {
	if e.lacks(tag) {
		p.refuse(fmt.Errorf("the union %s has no member %d; use the sender's newer schema", e.Name, tag))
	}
}

func (p *printer) message(t *Type, v Table) {
	p.flexBudget = newVerifier(v.buf()).budget
	p.table(t, v)
}

func (p *printer) flush() {
	if p.err == nil {
		_, p.err = p.sink.Write(p.out)
	}
	p.out = p.out[:0]
}

func (p *printer) write(s string) { p.out = append(p.out, s...) }

func (p *printer) newline() {
	if p.indented {
		p.write("\n")
		for range p.depth {
			p.write("  ")
		}
	}
}

func (p *printer) open(bracket string) {
	p.write(bracket)
	p.depth++
}

func (p *printer) close(bracket string) {
	p.depth--
	p.newline()
	p.write(bracket)
}

// item starts an element or a field. No value ends in an opening bracket.
func (p *printer) item() {
	if last := p.out[len(p.out)-1]; last != '[' && last != '{' {
		p.write(",")
	}
	if len(p.out) >= flushSize && p.sink != nil {
		p.flush()
	}
	p.newline()
}

func (p *printer) key(name string) {
	p.item()
	p.string(stringBytes(name))
	p.write(":")
	p.space()
}

func (p *printer) space() {
	if p.indented {
		p.write(" ")
	}
}

func (p *printer) array(n int, element func(i int)) {
	p.open("[")
	if n == 0 && p.indented {
		p.write("\n")
	}
	for i := 0; i < n && p.err == nil; i++ {
		p.item()
		element(i)
	}
	p.close("]")
}

func (p *printer) table(t *Type, v Table) {
	owner, current := p.owner, p.current
	p.newer = p.newer || t.lacksFieldsOf(v)
	p.open("{")
	for i := range t.Fields {
		f := &t.Fields[i]
		p.owner, p.current = t, f
		switch {
		case v.Has(f.Slot):
			p.field(f, v)
		case f.Key && f.Kind < KindStruct:
			p.key(f.Name)
			p.scalar(f.Kind, f.Enum, le.AppendUint64(nil, f.Default))
		}
	}
	p.close("}")
	p.owner, p.current = owner, current
}

// field prints a field that v has.
func (p *printer) field(f *Field, v Table) {
	if f.Kind == KindUnion && !f.Vector {
		u := v.Union(f.Slot, f.Enum.Kind)
		p.checkMember(f.Enum, u.tag)
		if f.Enum.member(u.tag) != nil {
			p.key(f.Name)
			p.member(f.Enum, u)
		}
		return
	}
	p.key(f.Name)
	switch {
	case !f.Vector:
		p.value(f, v.buf(), v.field(f.Slot))
	case f.Kind == KindUnion:
		unions := GetUnions[Union](v, f.Slot, f.Enum.Kind)
		p.array(unions.Len(), func(i int) { p.member(f.Enum, unions.At(i)) })
	case f.Kind == KindUint8 && f.Table != nil:
		p.table(f.Table, v.Nested(f.Slot))
	case f.Payload:
		size, _ := f.Kind.Layout(nil)
		data := v.PayloadOf(f)
		p.array(len(data)/size, func(i int) { p.value(f, data, uint32(i*size)) })
	case f.Flex && p.flex(v.Bytes(f.Slot)):
	default:
		size, _ := f.Kind.Layout(f.Struct)
		s := v.span(f.Slot, size)
		p.array(int(s.n), func(i int) { p.value(f, v.buf(), s.index(i)) })
	}
}

// value prints what is at pos: a field, or an element of one.
func (p *printer) value(f *Field, buf []byte, pos uint32) {
	switch f.Kind {
	case KindString:
		p.string(elementsAt(buf, pos, 1))
	case KindTable:
		p.table(f.Table, tableAt(buf, pos))
	case KindStruct:
		p.record(f.Struct, buf[pos:])
	default:
		p.scalar(f.Kind, f.Enum, buf[pos:])
	}
}

func (p *printer) member(e *EnumType, u Union) {
	switch m := e.member(u.tag); {
	case m == nil:
		p.checkMember(e, u.tag)
		p.write("null")
	case m.Kind == KindString:
		p.string(elementsAt(u.buf, u.ref, 1))
	case m.Kind == KindTable:
		p.table(m.Table, tableAt(u.buf, u.ref))
	default:
		p.record(m.Struct, u.buf[follow(u.buf, u.ref):])
	}
}

// record prints a struct.
func (p *printer) record(s *StructType, data []byte) {
	p.open("{")
	for i := range s.Fields {
		f := &s.Fields[i]
		size, _ := f.Kind.Layout(f.Struct)
		element := func(i int) {
			if f.Kind == KindStruct {
				p.record(f.Struct, data[f.Offset+i*size:])
			} else {
				p.scalar(f.Kind, f.Enum, data[f.Offset+i*size:])
			}
		}
		p.key(f.Name)
		if f.Len > 0 {
			p.array(f.Len, element)
		} else {
			element(0)
		}
	}
	p.close("}")
}
