// Command gen writes the assembly of package memcopy.
package main

import (
	"github.com/mmcloughlin/avo/attr"
	x86 "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

func main() {
	x86.TEXT("streamLines", attr.NOSPLIT, "func(dst, src *byte, n int)")
	x86.Doc("streamLines copies n bytes, a positive multiple of 64, to an aligned dst. Later stores follow its own.")
	x86.Pragma("noescape")
	dst, src := x86.Load(x86.Param("dst"), x86.GP64()), x86.Load(x86.Param("src"), x86.GP64())
	n := x86.Load(x86.Param("n"), x86.GP64())
	x86.Label("loop")
	for at := 0; at < 64; at += 16 {
		v := x86.XMM()
		x86.MOVOU(operand.Mem{Base: src, Disp: at}, v)
		x86.MOVNTO(v, operand.Mem{Base: dst, Disp: at})
	}
	x86.ADDQ(operand.U8(64), src)
	x86.ADDQ(operand.U8(64), dst)
	x86.SUBQ(operand.U8(64), n)
	x86.JG(operand.LabelRef("loop"))
	x86.SFENCE()
	x86.RET()
	x86.Generate()
}
