//go:build !amd64 && !arm64

package heap

import "unsafe"

func prefetch(unsafe.Pointer, uintptr) {}

func prefetchLines([]uintptr) {}
