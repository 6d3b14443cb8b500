package serde

import (
	"math"
	"strconv"
	"unicode/utf8"
)

// AppendJSON appends v, a table of type t, to dst as one line of JSON.
//
// The form is that of flatc --json --strict-json: absent fields are left out,
// enums go by name, byte vectors are arrays of numbers, and a union u is the
// pair u_type and u. Where flatc would print invalid JSON, it differs: NaN and
// the infinities are the strings "nan", "inf" and "-inf", and a byte of a string
// that is not UTF-8 becomes U+FFFD.
func (t *Type) AppendJSON(dst []byte, v Table) []byte {
	dst = append(dst, '{')
	start := len(dst)
	for i := range t.Fields {
		f := &t.Fields[i]
		pos := v.field(f.Slot)
		if pos == 0 || f.Kind == KindUnion && f.target(v) == nil {
			continue
		}
		dst = appendKey(dst, f.Name, len(dst) > start)
		if !f.Vector {
			dst = appendValue(dst, f, v, pos)
			continue
		}
		size, _ := f.Kind.layout(f.Struct)
		s := v.span(f.Slot, size)
		dst = appendArray(dst, int(s.n), func(dst []byte, i int) []byte {
			return appendValue(dst, f, v, s.index(i))
		})
	}
	return append(dst, '}')
}

// appendValue appends the value at pos: a field of v, or an element of one.
func appendValue(dst []byte, f *Field, v Table, pos uint32) []byte {
	switch f.Kind {
	case KindString:
		return appendString(dst, elementsAt(v.buf, pos, 1))
	case KindTable, KindUnion:
		return f.target(v).AppendJSON(dst, tableAt(v.buf, pos))
	case KindStruct:
		return appendStruct(dst, f.Struct, v.buf[pos:])
	default:
		return appendScalar(dst, f.Kind, f.Enum, v.buf[pos:])
	}
}

func appendStruct(dst []byte, s *StructType, data []byte) []byte {
	dst = append(dst, '{')
	for i := range s.Fields {
		f := &s.Fields[i]
		size, _ := f.Kind.layout(f.Struct)
		element := func(dst []byte, i int) []byte {
			if f.Kind == KindStruct {
				return appendStruct(dst, f.Struct, data[f.Offset+i*size:])
			}
			return appendScalar(dst, f.Kind, f.Enum, data[f.Offset+i*size:])
		}
		dst = appendKey(dst, f.Name, i > 0)
		if f.Len > 0 {
			dst = appendArray(dst, f.Len, element)
		} else {
			dst = element(dst, 0)
		}
	}
	return append(dst, '}')
}

func appendKey(dst []byte, name string, comma bool) []byte {
	if comma {
		dst = append(dst, ',')
	}
	return append(appendString(dst, stringBytes(name)), ':')
}

func appendArray(dst []byte, n int, element func(dst []byte, i int) []byte) []byte {
	dst = append(dst, '[')
	for i := range n {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = element(dst, i)
	}
	return append(dst, ']')
}

func appendScalar(dst []byte, kind Kind, enum *EnumType, data []byte) []byte {
	var n int64
	switch kind {
	case KindBool:
		return strconv.AppendBool(dst, LoadBool(data))
	case KindFloat32:
		return appendFloat(dst, float64(Load[float32](data)), 32)
	case KindFloat64:
		return appendFloat(dst, Load[float64](data), 64)
	case KindInt8:
		n = int64(Load[int8](data))
	case KindUint8:
		n = int64(Load[uint8](data))
	case KindInt16:
		n = int64(Load[int16](data))
	case KindUint16:
		n = int64(Load[uint16](data))
	case KindInt32:
		n = int64(Load[int32](data))
	case KindUint32:
		n = int64(Load[uint32](data))
	default:
		n = Load[int64](data)
	}
	if enum != nil {
		if name, ok := enum.Format(n); ok {
			return appendString(dst, stringBytes(name))
		}
	}
	if kind == KindUint64 {
		return strconv.AppendUint(dst, uint64(n), 10)
	}
	return strconv.AppendInt(dst, n, 10)
}

func appendFloat(dst []byte, f float64, bits int) []byte {
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, `"nan"`...)
	case math.IsInf(f, 1):
		return append(dst, `"inf"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-inf"`...)
	case abs != 0 && (abs < 1e-6 || abs >= 1e21):
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	default:
		return strconv.AppendFloat(dst, f, 'f', -1, bits)
	}
}

func appendString(dst, s []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for len(s) > 0 {
		r, size := utf8.DecodeRune(s)
		s = s[size:]
		switch {
		case r == '"' || r == '\\':
			dst = append(dst, '\\', byte(r))
		case r == '\n':
			dst = append(dst, `\n`...)
		case r == '\t':
			dst = append(dst, `\t`...)
		case r < ' ' || r == 0x7f:
			dst = append(dst, '\\', 'u', '0', '0', hex[r>>4], hex[r&15])
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return append(dst, '"')
}
