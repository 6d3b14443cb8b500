//go:build amd64 || arm64

package heap

import "unsafe"

//go:noescape
func prefetch(p unsafe.Pointer, size uintptr)

//go:noescape
func prefetchLines(lines []uintptr)
