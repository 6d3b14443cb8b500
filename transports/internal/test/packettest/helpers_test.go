package packettest

import (
	"encoding/binary"
	"reflect"
	"testing"
)

const client, server = "client", "server"

var le, be = binary.LittleEndian, binary.BigEndian

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func want(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %.200v, want %.200v", got, want)
	}
}

// stripes returns bytes that are short in a recording, and still show their order.
func stripes(size, width int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(0x81 + i/width)
	}
	return b
}

// choices are the keys of an offer whose values are each end's own choice.
var choices = []string{"credits", "record_size", "chunk_size"}
