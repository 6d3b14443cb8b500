package rpc_test

import (
	"runtime"
	"testing"
	"weak"
)

// A gather list that grew while a message was sent must not keep that message alive.
func TestIdleConnectionKeepsNoMessage(t *testing.T) {
	over(t, allTransports, func(t *testing.T, transport string) {
		c := dial(serve(t, notes{}), transport)
		for _, size := range []int{64 * kib, mib, 4 * mib} {
			data := make([]byte, size)
			request, reply := weak.Make(&data[0]), weak.Make(&must(c.Unary(bounded(t), &note{Data: data})).Data()[0])
			eventually(t, "the request and the reply are collected", func() bool {
				runtime.GC()
				return request.Value() == nil && reply.Value() == nil
			})
		}
	})
}
