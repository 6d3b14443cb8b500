package softroce_test

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

func (m mode) opcode(op roce.Opcode) roce.Opcode {
	if m.extended() {
		return op | roce.Extended
	}
	return op
}

func (m mode) sendBody(at roce.Placement, payload []byte) []byte {
	if m.extended() {
		return append(at.Append(nil), payload...)
	}
	return payload
}

func (m mode) ackBody(syndrome roce.Syndrome) []byte {
	body := roce.AETH{Syndrome: syndrome}.Append(nil)
	if m.extended() {
		return roce.Echo{}.Append(body)
	}
	return body
}

func TestBadPacketsAreCountedAndDropped(t *testing.T) {
	inEachMode(t, func(t *testing.T, m mode) {
		r := newRig(t, 1)
		x, y := r.pair(m)
		peer, own := r.a.host.Addr(), r.b.host.Addr()
		header := func(op roce.Opcode, ahead uint64) roce.BTH {
			return roce.BTH{Opcode: op, DestQP: uint32(y.Num()), PSN: roce.PSN(startPSN).Add(ahead)}
		}
		build := func(op roce.Opcode, ahead uint64, body []byte) []byte {
			return forge(peer, own, header(op, ahead), body)
		}
		payload := func(n int) []byte { return m.sendBody(roce.Placement{}, r.bytes(n)) }
		only, ack := m.opcode(roce.SendOnly), m.opcode(roce.Acknowledge)
		changed := func(at int, bits byte) []byte {
			packet := build(only, 0, payload(100))
			packet[at] ^= bits
			return packet
		}

		type bad struct {
			name   string
			from   netip.AddrPort
			packet []byte
			want   softroce.Counters
		}
		malformed, corrupt, stray := softroce.Counters{Malformed: 1}, softroce.Counters{Corrupt: 1}, softroce.Counters{Stray: 1}
		stranger, neighbour := netip.MustParseAddrPort("10.9.9.9:49152"), netip.AddrPortFrom(peer.Addr(), 9)
		tests := []bad{
			{"empty", peer, nil, malformed},
			{"short", peer, build(only, 0, nil)[:12], malformed},
			{"odd length", peer, append(build(only, 0, payload(8)), 0), malformed},
			{"version", peer, changed(1, 0x01), malformed},
			{"partition", peer, changed(3, 0x01), malformed},
			{"trimmed flag on a whole packet", peer, changed(4, 0x03), malformed},
			{"over any MTU", peer, build(only, 0, payload(8192)), malformed},
			{"over the MTU", peer, build(only, 0, payload(testMTU+1)), malformed},
			{"short first packet", peer, build(m.opcode(roce.SendFirst), 0, payload(8)), malformed},
			{"last without first", peer, build(m.opcode(roce.SendLast), 0, payload(8)), malformed},
			{"before the first PSN", peer, build(only, 1<<24-1, payload(8)), malformed},
			{"RDMA WRITE", peer, build(0x0a, 0, payload(32)), malformed},
			{"datagram", peer, build(roce.UDSendOnly, 0, payload(32)), malformed},
			{"other mode's opcode", peer, build(only^roce.Extended, 0, payload(32)), malformed},
			{"ACK of nothing sent", peer, build(ack, 0, m.ackBody(roce.ACK)), malformed},
			{"ACK without AETH", peer, build(ack, 0, nil), malformed},
			{"reserved syndrome", peer, build(ack, 0, m.ackBody(0x40)), malformed},
			{"empty trim notice", peer, build(roce.TrimNotice, 0, nil), malformed},
			{"changed payload", peer, changed(60, 0x10), corrupt},
			{"changed PSN", peer, changed(11, 0x01), corrupt},
			{"unknown queue pair", peer, changed(7, 0x01), stray},
			{"other address", stranger, forge(stranger, own, header(only, 0), payload(8)), stray},
		}
		if m.softPeer {
			tests = append(tests, bad{"other port", neighbour, forge(neighbour, own, header(only, 0), payload(8)), stray})
		}
		if m == irn || m == dcp {
			middle := m.opcode(roce.SendMiddle)
			at := func(message, offset uint32) []byte {
				return m.sendBody(roce.Placement{Message: message, Offset: offset}, r.bytes(testMTU))
			}
			tests = append(tests,
				bad{"no placement", peer, build(only, 0, r.bytes(8)), malformed},
				bad{"beyond the span", peer, build(only, 1<<20, payload(8)), malformed},
				bad{"wrong message", peer, build(only, 0, at(1, 0)), malformed},
				bad{"offset within a packet", peer, build(middle, 1, at(0, 4)), malformed},
				bad{"offset before the first PSN", peer, build(middle, 1, at(0, 2*testMTU)), malformed},
				bad{"first packet at an offset", peer, build(only, 1, at(0, testMTU)), malformed},
				bad{"whole message ahead of its turn", peer, build(only, 5, at(0, 0)), malformed},
			)
		}

		message := r.bytes(4 * testMTU)
		into := y.recv(1, len(message))
		for _, test := range tests {
			before := r.b.Counters()
			r.b.inject(test.from, test.packet)
			r.runFor(time.Millisecond)
			after := r.b.Counters()
			got := softroce.Counters{
				Malformed: after.Malformed - before.Malformed, Corrupt: after.Corrupt - before.Corrupt, Stray: after.Stray - before.Stray,
			}
			if got != test.want || len(y.done) > 0 {
				t.Fatalf("%s: counted %+v, want %+v; completed %+v", test.name, got, test.want, y.done)
			}
		}
		x.send(2, message)
		y.expect(1, verbs.Success)
		if !bytes.Equal(into, message) {
			t.Error("the next message changed")
		}
		x.expect(2, verbs.Success)
		y.transfer(x, 4*testMTU)
		if resent := x.Stats().Retransmissions + y.Stats().Retransmissions; resent != 0 {
			t.Errorf("%d packets were resent", resent)
		}
	})
}

