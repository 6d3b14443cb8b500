package serde

import (
	"bytes"
	"errors"
	"math"
	"strconv"
)

// The types of a FlexBuffer's values.
const (
	flexNull = iota
	flexInt
	flexUint
	flexFloat
	flexKey
	flexString
	flexIndirectInt
	flexIndirectUint
	flexIndirectFloat
	flexMap
	flexVector
	flexInts    = 11 // and then vectors of uints, floats and keys
	flexStrings = 15 // obsolete, and read as keys
	flexIntPair = 16 // and then of uints and floats; then triples and quadruples
	flexBlob    = 25
	flexBool    = 26
	flexBools   = 36
)

var errMalformedFlex = errors.New("the bytes are not a valid FlexBuffer, or expand too far; without the flexbuffer attribute they print as numbers")

// flex prints a FlexBuffer, or reports false and prints nothing if it is
// malformed or expands too far. The verifier has not looked inside it.
func (p *printer) flex(buf []byte) bool {
	if len(buf) < 3 {
		p.refuse(errMalformedFlex)
		return false
	}
	start, end := len(p.out), int64(len(buf))-2
	f := flexPrinter{printer: p, buf: buf[:end]}
	width := int64(buf[end+1])
	f.value(end-width, width, buf[end])
	if f.failed {
		p.refuse(errMalformedFlex)
		p.out = p.out[:start]
	}
	return !f.failed
}

// A flexPrinter walks one FlexBuffer, checking as it goes.
type flexPrinter struct {
	*printer
	buf     []byte
	nesting int
	failed  bool
}

// take returns n bytes at pos and counts them as reached, or nil after a failure.
func (f *flexPrinter) take(pos, n int64) []byte {
	f.failed = f.failed || pos < 0 || n < 0 || n > int64(len(f.buf))-pos || n > f.flexBudget
	if f.failed {
		return nil
	}
	f.flexBudget -= n
	return f.buf[pos : pos+n]
}

// unsigned returns the number of width bytes at pos, or 0 after a failure.
func (f *flexPrinter) unsigned(pos, width int64) uint64 {
	f.failed = f.failed || width != 1 && width != 2 && width != 4 && width != 8
	var data [8]byte
	copy(data[:], f.take(pos, width))
	return le.Uint64(data[:])
}

// count returns a length or an offset, neither of which exceeds the buffer.
func (f *flexPrinter) count(pos, width int64) int64 {
	n := f.unsigned(pos, width)
	f.failed = f.failed || n > uint64(len(f.buf))
	if f.failed {
		return 0
	}
	return int64(n)
}

// value prints the value in the width bytes at pos. The low bits of its packed
// type give the width of what it refers to.
func (f *flexPrinter) value(pos, width int64, packed byte) {
	kind := packed >> 2
	if kind <= flexFloat || kind == flexBool {
		f.number(kind, pos, width)
		return
	}
	pos, width = pos-f.count(pos, width), 1<<(packed&3)
	switch {
	case f.failed || pos < 0:
		f.failed = true
	case kind == flexKey:
		key, _, ended := bytes.Cut(f.buf[pos:], []byte{0})
		f.string(f.take(pos, int64(len(key))))
		f.failed = f.failed || !ended
	case kind == flexString || kind == flexBlob:
		f.string(f.take(pos, f.count(pos-width, width)))
	case kind <= flexIndirectFloat:
		f.number(kind-flexIndirectInt+flexInt, pos, width)
	default:
		f.container(kind, pos, width)
	}
}

func (f *flexPrinter) number(kind byte, pos, width int64) {
	switch n := f.unsigned(pos, width); {
	case f.failed:
	case kind == flexNull:
		f.write("null")
	case kind == flexBool:
		f.out = strconv.AppendBool(f.out, n != 0)
	case kind == flexUint:
		f.out = strconv.AppendUint(f.out, n, 10)
	case kind == flexFloat && width == 4:
		f.float(float64(math.Float32frombits(uint32(n))), 64, true)
	case kind == flexFloat && width == 8:
		f.float(math.Float64frombits(n), 64, true)
	default:
		unused := 64 - 8*width
		f.out = strconv.AppendInt(f.out, int64(n<<unused)>>unused, 10)
	}
}

// container prints a vector or map whose elements start at pos.
func (f *flexPrinter) container(kind byte, pos, width int64) {
	n, element := f.shape(kind, pos, width)
	var types []byte
	if element == flexNull {
		types = f.take(pos+n*width, n)
	}
	brackets, keys, keyWidth := "[]", int64(0), int64(0)
	if kind == flexMap {
		brackets, keys, keyWidth = "{}", pos-3*width-f.count(pos-3*width, width), f.count(pos-2*width, width)
	}
	f.nesting++
	f.failed = f.failed || f.nesting > maxDepth
	f.write(brackets[:1])
	f.space()
	for i := int64(0); i < n && !f.failed; i++ {
		if i > 0 {
			f.write(",")
			f.space()
		}
		if kind == flexMap {
			f.value(keys+i*keyWidth, keyWidth, flexKey<<2)
			f.write(":")
			f.space()
		}
		packed := element << 2
		if element == flexNull {
			packed = types[i]
		}
		f.value(pos+i*width, width, packed)
	}
	f.space()
	f.write(brackets[1:])
	f.nesting--
}

// shape returns a container's length and the type of its elements, which is
// flexNull if each has its own.
func (f *flexPrinter) shape(kind byte, pos, width int64) (n int64, element byte) {
	switch {
	case kind <= flexVector:
	case kind <= flexStrings:
		element = min(kind-flexInts+flexInt, flexKey)
	case kind < flexBlob:
		return int64(kind-flexIntPair)/3 + 2, (kind-flexIntPair)%3 + flexInt
	case kind == flexBools:
		element = flexBool
	default:
		f.failed = true
	}
	return f.count(pos-width, width), element
}
