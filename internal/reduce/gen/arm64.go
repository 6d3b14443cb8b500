package main

import (
	"bytes"
	"fmt"
)

// neon collects assembly for arm64.
type neon struct{ bytes.Buffer }

func (n *neon) line(format string, args ...any) { fmt.Fprintf(n, "\t"+format+"\n", args...) }

// opcodes has the instructions that Go's assembler lacks, all of the class "Advanced SIMD three
// same" and on whole registers, with zeros for the size and the operands.
var opcodes = map[string]uint32{
	"ADD": 0x4e208400, "MUL": 0x4e209c00, "ORN": 0x4ee01c00, "CMGT": 0x4e203400, "CMHI": 0x6e203400,
	"SMAX": 0x4e206400, "SMIN": 0x4e206c00, "UMAX": 0x6e206400, "UMIN": 0x6e206c00,
	"FADD": 0x4e20d400, "FMUL": 0x6e20dc00, "FMAX": 0x4e20f400, "FMIN": 0x4ea0f400, "FCMEQ": 0x4e20e400,
}

func (n *neon) word(name string, size, dst, a, b int) {
	n.line("WORD $%#08x // %s V%d, V%d, V%d", opcodes[name]|uint32(size<<22|b<<16|a<<5|dst), name, dst, a, b)
}

// The registers that a kernel uses beside its operands, which are V0 to V3.
const mask, evenA, evenB, scratch, high, one, bias = 4, 5, 6, 7, 16, 17, 18

func (n *neon) kernel(k kernel) {
	fmt.Fprintf(n, "\nTEXT ·%s(SB), NOSPLIT, $0-24\n", k.name())
	n.line("MOVD dst+0(FP), R0\n\tMOVD src+8(FP), R1\n\tMOVD n+16(FP), R2")
	if k.family == "BFloat" {
		for i, pattern := range []uint32{0xffff0000, 1, 0x7fff} {
			n.line("MOVD $%#x, R3\n\tVDUP R3, V%d.S4", pattern, high+i)
		}
	}
	n.WriteString("\nloop:\n")
	if k.name() == "productInt64" { // NEON has no such multiplication
		n.line("LDP (R0), (R3, R4)\n\tLDP.P 16(R1), (R5, R6)\n\tMUL R5, R3\n\tMUL R6, R4\n\tSTP.P (R3, R4), 16(R0)\n\tSUBS $16, R2")
	} else {
		n.line("VLD1 (R0), [V0.B16, V1.B16]\n\tVLD1.P 32(R1), [V2.B16, V3.B16]")
		n.combine(k, 0, 2)
		n.combine(k, 1, 3)
		n.line("VST1.P [V0.B16, V1.B16], 32(R0)\n\tSUBS $32, R2")
	}
	n.line("BNE loop\n\tRET")
}

// combine leaves its result in a.
func (n *neon) combine(k kernel, a, b int) {
	switch {
	case k.family == "BFloat":
		n.line("VSHL $16, V%d.S4, V%d.S4\n\tVSHL $16, V%d.S4, V%d.S4", a, evenA, b, evenB)
		n.line("VAND V%[3]d.B16, V%[1]d.B16, V%[1]d.B16\n\tVAND V%[3]d.B16, V%[2]d.B16, V%[2]d.B16", a, b, high)
		n.float(k, evenA, evenB)
		n.float(k, a, b)
		n.line("VSRI $16, V%d.S4, V%d.S4", evenA, a)
	case k.family == "Float":
		n.float(k, a, b)
	case k.bits == 64 && k.op != "sum":
		n.word(map[string]string{"Int": "CMGT", "Uint": "CMHI"}[k.family], k.width(), mask, a, b)
		n.line("%s V%d.B16, V%d.B16, V%d.B16", map[string]string{"min": "VBIT", "max": "VBIF"}[k.op], mask, b, a)
	default:
		names := map[string]string{"sumInt": "ADD", "productInt": "MUL", "minInt": "SMIN", "maxInt": "SMAX", "minUint": "UMIN", "maxUint": "UMAX"}
		n.word(names[k.op+k.family], k.width(), a, a, b)
	}
}

func (n *neon) float(k kernel, a, b int) {
	double := k.bits / 64
	n.word(map[string]string{"sum": "FADD", "product": "FMUL", "min": "FMIN", "max": "FMAX"}[k.op], double, a, a, b)
	n.word("FCMEQ", double, mask, a, a)
	if k.family == "BFloat" {
		n.line("VUSHR $16, V%d.S4, V%[2]d.S4\n\tVAND V%d.B16, V%[2]d.B16, V%[2]d.B16", a, scratch, one)
		n.word("ADD", 2, a, a, bias)
		n.word("ADD", 2, a, a, scratch)
	}
	n.word("ORN", 0, a, a, mask)
}
