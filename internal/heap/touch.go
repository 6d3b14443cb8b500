package heap

import "unsafe"

const cacheLine = 64

// Touch reads each cache line of *p. The processor waits for many such reads at once, where
// code that uses the memory would wait for one after another.
func Touch[T any](p *T) { touch(unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(*p))) }

// touch is not inlined, so that its reads are not optimised away.
//
//go:noinline
func touch(b []byte) (sum byte) {
	for i := 0; i < len(b); i += cacheLine {
		sum += b[i]
	}
	return sum + b[len(b)-1]
}
