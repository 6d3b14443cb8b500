#include "textflag.h"

// func prefetch(p unsafe.Pointer, size uintptr)
TEXT ·prefetch(SB), NOSPLIT, $0-16
	MOVQ p+0(FP), AX
	MOVQ size+8(FP), CX
	ADDQ AX, CX
	ANDQ $-64, AX

line:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	CMPQ       AX, CX
	JB         line
	RET

// func prefetchLines(lines []uintptr)
TEXT ·prefetchLines(SB), NOSPLIT, $0-24
	MOVQ lines_base+0(FP), AX
	MOVQ lines_len+8(FP), CX
	JMP  test

line:
	MOVQ       (AX), DX
	PREFETCHT0 (DX)
	ADDQ       $8, AX

test:
	SUBQ $1, CX
	JGE  line
	RET
