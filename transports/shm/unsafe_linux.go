package shm

import (
	"sync/atomic"
	"unsafe"
)

// word returns the eight bytes of b from offset on, which must be a multiple of 8.
func word(b []byte, offset int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer((*[8]byte)(b[offset:])))
}

// addressOf is for another process. Neither the heap's memory nor a mapping moves.
func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }
