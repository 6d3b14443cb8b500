package reduce

import (
	"math"
	"unsafe"
)

// plain has the loops for processors without a kernel, and for what a kernel leaves over.
var plain = [Types]func(dst, src []byte, o Op){
	loop[int8], loop[int16], loop[int32], loop[int64], loop[uint8], loop[uint16], loop[uint32], loop[uint64],
	loop[float32], loop[float64], loopBFloat16,
}

type number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// Bytes returns the memory of a vector, whose elements must hold no pointers.
func Bytes[T any](v []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(v))), len(v)*int(unsafe.Sizeof(*new(T))))
}

func combine[T number](a, b T, o Op) T {
	switch o {
	case Sum:
		return a + b
	case Product:
		return a * b
	case Min:
		return min(a, b)
	}
	return max(a, b)
}

// loop works on copies, since its operands may not be aligned.
func loop[T number](dst, src []byte, o Op) {
	var a, b [64]T
	for len(src) > 0 {
		n := copy(Bytes(b[:]), src)
		copy(Bytes(a[:]), dst[:n])
		for i := range n / int(unsafe.Sizeof(a[0])) {
			a[i] = combine(a[i], b[i], o)
			if math.IsNaN(float64(a[i])) {
				copy(Bytes(a[i:i+1]), "\xff\xff\xff\xff\xff\xff\xff\xff")
			}
		}
		copy(dst[:n], Bytes(a[:]))
		dst, src = dst[n:], src[n:]
	}
}
