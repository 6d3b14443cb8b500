//go:build (amd64 || arm64) && !purego

package reduce

import (
	"runtime"

	"golang.org/x/sys/cpu"
)

var kernels = func() [Types][Ops]kernel {
	if runtime.GOARCH == "amd64" && !cpu.X86.HasAVX2 {
		return [Types][Ops]kernel{}
	}
	// A sum or a product has the same bits with a sign as without.
	return [Types][Ops]kernel{
		Int8:     {sumInt8, productInt8, minInt8, maxInt8},
		Int16:    {sumInt16, productInt16, minInt16, maxInt16},
		Int32:    {sumInt32, productInt32, minInt32, maxInt32},
		Int64:    {sumInt64, productInt64, minInt64, maxInt64},
		Uint8:    {sumInt8, productInt8, minUint8, maxUint8},
		Uint16:   {sumInt16, productInt16, minUint16, maxUint16},
		Uint32:   {sumInt32, productInt32, minUint32, maxUint32},
		Uint64:   {sumInt64, productInt64, minUint64, maxUint64},
		Float32:  {sumFloat32, productFloat32, minFloat32, maxFloat32},
		Float64:  {sumFloat64, productFloat64, minFloat64, maxFloat64},
		BFloat16: {sumBFloat16, productBFloat16, minBFloat16, maxBFloat16},
	}
}()
