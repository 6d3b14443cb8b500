package mem_test

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

func ExampleBuffer() {
	b := mem.Get(5)
	copy(b.Bytes(), "hello")

	b.Retain() // for a second user
	b.Release()
	fmt.Println(string(b.Bytes()))
	b.Release() // now it is the pool's again
	// Output: hello
}
