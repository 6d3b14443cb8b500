//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"unsafe"

	"github.com/ebitengine/purego"
)

// address returns where p points, for the library. The target must be the
// library's or on the heap, where Go does not move it, and be kept alive.
func address[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

// array views n elements that the library owns.
func array[T any](first *T, n int32) []T { return unsafe.Slice(first, n) }

// call runs a C function of up to three integer or pointer arguments. It does
// not allocate, because the arguments are already on the heap.
func (d *device) call(function, a, b, c uintptr) int32 {
	d.scratch.args = [3]uintptr{a, b, c}
	result, _, _ := purego.SyscallN(function, d.scratch.args[:]...)
	return int32(result)
}
