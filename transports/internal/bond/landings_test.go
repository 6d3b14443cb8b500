package bond

import (
	"bytes"
	"errors"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A fullEnd has no place for a chunk until it has received a record.
type fullEnd struct {
	transports.Endpoint // nil
	place, landed       []byte
}

func (e *fullEnd) NextLanding() ([]byte, *mem.Buffer) { return e.place, nil }

func (e *fullEnd) Receive([]byte) error {
	e.place = make([]byte, fuzzedChunk)
	return nil
}

func (e *fullEnd) Landed(n int) error {
	e.landed = e.place[:n]
	return nil
}

func TestAfterAFailureAChunkWaitsForTheRecordThatItOvertook(t *testing.T) {
	b, end := New(new(wheel.Wheel), func(error) {}), new(fullEnd)
	var members [3]transports.Endpoint
	for number := range members {
		members[number], _ = b.Join(number, new(scriptedPort), func(*arenas.Arena) bool { return false })
	}
	b.Attach(end)
	members[0].Closed(transports.ErrDeadPath)
	record := func(kind byte) []byte { return append([]byte{kind}, make([]byte, headerSize-1+8)...) } // its numbers are 0
	chunk := []byte("ahead")

	err := members[2].Receive(record(kindChunks))
	into, _ := members[2].NextLanding()
	err = errors.Join(err, members[2].Landed(copy(into, chunk)), members[1].Receive(record(kindData)), b.cause)
	if err != nil || !bytes.Equal(end.landed, chunk) {
		t.Errorf("the endpoint got %q, and the bond has the error %v", end.landed, err)
	}
}
