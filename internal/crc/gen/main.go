// Command gen writes the assembly of package crc.
package main

import (
	"hash/crc32"

	"github.com/mmcloughlin/avo/attr"
	x86 "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const block, ways = 64, 4

// power returns x^n modulo the CRC's polynomial, in the order of bits that carry-less multiplication needs.
func power(n int) uint64 {
	p := uint32(1 << 31)
	for range n {
		p = p>>1 ^ crc32.IEEE&-(p&1)
	}
	return uint64(p) << 1
}

// factors loads those that move each 16 bytes of a vector so many bytes on.
func factors(name string, distance int) reg.VecVirtual {
	data, v := x86.GLOBL(name, attr.RODATA|attr.NOPTR), x86.ZMM()
	x86.DATA(0, operand.U64(power(8*distance+32)))
	x86.DATA(8, operand.U64(power(8*distance-32)))
	x86.VBROADCASTI32X4(data, v)
	return v
}

// step moves sum on by factors, and adds next.
func step(sum, factors, next operand.Op) {
	const xor3 = 0x96
	high := x86.ZMM()
	x86.VPCLMULQDQ(operand.U8(0x11), factors, sum, high)
	x86.VPCLMULQDQ(operand.U8(0x00), factors, sum, sum)
	x86.VPTERNLOGD(operand.U8(xor3), next, high, sum)
}

func main() {
	x86.TEXT("fold", attr.NOSPLIT, "func(first *[64]byte, rest []byte)")
	x86.Doc("fold replaces first by a block with the remainder of first and rest, which is whole blocks.")
	x86.Pragma("noescape")
	first := operand.Mem{Base: x86.Load(x86.Param("first"), x86.GP64())}
	rest, left := operand.Mem{Base: x86.Load(x86.Param("rest").Base(), x86.GP64())}, x86.Load(x86.Param("rest").Len(), x86.GP64())
	advance := func(n int) {
		x86.ADDQ(operand.U32(n), rest.Base)
		x86.SUBQ(operand.U32(n), left)
	}
	jumpIfUnder := func(n int, label string) {
		x86.CMPQ(left, operand.U32(n))
		x86.JB(operand.LabelRef(label))
	}
	var sums [ways]reg.VecVirtual
	for i := range sums {
		sums[i] = x86.ZMM()
	}
	near, far := factors("near", block), factors("far", ways*block)
	x86.VMOVDQU64(first, sums[0])
	jumpIfUnder((ways-1)*block, "single")
	for i, sum := range sums[1:] {
		x86.VMOVDQU64(rest.Offset(i*block), sum)
	}
	advance((ways - 1) * block)

	x86.Label("several")
	jumpIfUnder(ways*block, "join")
	for i, sum := range sums {
		step(sum, far, rest.Offset(i*block))
	}
	advance(ways * block)
	x86.JMP(operand.LabelRef("several"))

	x86.Label("join")
	for _, sum := range sums[1:] {
		step(sums[0], near, sum)
	}

	x86.Label("single")
	jumpIfUnder(block, "done")
	step(sums[0], near, rest)
	advance(block)
	x86.JMP(operand.LabelRef("single"))

	x86.Label("done")
	x86.VMOVDQU64(sums[0], first)
	x86.VZEROUPPER()
	x86.RET()
	x86.Generate()
}
