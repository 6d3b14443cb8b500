package reduce

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// awkward returns bytes that make many zeros, infinities, NaNs and extremes of every type.
func awkward(random *rand.Rand, n int) []byte {
	patterns := [][]byte{{0, 0}, {0, 0}, {0, 0x80}, {0x80, 0x7f}, {0x80, 0xff}, {0xf0, 0x7f}, {0xff, 0xff}, {0xff, 0x7f}, {0x80, 0x3f}}
	var b []byte
	for len(b) < n {
		b = append(b, patterns[random.IntN(len(patterns))]...)
		if random.IntN(3) == 0 {
			b = append(b, byte(random.Uint32()), byte(random.Uint32()))
		}
	}
	return b[:n]
}

func TestKernelsEqualThePlainLoopsInEitherOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for typ := range Types {
		for op := range Ops {
			for _, length := range []int{0, 1, 3, 31, 32, 33, 20011} {
				n := length * typ.Size()
				a, b := awkward(random, n+8), awkward(random, n)
				want := slices.Clone(a)
				plain[typ](want[:n], b, op)
				got, swapped := append([]byte{0}, a...)[1:], slices.Clone(b)
				Into(got, b, typ, op)
				Into(swapped, a[:n], typ, op)
				if !bytes.Equal(got, want) || !bytes.Equal(swapped, want[:n]) {
					t.Errorf("the %v of %d %v differs", op, length, typ)
				}
			}
		}
	}
}

func expect[T any](t *testing.T, typ Type, a, b T, results ...T) {
	t.Helper()
	for op, want := range results {
		got := slices.Repeat([]T{a}, 35)
		Into(Bytes(got), Bytes(slices.Repeat([]T{b}, 35)), typ, Op(op))
		if !bytes.Equal(Bytes(got), Bytes(slices.Repeat([]T{want}, 35))) {
			t.Errorf("the %v of the %v %v and %v is %v, not %v", Op(op), typ, a, b, got, want)
		}
	}
}

func TestKnownResults(t *testing.T) {
	minusZero, nan := math.Copysign(0, -1), math.Float64frombits(math.MaxUint64)
	expect[int8](t, Int8, 100, -3, 97, -44, -3, 100)
	expect[uint16](t, Uint16, 65535, 2, 1, 65534, 2, 65535)
	expect[int64](t, Int64, 1<<33+1, -1<<20, 1<<33+1-1<<20, -1<<53-1<<20, -1<<20, 1<<33+1)
	expect[uint64](t, Uint64, 1<<63, 3, 1<<63+3, 1<<63, 3, 1<<63)
	expect[float32](t, Float32, 1.5, -4, -2.5, -6, -4, 1.5)
	expect(t, Float64, 0, minusZero, 0, minusZero, minusZero, 0)
	expect(t, Float64, 1, math.NaN(), nan, nan, nan, nan)
	// With eight bits of precision, 257 and 259 are ties.
	expect(t, BFloat16, Narrow(256), Narrow(1), 0x4380, 0x4380, 0x3f80, 0x4380)
	expect(t, BFloat16, Narrow(256), Narrow(3), 0x4382, 0x4440, 0x4040, 0x4380)
}

func BenchmarkSum(b *testing.B) {
	dst, src := make([]byte, 128<<10), make([]byte, 128<<10)
	for _, typ := range []Type{Float32, BFloat16} {
		for name, into := range map[string]func(){
			"vector": func() { Into(dst, src, typ, Sum) }, "plain": func() { plain[typ](dst, src, Sum) },
		} {
			b.Run(typ.String()+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(len(src)))
				for b.Loop() {
					into()
				}
			})
		}
	}
}
