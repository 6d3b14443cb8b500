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

// Messages that start with their size can follow one another in a file.
func ExampleMarshalSizePrefixed() {
	var file []byte
	for _, key := range []string{"a", "b"} {
		record, err := serde.MarshalSizePrefixed(&fixture.Put{Key: key})
		if err != nil {
			log.Fatal(err)
		}
		file = append(file, record...)
	}

	for len(file) > 0 {
		table, rest, err := fixture.TypeOfPut.VerifySizePrefixed(file)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(fixture.PutView(table).Key())
		file = rest
	}
	// Output:
	// a
	// b
}

// A damaged message is refused, with the field that is at fault.
func ExampleType_Verify() {
	buf, err := serde.Marshal(&fixture.Put{Key: "a"})
	if err != nil {
		log.Fatal(err)
	}
	buf[len(buf)-1] = '!'
	_, err = fixture.TypeOfPut.Verify(buf)
	fmt.Println(err)
	// Output: invalid fixture.Put: field key: string at byte 20 lacks its terminating zero
}

func ExampleStrings_String() {
	buf, err := serde.Marshal(&fixture.All{
		Names: []string{"a", "b"}, Flags: []bool{true}, Levels: []fixture.Level{fixture.LevelLow}, Puts: []*fixture.Put{{Key: "k"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	all, err := fixture.VerifyAll(buf)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(all.Names(), all.Flags(), all.Levels(), all.Puts(), all.Boxes())
	// Output: [a b] [true] [Low] [{"key":"k"}] []
}