// The ICRC is weaker here than on a NIC, since it must also give away the IPv4
// identification.
func TestNoFlippedBitGetsThrough(t *testing.T) {
	r := newRig(t, 1)
	e := r.b.newEnd(verbs.UD)
	e.recv(1, verbs.PrefixSize+4096)
	peer := r.a.host.Addr()
	body := append(roce.DETH{QKey: verbs.QKey}.Append(nil), r.bytes(4096)...)
	packet := forge(peer, r.b.host.Addr(), roce.BTH{Opcode: roce.UDSendOnly, DestQP: uint32(e.Num())}, body)
	for bit := range 8 * len(packet) {
		if bit/8 == 4 {
			continue // switches may change this byte, so the ICRC leaves it out
		}
		packet[bit/8] ^= 1 << (bit % 8)
		r.b.inject(peer, packet)
		packet[bit/8] ^= 1 << (bit % 8)
		e.poll()
		if len(e.done) > 0 {
			t.Fatalf("a datagram arrived with bit %d flipped", bit)
		}
	}
	r.b.inject(peer, packet)
	e.expect(1, verbs.Success)
}

func TestBadDatagrams(t *testing.T) {
	r := newRig(t, 1)
	e := r.b.newEnd(verbs.UD)
	peer := r.a.host.Addr()
	datagram := func(op roce.Opcode, key uint32, size int) []byte {
		h := roce.BTH{Opcode: op, DestQP: uint32(e.Num()), Trimmable: true}
		return forge(peer, r.b.host.Addr(), h, append(roce.DETH{QKey: key, SourceQP: 7}.Append(nil), noise[:size]...))
	}
	r.b.inject(peer, datagram(roce.UDSendOnly, verbs.QKey, 8))
	into := e.recv(1, verbs.PrefixSize+200)
	r.b.inject(peer, datagram(roce.UDSendOnly, verbs.QKey+1, 8))
	r.b.inject(peer, datagram(roce.SendOnly, verbs.QKey, 8))
	r.b.inject(peer, datagram(roce.UDSendOnly, verbs.QKey, 201))
	r.b.inject(peer, forge(peer, r.b.host.Addr(), roce.BTH{Opcode: roce.UDSendOnly, DestQP: uint32(e.Num())}, nil))
	if got, want := r.b.Counters(), (softroce.Counters{NoReceive: 1, Malformed: 4}); got != want {
		t.Errorf("counted %+v, want %+v", got, want)
	}

	trimmed, _ := roce.Trim(datagram(roce.UDSendOnly, verbs.QKey, 1000))
	r.b.inject(peer, trimmed)
	c := e.expect(1, verbs.Success)
	if !c.Trimmed || c.SourceQP != 7 || !bytes.Equal(into[verbs.PrefixSize:c.Length], noise[:roce.TrimmedSize-roce.BTHSize-roce.DETHSize]) {
		t.Errorf("a trimmed datagram completed as %+v", c)
	}
}

