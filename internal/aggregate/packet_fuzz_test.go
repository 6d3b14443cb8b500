package aggregate

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/reduce"
)

// FuzzDatagrams gives the same datagrams to a root switch, a lower one and a worker. Each follows a
// byte with its size, and gets a good checksum. A switch must send only whole packets of its job to
// peers that it has, and keep to its memory. The worker must write only to its vector.
func FuzzDatagrams(f *testing.F) {
	const children = 3
	terms := Terms{Job: 7, Slots: 2, Piece: 16}
	datagram := func(child int, result bool, piece uint64) []byte {
		p := Packet{Job: terms.Job, Child: child, Result: result, piece: piece, typ: reduce.Float32, op: reduce.Sum, payload: make([]byte, terms.Piece)}
		b := p.encode(nil)
		return append([]byte{byte(len(b) - crc32.Size)}, b[:len(b)-crc32.Size]...)
	}
	f.Add(slices.Concat(datagram(0, false, 0), datagram(1, false, 0), datagram(2, false, 0), datagram(0, false, 0), datagram(0, true, 0), datagram(1, false, 4)))
	f.Add(slices.Concat(datagram(0, true, 1), datagram(0, true, 0), datagram(0, true, 2), datagram(3, false, 1)))
	f.Fuzz(func(t *testing.T, script []byte) {
		var switches []*Aggregator
		for _, place := range []int{Root, 1} {
			switches = append(switches, NewAggregator(terms, children, place, func(to int, b []byte) {
				if p, ok := Parse(b); !ok || p.Job != terms.Job || to >= children || p.Result != (to != Parent) || to == Parent && place == Root {
					t.Fatalf("the switch in place %d sent %x to %d", place, b, to)
				}
			}))
		}
		const size = 40
		memory, w := bytes.Repeat([]byte{1}, 2*size), NewWorker(terms, 0, time.Second)
		w.Start(memory[:size], reduce.Float32, reduce.Sum)
		for len(script) > 0 {
			b := slices.Clone(script[1:min(1+int(script[0]), len(script))])
			script = script[1+len(b):]
			for w.Poll(0) != nil {
				continue
			}
			p, ok := Parse(binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli)))
			if !ok {
				continue
			}
			w.Handle(0, p)
			for _, a := range switches {
				a.Handle(p)
				held := 0
				for _, s := range a.slots {
					for _, part := range s.parts {
						held += cap(part)
					}
				}
				if held > children*terms.Memory() {
					t.Fatalf("a switch holds %d bytes", held)
				}
			}
		}
		if bytes.Count(memory[size:], []byte{1}) != size || w.left < 0 {
			t.Errorf("the worker lacks %d results, and after its vector is %x", w.left, memory[size:])
		}
	})
}
