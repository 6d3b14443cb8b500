package heap

import (
	"strings"
	"unsafe"
)

// PageSize is the alignment that devices and O_DIRECT ask for.
const PageSize = 4096

// Uninitialized returns n bytes that belong to the garbage collector, without
// the cost of zeroing them: for a large message, that is a pass over memory on
// the polling goroutine. The caller must overwrite every byte that it shows.
func Uninitialized(n int) []byte {
	if n < PageSize {
		return make([]byte, n)
	}
	// A strings.Builder is the one way in which the standard library hands out
	// memory uncleared. No string is left that could see it change.
	var b strings.Builder
	b.Grow(n)
	b.WriteByte(0)
	return unsafe.Slice(unsafe.StringData(b.String()), n)
}

// PageAligned returns n zero bytes that start on a page. The Go heap does not
// move them, and frees them only when no view of them is left.
func PageAligned(n int) []byte {
	b := make([]byte, n+PageSize)
	return b[ToNextPage(b):][:n:n]
}

// UninitializedPages is Uninitialized for bytes that start on a page.
func UninitializedPages(n int) []byte {
	b := Uninitialized(n + PageSize)
	return b[ToNextPage(b):][:n:n]
}

// ToNextPage returns how many bytes of b precede the first that starts a page.
func ToNextPage(b []byte) int { return int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % PageSize) }

// OffsetIn returns where part starts in whole, if it is not empty and lies there.
func OffsetIn(whole, part []byte) (offset int, inside bool) {
	distance := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole)))
	return int(distance), len(part) > 0 && len(part) <= len(whole) && distance <= uintptr(len(whole)-len(part))
}

// Overlap reports whether a and b share a byte.
func Overlap(a, b []byte) bool {
	if len(a) == 0 || len(b) == 0 {
		return false
	}
	_, aInB := OffsetIn(b, a[:1])
	_, bInA := OffsetIn(a, b[:1])
	return aInB || bInA
}
