//go:build !linux

package spin

import "runtime"

// yield offers the core to another goroutine.
func yield() { runtime.Gosched() }
