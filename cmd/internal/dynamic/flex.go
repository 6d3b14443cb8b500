package dynamic

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The types of FlexBuffer values that JSON has.
const (
	flexNull, flexInt, flexUint, flexFloat = 0, 1, 2, 3
	flexString, flexMap, flexVector        = 5, 9, 10
	flexBool                               = 26
)

// flexWidth is the size of every number, length and offset that is written. Any
// reader takes that, and it spares working out the least that would do.
const flexWidth, flexWidthBits = 8, 3

// A flexValue is a number, or the position of something that has been written.
type flexValue struct {
	kind byte
	bits uint64
}

type flexWriter struct {
	*reader
	buf []byte
}

// flexBuffer encodes any JSON value as a FlexBuffer.
func (r *reader) flexBuffer(n *node) []byte {
	w := flexWriter{reader: r}
	root := w.value(n, 1)
	w.align()
	w.put(root)
	return append(w.buf, root.packedType(), flexWidth)
}

func (v flexValue) packedType() byte { return v.kind<<2 | flexWidthBits }

func (w *flexWriter) position() uint64 { return uint64(len(w.buf)) }
func (w *flexWriter) align()           { w.buf = append(w.buf, make([]byte, -len(w.buf)&(flexWidth-1))...) }
func (w *flexWriter) number(n uint64)  { w.buf = binary.LittleEndian.AppendUint64(w.buf, n) }
func (w *flexWriter) offset(to uint64) { w.number(w.position() - to) }

func (w *flexWriter) put(v flexValue) {
	if v.kind >= flexString && v.kind != flexBool {
		w.offset(v.bits)
	} else {
		w.number(v.bits)
	}
}

// terminated appends s and a zero, and returns their position.
func (w *flexWriter) terminated(s string) uint64 {
	pos := w.position()
	w.buf = append(append(w.buf, s...), 0)
	return pos
}

func (w *flexWriter) value(n *node, nesting int) flexValue {
	switch {
	case n.kind == nodeWord:
		return w.word(n)
	case n.kind == nodeString:
		w.align()
		w.number(uint64(len(n.text)))
		return flexValue{flexString, w.terminated(n.text)}
	case nesting > maxDepth:
		w.failf(n.at, "a FlexBuffer nests more than %d deep", maxDepth)
	case n.kind == nodeObject:
		return w.object(n, nesting)
	}
	var values []flexValue
	for i := range n.items {
		values = append(values, w.value(&n.items[i], nesting+1))
	}
	w.align()
	return flexValue{flexVector, w.vector(values)}
}

func (w *flexWriter) word(n *node) flexValue {
	switch magnitude, negative, err := parseInteger(n.text); {
	case n.isNull():
		return flexValue{kind: flexNull}
	case n.text == "true" || n.text == "false":
		return flexValue{flexBool, w.bool(n)}
	case errors.Is(err, strconv.ErrRange) && isInteger(n.text) || err == nil && negative && magnitude > 1<<63:
		w.failf(n.at, "%v does not fit in a FlexBuffer's 64 bits; write it as a string, or add .0 to have it rounded", n)
		return flexValue{}
	case err != nil:
		return flexValue{flexFloat, math.Float64bits(w.float(n, 64))}
	case negative:
		return flexValue{flexInt, -magnitude}
	case magnitude > math.MaxInt64:
		return flexValue{flexUint, magnitude}
	default:
		return flexValue{flexInt, magnitude}
	}
}

// isInteger tells an integer of any size from a float that starts with as many digits.
func isInteger(text string) bool {
	text = strings.ToLower(text)
	if strings.Contains(text, "0x") {
		return !strings.ContainsAny(text, ".p")
	}
	return !strings.ContainsAny(text, ".e")
}

func (w *flexWriter) object(n *node, nesting int) flexValue {
	pairs := slices.SortedStableFunc(slices.Chunk(n.items, 2), func(a, b []node) int { return strings.Compare(a[0].text, b[0].text) })
	var keys []uint64
	var values []flexValue
	for i, pair := range pairs {
		if key := pair[0]; i > 0 && key.text == pairs[i-1][0].text || strings.Contains(key.text, "\x00") {
			w.failf(key.at, "the key %q is given twice, or has a zero byte", shortened(key.text))
		}
		keys, values = append(keys, w.terminated(pair[0].text)), append(values, w.value(&pair[1], nesting+1))
	}
	w.align()
	w.number(uint64(len(keys)))
	keyVector := w.position()
	for _, key := range keys {
		w.offset(key)
	}
	w.offset(keyVector)
	w.number(flexWidth)
	return flexValue{flexMap, w.vector(values)}
}

// vector appends a length, the values and their types, and returns the position
// of the values.
func (w *flexWriter) vector(values []flexValue) uint64 {
	w.number(uint64(len(values)))
	pos := w.position()
	for _, v := range values {
		w.put(v)
	}
	for _, v := range values {
		w.buf = append(w.buf, v.packedType())
	}
	return pos
}
