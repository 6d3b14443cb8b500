package memcopy

import "golang.org/x/sys/cpu"

// Bulk is copy, for large slices that do not overlap. Where the processor copies strings fast it
// need not read the lines that it overwrites, and the runtime uses that only on some of those.
func Bulk(dst, src []byte) int {
	const least = 8 << 10
	n := min(len(dst), len(src))
	if n < least || !cpu.X86.HasERMS {
		return copy(dst, src)
	}
	moveString(&dst[0], &src[0], n)
	return n
}

//go:noescape
func moveString(dst, src *byte, n int)
