// Package heap does with the garbage collector's memory what Go has no words for: it
// takes it uncleared or on a page, says where a slice lies, prefetches it, and poisons it.
package heap

import "sync/atomic"

// PoisonByte fills released buffers under the race detector.
const PoisonByte = 0xDB

// Poison overwrites memory that must no longer be read.
func Poison(b []byte) {
	if len(b) == 0 {
		return
	}
	b[0] = PoisonByte
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
}

var ioOrder atomic.Uint32

// OrderIO shows the race detector that what is sent happens before what is received, as
// package syscall does. Links use raw system calls, or none.
func OrderIO() {
	if Poisons {
		ioOrder.Add(1)
	}
}
