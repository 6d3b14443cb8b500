package rpc

import "github.com/verbatim-rpc/verbatim/transports/mem"

// Alloc returns n bytes of page-aligned pool memory, with old contents, which a
// NIC can send from where it lies. Ordinary memory works too, and is copied once.
//
// The buffer is reference-counted. Fill it, use its Bytes in any number of messages,
// and Release it when their calls or Sends have returned. Unlike ordinary memory,
// it must not be written to again after a Send or a failed call, since the NIC may
// still be reading it; it returns to the pool only when that has ended.
func Alloc(n int) *mem.Buffer { return mem.Alloc(n) }
