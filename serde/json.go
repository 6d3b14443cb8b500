package serde

import "io"

// AppendJSON appends v, a table of type t, to dst as one line of JSON.
//
// The form is that of flatc --json --strict-json: absent fields other than keys
// are left out, enums go by name, byte vectors are arrays of numbers, nested
// FlatBuffers and FlexBuffers are their content, and a union u is the pair u_type
// and u. Where flatc would fail or print invalid JSON, it differs: NaN and the
// infinities are the strings "nan", "inf" and "-inf", a byte of a string that is
// not UTF-8 becomes U+FFFD, an unknown member of a union is left out or in a
// vector null, and a malformed FlexBuffer is its bytes.
func (t *Type) AppendJSON(dst []byte, v Table) []byte {
	p := printer{out: dst}
	p.message(t, v)
	return p.out
}

// WriteJSON is like AppendJSON, but adds a newline and writes to w piece by piece:
// JSON can be many times the size of its message.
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
	return p.err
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
	p.open("{")
	for i := range t.Fields {
		switch f := &t.Fields[i]; {
		case v.Has(f.Slot):
			p.field(f, v)
		case f.Key && f.Kind < KindStruct:
			p.key(f.Name)
			p.scalar(f.Kind, f.Enum, le.AppendUint64(nil, f.Default))
		}
	}
	p.close("}")
}

// field prints a field that v has.
func (p *printer) field(f *Field, v Table) {
	if f.Kind == KindUnion && !f.Vector {
		if u := v.Union(f.Slot, f.Enum.Kind); f.Enum.member(u.tag) != nil {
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
		data := v.Payload(f.Slot)
		p.array(len(data), func(i int) { p.value(f, data, uint32(i)) })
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
		if p.key(f.Name); f.Len > 0 {
			p.array(f.Len, element)
		} else {
			element(0)
		}
	}
	p.close("}")
}
