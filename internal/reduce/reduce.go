// Package reduce combines vectors element by element, with AVX2 or NEON where there is one.
//
// A result does not depend on the processor, or on which operand is the left one: every NaN
// that comes out has all its bits set, and the minimum of the two zeros is the negative one.
package reduce

import "fmt"

//go:generate go run ./gen -out vector_amd64.s -stubs vector_stubs.go -pkg reduce

// A Type is that of a vector's elements, which are in the machine's byte order.
type Type uint8

// The types.
const (
	Int8 Type = iota
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float32
	Float64
	BFloat16
	Types
)

// Size is that of an element, in bytes.
func (t Type) Size() int { return int([Types]uint8{1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 2}[t]) }

func (t Type) String() string {
	if t >= Types {
		return fmt.Sprintf("type %d", t)
	}
	return [Types]string{"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64", "bfloat16"}[t]
}

// An Op combines two elements. Integers wrap round.
type Op uint8

// The operators.
const (
	Sum Op = iota
	Product
	Min
	Max
	Ops
)

func (o Op) String() string {
	if o >= Ops {
		return fmt.Sprintf("operator %d", o)
	}
	return [Ops]string{"sum", "product", "minimum", "maximum"}[o]
}

// vectorSize is the unit in which a kernel works, in bytes.
const vectorSize = 32

// A kernel combines n bytes, a positive multiple of vectorSize.
type kernel func(dst, src *byte, n int)

// Into combines src into dst, which is at least as long. Neither has to be aligned.
func Into(dst, src []byte, t Type, o Op) {
	dst = dst[:len(src)]
	n := 0
	if k := kernels[t][o]; k != nil && len(src) >= vectorSize {
		n = len(src) &^ (vectorSize - 1)
		k(&dst[0], &src[0], n)
	}
	if n < len(src) {
		plain[t](dst[n:], src[n:], o)
	}
}
