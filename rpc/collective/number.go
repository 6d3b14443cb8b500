package collective

import (
	"math/bits"
	"reflect"

	"github.com/verbatim-rpc/verbatim/internal/reduce"
)

// Number is what a vector can hold.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr |
		~float32 | ~float64 | BFloat16
}

// A BFloat16 is the upper half of a float32. Each step of a reduction rounds to that.
type BFloat16 struct{ Bits uint16 }

// NewBFloat16 rounds to the nearest value, and a tie to the even one.
func NewBFloat16(f float32) BFloat16 { return BFloat16{reduce.Narrow(f)} }

// Float32 returns the value exactly.
func (b BFloat16) Float32() float32 { return reduce.Widen(b.Bits) }

// An Op combines two elements, as Go's own operators and functions do. Integers wrap round, and
// a NaN among the operands gives NaN.
type Op uint8

// The operators.
const (
	Sum     = Op(reduce.Sum)
	Product = Op(reduce.Product)
	Min     = Op(reduce.Min)
	Max     = Op(reduce.Max)
)

func (o Op) String() string { return reduce.Op(o).String() }

func typeOf[T Number]() reduce.Type {
	t := reflect.TypeFor[T]()
	width := reduce.Type(bits.TrailingZeros(uint(t.Size())))
	switch kind := t.Kind(); {
	case kind <= reflect.Int64:
		return reduce.Int8 + width
	case kind <= reflect.Uintptr:
		return reduce.Uint8 + width
	case kind == reflect.Float32:
		return reduce.Float32
	case kind == reflect.Float64:
		return reduce.Float64
	}
	return reduce.BFloat16
}
