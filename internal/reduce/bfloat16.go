package reduce

import (
	"encoding/binary"
	"math"
)

// Widen returns the value of a bfloat16, which is the upper half of a float32.
func Widen(b uint16) float32 { return math.Float32frombits(uint32(b) << 16) }

// Narrow rounds to the nearest bfloat16, and a tie to the even one.
func Narrow(f float32) uint16 {
	if math.IsNaN(float64(f)) {
		return math.MaxUint16
	}
	bits := math.Float32bits(f)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

func loopBFloat16(dst, src []byte, o Op) {
	for i := 0; i+2 <= len(src); i += 2 {
		a, b := binary.NativeEndian.Uint16(dst[i:]), binary.NativeEndian.Uint16(src[i:])
		binary.NativeEndian.PutUint16(dst[i:], Narrow(combine(Widen(a), Widen(b), o)))
	}
}
