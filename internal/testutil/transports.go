package testutil

import (
	"runtime"
	"slices"
)

// Transports returns those of the named transports that this system has. Only Linux has shm.
func Transports(names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return name == "shm" && runtime.GOOS != "linux" })
}