// A step of FuzzPackets is these bytes, and then up to 31 that start the body.
const (
	stepOpcode = iota
	stepFlags
	stepPSN
	stepFill // the body goes on with this many 32-byte blocks
	stepWait // in units of 100 µs
	stepLength
	stepSize
)

// withController has a connection run a controller, and the extensions that it needs.
func withController(t testing.TB, name string) tweak {
	return func(c *verbs.Connection) {
		algorithm, err := cc.Lookup(name)
		if err == nil {
			c.Flow.Controller, err = algorithm.New(cc.Path{MTU: cc.Bytes(c.MTU), RTT: c.Flow.Path.RTT, MaxWindow: 128 << 10}, nil)
		}
		if err != nil {
			t.Fatal(err)
		}
		c.Flow.Telemetry = algorithm.Needs&cc.SignalTelemetry != 0
		_, steers := c.Flow.Controller.(cc.Steerer)
		c.Flow.Multipath = steers && c.Flow.Recovery.Selective
	}
}

// FuzzPackets plays the peer of a queue pair that has work pending both ways.
// Whatever it says, the device must not panic or spin, show memory that nobody
// wrote, lose a completion, or fail its other connection.
func FuzzPackets(f *testing.F) {
	step := func(op roce.Opcode, flags, psn, fill byte, body []byte) []byte {
		return append([]byte{byte(op), flags, psn, fill, 1, byte(len(body))}, body...)
	}
	controllers := cc.Names()
	for i, m := range modes {
		at := func(offset uint32) []byte { return m.sendBody(roce.Placement{Offset: offset, Stamp: 1}, nil) }
		ack := m.opcode(roce.Acknowledge)
		script := slices.Concat(
			step(roce.BindingRequest, 32, 0, 0, roce.Binding{Token: 1, Value: 1}.Append(nil)),
			step(roce.BindingResponse, 32, 0, 0, roce.Binding{Token: 1, Value: 512}.Append(nil)),
			step(roce.PacketFragment, 0, 0, 1, roce.Fragment{Count: 2, Size: 60}.Append(nil)),
			step(roce.PacketFragment, 0, 0, 1, roce.Fragment{Index: 1, Count: 2, Size: 60}.Append(nil)),
			step(roce.ReserveRequest, 0, 9, 0, []byte{0, 0, 1, 0}), step(roce.ReserveGrant, 0, 4, 0, nil),
			step(ack, 0, 0, 2, append(m.ackBody(roce.ACK), 2)), // with telemetry
			step(m.opcode(roce.SendLast), 1, 1, 1, at(256)), step(m.opcode(roce.SendFirst), 8, 0, 8, at(0)),
			step(m.opcode(roce.SendOnly), 6, 2, 8, at(0)), step(roce.CNP, 0, 0, 0, nil),
			step(roce.TrimNotice, 0, 2, 0, binary.BigEndian.AppendUint32(nil, 3)),
			step(ack, 0, 0, 0, append(m.ackBody(roce.ACK), 0x06)), step(ack, 0, 1, 0, m.ackBody(roce.NAKSequence)),
			step(ack, 0, 2, 0, m.ackBody(roce.RNR)), step(ack, 0, 4, 0, m.ackBody(roce.NAKRemoteOperation)),
			step(roce.UDSendOnly, 16, 0, 1, roce.DETH{QKey: verbs.QKey}.Append(nil)),
		)
		for controller := range controllers {
			f.Add(uint8(i), uint8(controller), script)
		}
	}
	f.Fuzz(func(t *testing.T, which, controller uint8, script []byte) {
		const mtu, posted = 256, 4
		m, r := modes[int(which)%len(modes)], newRig(t, 1)
		x, y := r.pair(m)
		victim, datagrams := r.b.newEnd(verbs.RC), r.b.newEnd(verbs.UD)
		tweaks := []tweak{func(c *verbs.Connection) { c.MTU, c.RNRRetries = mtu, 2 }}
		if m.softPeer {
			tweaks = append(tweaks, withController(t, controllers[int(controller)%len(controllers)]))
		}
		r.must(victim.Connect(connection(t, m, r.a, 1, tweaks...)))
		r.b.NewPeer(1, r.a.host.Addr(), func(uint64) {})
		datagrams.recv(0, 100)
		var inboxes [][]byte
		for id := range uint64(posted) {
			inboxes = append(inboxes, victim.recv(id, 3*mtu+8))
			victim.send(posted+id, r.bytes(int(id)*mtu))
		}
		r.turn()

		peer := r.a.host.Addr()
		for steps := 0; len(script) >= stepSize && steps < 32; steps++ {
			s := script[:stepSize]
			n := min(int(s[stepLength]%32), len(script)-stepSize)
			body := slices.Concat(script[stepSize:stepSize+n], bytes.Repeat([]byte{1}, 32*int(s[stepFill]%16)))
			script = script[stepSize+n:]

			flags := s[stepFlags]
			h := roce.BTH{
				Opcode: roce.Opcode(s[stepOpcode]), AckReq: flags&1 != 0, Trimmable: flags&2 != 0,
				DestQP: uint32(victim.Num()), PSN: roce.PSN(startPSN).Add(uint64(int8(s[stepPSN])) << (flags >> 6 * 5)),
			}
			if flags&16 != 0 {
				h.DestQP = uint32(datagrams.Num())
			}
			if flags&32 != 0 {
				h.DestQP = 0 // as in a binding request
			}
			// No byte of a payload is zero, so that a hole in a message shows.
			for i := len(m.sendBody(roce.Placement{}, nil)); m.opcode(h.Opcode&7) == h.Opcode && i < len(body); i++ {
				body[i] |= 1
			}
			packet := forge(peer, r.b.host.Addr(), h, body)
			// The fill's high bits are the reserved ones that flag translation and telemetry.
			packet[8] |= s[stepFill] >> 6
			new(roce.ICRC).Seal(&roce.Envelope{Source: peer, Destination: r.b.host.Addr()}, packet)
			if flags&4 != 0 {
				packet, _ = roce.Trim(packet)
			}
			r.b.filter.injected = append(r.b.filter.injected, softroce.Datagrams{From: peer, Class: flags >> 3 & 1 * 3, Data: packet, Segment: len(packet)})
			if s[stepWait] > 0 {
				r.runFor(time.Duration(s[stepWait]) * 100 * time.Microsecond)
			}
		}
		x.transfer(y, 3*testMTU)

		r.must(victim.Abort())
		victim.poll()
		next := [2]uint64{0, posted}
		for _, c := range victim.done {
			if queue := &next[c.ID/posted]; c.ID != *queue {
				t.Fatalf("completions out of order: %+v", victim.done)
			}
			next[c.ID/posted]++
			if c.Received && slices.Contains(inboxes[c.ID][:c.Length], 0) {
				t.Fatalf("message %d has a hole", c.ID)
			}
		}
		if len(victim.done) != 2*posted {
			t.Fatalf("%d of %d requests completed", len(victim.done), 2*posted)
		}
	})
}
