//go:build (!amd64 && !arm64) || purego

package reduce

var kernels [Types][Ops]kernel
