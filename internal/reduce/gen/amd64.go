package main

import (
	"github.com/mmcloughlin/avo/attr"
	x86 "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// An instruction takes two sources, and then its destination.
type instruction = func(...operand.Op)

func avx2(k kernel) {
	x86.TEXT(k.name(), attr.NOSPLIT, "func(dst, src *byte, n int)")
	x86.Pragma("noescape")
	dst, src := x86.Load(x86.Param("dst"), x86.GP64()), x86.Load(x86.Param("src"), x86.GP64())
	n, at := x86.Load(x86.Param("n"), x86.GP64()), x86.GP64()
	x86.XORQ(at, at)
	combine := combiner(k)
	x86.Label("loop")
	// Another core has just written src, and a large dst is in no cache.
	x86.PREFETCHT0(operand.Mem{Base: src, Index: at, Scale: 1, Disp: 2048})
	x86.PREFETCHT0(operand.Mem{Base: dst, Index: at, Scale: 1, Disp: 2048})
	a, b := x86.YMM(), x86.YMM()
	x86.VMOVDQU(operand.Mem{Base: dst, Index: at, Scale: 1}, a)
	x86.VMOVDQU(operand.Mem{Base: src, Index: at, Scale: 1}, b)
	x86.VMOVDQU(combine(a, b), operand.Mem{Base: dst, Index: at, Scale: 1})
	x86.ADDQ(operand.U8(32), at)
	x86.CMPQ(at, n)
	x86.JB(operand.LabelRef("loop"))
	x86.VZEROUPPER()
	x86.RET()
}

// apply emits an instruction into a new register.
func apply(i instruction, sources ...operand.Op) operand.Op {
	result := x86.YMM()
	i(append(sources, result)...)
	return result
}

// three and four adapt the instructions that avo declares with a fixed number of operands.
func three(i func(a, b, c operand.Op)) instruction {
	return func(o ...operand.Op) { i(o[0], o[1], o[2]) }
}

func four(i func(a, b, c, d operand.Op)) instruction {
	return func(o ...operand.Op) { i(o[0], o[1], o[2], o[3]) }
}

var or, and, xor = three(x86.VPOR), three(x86.VPAND), three(x86.VPXOR)

// constant fills a register with a pattern.
func constant(pattern uint64) reg.VecVirtual {
	scalar, v := x86.GP64(), x86.YMM()
	x86.MOVQ(operand.U64(pattern), scalar)
	x86.VMOVQ(scalar, v.AsX())
	x86.VPBROADCASTQ(v.AsX(), v)
	return v
}

type combination = func(a, b operand.Op) operand.Op

// combiner emits what comes before the loop, and returns what emits its body.
func combiner(k kernel) combination {
	switch {
	case k.family == "BFloat":
		return bfloat(k.op)
	case k.family == "Float":
		return func(a, b operand.Op) operand.Op {
			result, nan := float(k.op, k.bits, a, b)
			return apply(or, result, nan)
		}
	case k.name() == "productInt8":
		low := constant(0x00ff00ff00ff00ff)
		return func(a, b operand.Op) operand.Op {
			even := apply(and, apply(x86.VPMULLW, a, b), low)
			odd := apply(x86.VPMULLW, apply(x86.VPSRLW, operand.U8(8), a), apply(three(x86.VPANDN), b, low))
			return apply(or, even, odd)
		}
	case k.name() == "productInt64":
		return func(a, b operand.Op) operand.Op {
			cross := func(a, b operand.Op) operand.Op { return apply(x86.VPMULUDQ, apply(x86.VPSRLQ, operand.U8(32), a), b) }
			high := apply(x86.VPSLLQ, operand.U8(32), apply(x86.VPADDQ, cross(a, b), cross(b, a)))
			return apply(x86.VPADDQ, high, apply(x86.VPMULUDQ, a, b))
		}
	case k.bits == 64 && k.op != "sum":
		return extreme64(k)
	}
	i := map[string][]instruction{
		"sumInt":     {x86.VPADDB, x86.VPADDW, x86.VPADDD, x86.VPADDQ},
		"productInt": {nil, x86.VPMULLW, x86.VPMULLD},
		"minInt":     {x86.VPMINSB, x86.VPMINSW, x86.VPMINSD},
		"maxInt":     {x86.VPMAXSB, x86.VPMAXSW, x86.VPMAXSD},
		"minUint":    {x86.VPMINUB, x86.VPMINUW, x86.VPMINUD},
		"maxUint":    {x86.VPMAXUB, x86.VPMAXUW, x86.VPMAXUD},
	}[k.op+k.family][k.width()]
	return func(a, b operand.Op) operand.Op { return apply(i, a, b) }
}

// extreme64 makes do with a signed comparison, which is all that AVX2 has at that width.
func extreme64(k kernel) combination {
	signed := func(v operand.Op) operand.Op { return v }
	if k.family == "Uint" {
		sign := constant(1 << 63)
		signed = func(v operand.Op) operand.Op { return apply(xor, v, sign) }
	}
	return func(a, b operand.Op) operand.Op {
		aIsGreater := apply(x86.VPCMPGTQ, signed(b), signed(a))
		if k.op == "min" {
			a, b = b, a
		}
		return apply(four(x86.VPBLENDVB), aIsGreater, a, b)
	}
}

// float returns the result, and a mask of the elements in which that should be NaN.
func float(op string, bits int, a, b operand.Op) (result, nan operand.Op) {
	const unordered = operand.U8(3)
	of := map[int]map[string]instruction{
		32: {"sum": x86.VADDPS, "product": x86.VMULPS, "min": x86.VMINPS, "max": x86.VMAXPS, "compare": x86.VCMPPS},
		64: {"sum": x86.VADDPD, "product": x86.VMULPD, "min": x86.VMINPD, "max": x86.VMAXPD, "compare": x86.VCMPPD},
	}[bits]
	result = apply(of[op], a, b)
	if op == "sum" || op == "product" {
		return result, apply(of["compare"], unordered, result, result)
	}
	// Of two zeros these instructions return the second, so both orders are merged.
	merge := map[string]instruction{"min": or, "max": and}[op]
	return apply(merge, result, apply(of[op], b, a)), apply(of["compare"], unordered, a, b)
}

// bfloat treats the even and the odd elements as two vectors of float32.
func bfloat(op string) combination {
	const half = operand.U8(16)
	high, one, bias := constant(0xffff0000ffff0000), constant(0x0000000100000001), constant(0x00007fff00007fff)
	rounded := func(a, b operand.Op) operand.Op {
		result, nan := float(op, 32, a, b)
		odd := apply(and, apply(x86.VPSRLD, half, result), one)
		return apply(or, apply(x86.VPADDD, apply(x86.VPADDD, result, bias), odd), nan)
	}
	return func(a, b operand.Op) operand.Op {
		even := rounded(apply(x86.VPSLLD, half, a), apply(x86.VPSLLD, half, b))
		odd := rounded(apply(and, a, high), apply(and, b, high))
		return apply(or, apply(x86.VPSRLD, half, even), apply(and, odd, high))
	}
}
