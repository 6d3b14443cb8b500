package softroce_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// FuzzReadsAndWrites plays the peer of a queue pair that exposes two windows, and of one that READs.
// A step is eight bytes: an opcode, flags, a PSN, a key, an address and a length in the RETH, the size
// of the payload, and a wait. No byte may change outside the writable window and the READs' own memory,
// and none may leave but those of the readable window.
func FuzzReadsAndWrites(f *testing.F) {
	const (
		mtu, unit, size       = 256, 16, 3 * 256
		readKey, writeKey     = 1, 2
		toReader, withdraws   = 1, 2
		secret, public, given = 0xa5, 0x11, 0x22
	)
	step := func(op roce.Opcode, flags, psn, key, address, length, payload byte) []byte {
		return []byte{byte(op), flags, psn, key, address, length, payload, 1}
	}
	for i := range modes {
		f.Add(uint8(i), slices.Concat(
			step(roce.WriteOnly, 0, 0, writeKey, 1, 16, 16), step(roce.ReadRequest, 0, 1, readKey, 0, 48, 0),
			step(roce.WriteFirst, 0, 4, writeKey, 0, 40, 16), step(roce.WriteMiddle, 0, 5, 0, 0, 0, 16), step(roce.WriteLast, withdraws, 6, 0, 0, 0, 8),
			step(roce.ReadResponseFirst, toReader, 0, 0, 0, 0, 16), step(roce.ReadResponseMiddle, toReader, 1, 0, 0, 0, 16),
			step(roce.ReadResponseLast, toReader, 2, 0, 0, 0, 16),
		))
		f.Add(uint8(i), slices.Concat(step(roce.ReadRequest, 0, 0, readKey, 47, 2, 0), step(roce.Acknowledge, toReader, 0, byte(roce.NAKRemoteAccess), 0, 0, 0)))
	}
	f.Fuzz(func(t *testing.T, which uint8, script []byte) {
		m, r := modes[int(which)%len(modes)], newRig(t, 1)
		memory := bytes.Repeat([]byte{secret}, 7*size)
		readable, writable, local := memory[size:][:size], memory[3*size:][:size], memory[5*size:][:size]
		copy(readable, bytes.Repeat([]byte{public}, size))
		want := bytes.Clone(memory)

		domain, err := r.b.NewDomain()
		r.must(err)
		_, err = domain.Expose(readable, 0, true, false)
		r.must(err)
		window, err := domain.Expose(writable, 0, false, true)
		r.must(err)
		cq, err := r.b.NewCQ(2)
		r.must(err)
		responder, err := r.b.NewQP(verbs.QPConfig{Type: verbs.RC, CQ: cq, Limits: verbs.Limits{SendDepth: 1, RecvDepth: 1, SendSGEs: 1}, Domain: domain})
		r.must(err)
		reader := r.b.newEnd(verbs.RC)
		for _, qp := range []verbs.QP{responder, reader} {
			r.must(qp.Connect(connection(t, m, r.a, 1, func(c *verbs.Connection) { c.MTU, c.Reads = mtu, 4 })))
		}
		_, err = reader.PostSend([]verbs.Send{{Op: verbs.OpRead, Gather: []verbs.SGE{{Data: local}}, Signaled: true}})
		r.must(err)
		r.b.filter.pass = func(packet []byte) bool {
			// An extended header may echo the peer's stamp, which is too short to look like this.
			if bytes.Contains(packet, bytes.Repeat([]byte{secret}, 8)) {
				t.Errorf("it sent %x", packet)
			}
			return false
		}
		r.turn()

		peer, open := r.a.host.Addr(), true
		for steps := 0; len(script) >= 8 && steps < 32; steps, script = steps+1, script[8:] {
			op, flags := roce.Opcode(script[0]&31), script[1]
			if flags&withdraws != 0 && open {
				r.must(window.Close())
				open = false
				copy(want[3*size:], writable)
			}
			body := m.sendBody(roce.Placement{Stamp: 1}, nil)
			switch op {
			case roce.WriteFirst, roce.WriteOnly, roce.ReadRequest:
				body = roce.RETH{Key: uint32(script[3]), Address: uint64(int8(script[4])) * unit, Length: uint32(int8(script[5])) * unit}.Append(body)
			case roce.ReadResponseFirst, roce.ReadResponseLast, roce.ReadResponseOnly:
				body = roce.AETH{}.Append(body)
			case roce.Acknowledge:
				body = m.ackBody(roce.Syndrome(script[3]))
			}
			body = append(body, bytes.Repeat([]byte{given}, unit*int(script[6]%32))...)
			h := roce.BTH{Opcode: m.opcode(op), AckReq: flags&4 != 0, DestQP: uint32(responder.Num()), PSN: roce.PSN(startPSN).Add(uint64(int8(script[2])))}
			if flags&toReader != 0 {
				h.DestQP = uint32(reader.Num())
			}
			r.b.inject(peer, forge(peer, r.b.host.Addr(), h, body[:max(len(body)-int(flags>>3), 0)]))
			r.runFor(time.Duration(script[7]%16) * 100 * time.Microsecond)
		}

		if open {
			copy(want[3*size:], writable)
		}
		copy(want[5*size:], local)
		if !bytes.Equal(memory, want) {
			t.Error("memory that is not the peer's to write has changed")
		}
		if len(reader.done) > 0 && reader.done[0].Status == verbs.Success && bytes.Contains(local, []byte{secret}) {
			t.Error("the READ succeeded with a hole in it")
		}
	})
}
