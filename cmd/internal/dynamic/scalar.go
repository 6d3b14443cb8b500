package dynamic

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/verbatim-rpc/verbatim/serde"
)

// An element is the type of a value that is stored in line: a scalar or a struct.
type element struct {
	kind   serde.Kind
	record *serde.StructType
	enum   *serde.EnumType
	hash   string
}

func elementOf(f *serde.Field) element { return element{f.Kind, f.Struct, f.Enum, f.Hash} }

func isSigned(k serde.Kind) bool {
	return k == serde.KindInt8 || k == serde.KindInt16 || k == serde.KindInt32 || k == serde.KindInt64
}

// appendElement appends n, encoded as e.
func (r *reader) appendElement(dst []byte, e element, n *node) []byte {
	size, _ := e.kind.Layout(e.record)
	var bits uint64
	switch {
	case e.kind == serde.KindStruct:
		return r.appendStruct(dst, e.record, n)
	case e.kind == serde.KindBool:
		bits = r.bool(n)
	case e.kind == serde.KindFloat32:
		bits = uint64(math.Float32bits(float32(r.float(n, 32))))
	case e.kind == serde.KindFloat64:
		bits = math.Float64bits(r.float(n, 64))
	case e.hash != "" && (n.kind == nodeString || n.kind == nodeWord && isLetter(n.text[0])):
		bits = hash(e.hash, n.text)
	default:
		bits = r.integer(e.kind, e.enum, n)
	}
	return binary.LittleEndian.AppendUint64(dst, bits)[:len(dst)+size]
}

// appendStruct grows dst only as values turn up, since a schema can declare a
// struct of gigabytes.
func (r *reader) appendStruct(dst []byte, s *serde.StructType, n *node) []byte {
	start := len(dst)
	padTo := func(offset int) { dst = append(dst, make([]byte, start+offset-len(dst))...) }
	for i, v := range r.arrange(n, s.Name, namesOf(s.Fields, func(f *serde.StructField) string { return f.Name })) {
		f := &s.Fields[i]
		if v == nil {
			r.failf(n.at, "the field %s of %s is missing; a struct needs all of its fields", f.Name, s.Name)
		}
		values := []node{*v}
		if f.Len > 0 {
			values = r.elements(v)
			if len(values) != f.Len {
				r.failf(v.at, "%s must have %d elements, not %d", f.Name, f.Len, len(values))
			}
		}
		padTo(f.Offset)
		for i := range values {
			dst = r.appendElement(dst, element{f.Kind, f.Struct, f.Enum, f.Hash}, &values[i])
		}
	}
	padTo(s.Size)
	return dst
}

func (r *reader) bool(n *node) uint64 {
	switch {
	case n.text == "true":
		return 1
	case n.text == "false":
		return 0
	case n.text == "" || isLetter(n.text[0]):
		r.failf(n.at, "expected true or false, found %v", n)
	}
	return min(r.integer(serde.KindUint8, nil, n), 1)
}

func (r *reader) float(n *node, bits int) float64 {
	text := strings.ToLower(strings.TrimSpace(n.text))
	if text == "nan" || text == "-nan" || text == "+nan" {
		return math.Float64frombits(0x7ff8 << 48) // as C has it
	}
	f, err := strconv.ParseFloat(text, bits)
	switch {
	case errors.Is(err, strconv.ErrRange):
		r.failf(n.at, "%v does not fit in a float of %d bits", n, bits)
	case err != nil || strings.Contains(text, "_"):
		r.failf(n.at, "expected a number, found %v", n)
	}
	return f
}

// integer returns a number or an enum's value, extended to 64 bits.
func (r *reader) integer(kind serde.Kind, enum *serde.EnumType, n *node) uint64 {
	text := strings.TrimSpace(n.text)
	switch named := text != "" && isLetter(text[0]); {
	case named && enum != nil:
		return r.enumValue(enum, n.at, text)
	case named && strings.Contains(text, "."):
		text = r.qualified(n)
	}
	if whole, fraction, _ := strings.Cut(text, "."); strings.Trim(fraction, "0") == "" {
		text = whole // many programs write 12 as 12.0
	}
	magnitude, negative, err := parseInteger(text)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		r.failf(n.at, "expected an integer, found %v", n)
	}
	size, _ := kind.Layout(nil)
	below, above := uint64(0), uint64(math.MaxUint64)>>(64-8*size)
	if isSigned(kind) {
		below, above = above/2+1, above/2
	}
	if err != nil || negative && magnitude > below || !negative && magnitude > above {
		r.failf(n.at, "%v is out of range; the field holds %d to %d", n, -int64(below), above)
	}
	if negative {
		return -magnitude
	}
	return magnitude
}

// parseInteger reads decimal or hexadecimal. A leading zero does not mean octal.
func parseInteger(text string) (magnitude uint64, negative bool, err error) {
	text, negative = strings.CutPrefix(strings.ToLower(text), "-")
	if !negative {
		text = strings.TrimPrefix(text, "+")
	}
	base := 10
	if digits, ok := strings.CutPrefix(text, "0x"); ok {
		text, base = digits, 16
	}
	magnitude, err = strconv.ParseUint(text, base, 64)
	return magnitude, negative, err
}

// enumValue reads the name of a value, or the names of several flags.
func (r *reader) enumValue(e *serde.EnumType, at int, text string) (value uint64) {
	names := namesOf(e.Values, func(v *serde.EnumValue) string { return v.Name })
	for word := range strings.FieldsSeq(text) {
		i := slices.Index(names, word)
		if i < 0 {
			r.failf(at, "%s has no value %q; it has: %s", e.Name, shortened(word), listed(names))
		}
		value |= uint64(e.Values[i].Value)
	}
	return value
}

// qualified returns, in decimal, the value of names such as "Color.Red Color.Blue".
func (r *reader) qualified(n *node) string {
	value, negative := uint64(0), false
	for word := range strings.FieldsSeq(n.text) {
		dot := strings.LastIndexByte(word, '.')
		enums := r.types.enumsNamed(word[:max(dot, 0)])
		if len(enums) != 1 {
			r.failf(n.at, "%q names %d enums; write it as Enum.Value, with the namespace if need be", shortened(word), len(enums))
		}
		bits := r.enumValue(enums[0], n.at, cmp.Or(word[dot+1:], word))
		value, negative = value|bits, negative || isSigned(enums[0].Kind) && int64(bits) < 0
	}
	if negative {
		return strconv.FormatInt(int64(value), 10)
	}
	return strconv.FormatUint(value, 10)
}

// hash computes a function such as fnv1a_32 as flatc does. Package hash/fnv will
// not do: flatc's 64-bit offset basis is not the standard one.
func hash(function, text string) uint64 {
	h, prime := uint64(0x811c9dc5), uint64(0x01000193)
	if strings.HasSuffix(function, "_64") {
		h, prime = 0xcbf29ce484222645, 0x100000001b3
	}
	text, _, _ = strings.Cut(text, "\x00")
	for _, c := range []byte(text) {
		if strings.HasPrefix(function, "fnv1a") {
			h = (h ^ uint64(c)) * prime
		} else {
			h = h*prime ^ uint64(c)
		}
	}
	if strings.HasSuffix(function, "_16") {
		return h ^ h>>16
	}
	return h
}
