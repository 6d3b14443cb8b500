package serde_test

import (
	"fmt"
	"log"

	"github.com/verbatim-rpc/verbatim/serde"
	"github.com/verbatim-rpc/verbatim/serde/internal/fixture"
)

func ExampleMarshal() {
	buf, err := serde.Marshal(&fixture.Put{Key: "a", Version: 7})
	if err != nil {
		log.Fatal(err)
	}
	put, err := fixture.VerifyPut(buf)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(put.Version(), put)
	// Output: 7 {"key":"a","version":7}
}

func ExampleBuilder() {
	value := make([]byte, 1<<20)
	var b serde.Builder
	segments, err := b.Build(&fixture.Put{Key: "a", Value: value})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(segments), "segments; the second is the value itself:", &segments[1][0] == &value[0])
	// Output: 2 segments; the second is the value itself: true
}
