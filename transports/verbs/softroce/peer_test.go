package softroce_test

import (
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const token = uint64(0x1234_5678_9abc_def1)

// peered returns a connection whose ends know each other as peers.
func (r *rig) peered(m mode) (x, y *end) {
	r.a.NewPeer(^token, r.b.host.Addr(), nil)
	r.b.NewPeer(token, r.a.host.Addr(), nil)
	return r.pair(m, func(c *verbs.Connection) {
		c.MTU, c.Remote.Token = 4096, token
		if c.Remote.GID == r.b.Info().Address.GID {
			c.Remote.Token = ^token
		}
	})
}

func TestAPathNarrowsAndWidens(t *testing.T) {
	for _, m := range []mode{gbn, irn} {
		t.Run(m.name, func(t *testing.T) {
			r := newRig(t, 1)
			x, y := r.peered(m)
			var carries, largest int
			r.a.filter.pass = func(packet []byte) bool {
				if roce.Opcode(packet[0]) != roce.BindingRequest && len(packet) <= carries {
					largest = max(largest, len(packet))
				}
				return len(packet) <= carries
			}
			for _, step := range []struct{ carries, atLeast int }{{9000, 4096}, {1472, 1300}, {548, 400}, {1232, 1000}, {9000, 4096}} {
				carries = step.carries
				r.runFor(time.Second)
				start := r.elapsed()
				x.transfer(y, 50_001)
				largest = 0
				x.transfer(y, 50_001)
				if took := r.elapsed() - start; largest < step.atLeast || took > 200*time.Millisecond {
					t.Errorf("a path for %d bytes got packets of %d, and two messages took %v", carries, largest, took)
				}
			}
			if dropped := r.a.Dropped() + r.b.Dropped(); dropped > 0 {
				t.Errorf("%d packets made no sense", dropped)
			}
		})
	}
}

func TestANarrowPathRefusesWholeBatches(t *testing.T) {
	for _, c := range []struct{ carries, atLeast int }{{1472, 1300}, {1232, 1000}, {972, 400}, {548, 400}} {
		t.Run(strconv.Itoa(c.carries), func(t *testing.T) {
			r := newRig(t, 1)
			x, y := r.peered(irn)
			r.a.filter.widest, r.b.filter.widest = c.carries, c.carries
			largest := 0
			r.a.filter.pass = func(packet []byte) bool {
				if roce.Opcode(packet[0]) == roce.PacketFragment {
					largest = max(largest, len(packet))
				}
				return true
			}
			x.transfer(y, 50_001)
			y.transfer(x, 50_001)
			if largest < c.atLeast {
				t.Errorf("the largest fragment had %d bytes", largest)
			}
		})
	}
}

func TestLostRequestsDoNotNarrowAPath(t *testing.T) {
	r := newRig(t, 1)
	x, y := r.peered(irn)
	const losses = 2
	large, fragments := 0, 0
	r.a.filter.pass = func(packet []byte) bool {
		switch op := roce.Opcode(packet[0]); {
		case op == roce.PacketFragment:
			fragments++
		case op != roce.BindingRequest:
			return large > 0 // the outage that brings on a check
		case len(packet) > 4096:
			large++
			return large > losses
		}
		return true
	}
	x.transfer(y, 50_001)
	r.runFor(time.Millisecond)
	x.transfer(y, 50_001)
	if large <= losses || fragments > 0 {
		t.Errorf("after %d large requests, %d fragments were sent", large, fragments)
	}
}

func TestChecksEndOnASlowPath(t *testing.T) {
	r := newRig(t, 1)
	x, y := r.peered(irn)
	requests := 0
	r.a.filter.pass = func(packet []byte) bool {
		if roce.Opcode(packet[0]) == roce.BindingRequest {
			requests++
		}
		return true
	}
	r.faults.Set(netem.Faults{Delay: 1200 * time.Millisecond})
	x.transfer(y, 100)
	r.runFor(10 * time.Second)
	before := requests
	r.runFor(time.Minute)
	if before == 0 || requests > before {
		t.Errorf("%d requests were sent for a late message, and %d in an idle minute", before, requests-before)
	}
}

func TestFragmentsSurviveFaults(t *testing.T) {
	r := newRig(t, 1)
	x, y := r.peered(irn)
	r.a.filter.pass = func(packet []byte) bool { return len(packet) <= 1232 }
	r.faults.Set(netem.Faults{Loss: 0.02, Duplicate: 0.05, Reorder: 0.1, Corrupt: 0.01})
	r.until("the end of the stream", r.newStream(x, y, 200, func() int { return r.random.IntN(20_000) }).finished)
}

func TestOnlyAProofMovesAPeer(t *testing.T) {
	r := newRig(t, 1)
	peer, proofs := r.b.NewPeer(token, netip.AddrPort{}, nil), []uint64{}
	r.b.filter.pass = func(packet []byte) bool {
		proofs = append(proofs, roce.ParseBinding(packet[roce.BTHSize:]).Value)
		return false
	}
	address := func(i int) netip.AddrPort { return netip.AddrPortFrom(r.a.host.Addr().Addr(), uint16(1+i)) }
	request := func(i int, token uint64) {
		r.b.inject(address(i), forge(address(i), r.b.host.Addr(), roce.BTH{Opcode: roce.BindingRequest}, roce.Binding{Token: token}.Append(nil)))
	}
	request(0, 0)
	request(0, ^token)
	if len(proofs) > 0 {
		t.Fatal("a request without the token was answered")
	}
	const most = 64
	for period := 1; period <= 2; period++ {
		for i := range 3 * most {
			request(i, token)
		}
		if len(proofs) != period*most {
			t.Fatalf("%d answers were sent in %d s", len(proofs), period)
		}
		r.runFor(time.Second)
	}
	for _, guess := range []uint64{0, token, proofs[0]} {
		if at, ok := peer.Admit(r.network.Now(), guess); ok {
			t.Errorf("%#x admitted %v", guess, at)
		}
	}
	if at, _ := peer.Admit(r.network.Now(), proofs[most+5]); at != address(5) {
		t.Errorf("the proof that went to %v admitted %v", address(5), at)
	}
	if _, ok := peer.Admit(r.network.Now(), proofs[most+6]); ok {
		t.Error("a proof outlived the move")
	}

	proofs = nil
	request(5, token)
	peer.Close()
	request(6, token)
	r.b.NewPeer(token, address(5), nil)
	request(6, token)
	if len(proofs) > 0 {
		t.Error("the peer's own address, a closed peer or one that cannot move was given a proof")
	}
}

// The client returns each proof at once, as it does over TCP.
func TestAForgedMoveIsUndone(t *testing.T) {
	r := newRig(t, 1)
	client, server, elsewhere := r.a.host.Addr(), r.b.host.Addr(), r.addNode().host.Addr()
	var moves []netip.AddrPort
	peer := r.b.NewPeer(token, netip.AddrPort{}, nil)
	r.a.NewPeer(^token, server, func(proof uint64) {
		at, _ := peer.Admit(r.network.Now(), proof)
		moves = append(moves, at)
	}).Bind(r.network.Now())
	r.runFor(time.Millisecond)

	var response []byte
	r.b.filter.pass = func(packet []byte) bool {
		response = packet
		return false
	}
	r.b.inject(elsewhere, forge(elsewhere, server, roce.BTH{Opcode: roce.BindingRequest}, roce.Binding{Token: token}.Append(nil)))
	r.b.filter.pass = nil
	r.a.inject(server, response)
	r.runFor(time.Millisecond)
	if want := []netip.AddrPort{client, elsewhere, client}; !slices.Equal(moves, want) {
		t.Errorf("the peer moved to %v, want %v", moves, want)
	}
}

func TestOnlyThePeerIsHeard(t *testing.T) {
	r := newRig(t, 1)
	var heard []uint64
	r.a.NewPeer(token, r.b.host.Addr(), func(proof uint64) { heard = append(heard, proof) })
	const proof = 1<<63 | 7
	for _, from := range []netip.AddrPort{netip.AddrPortFrom(r.b.host.Addr().Addr(), 1), r.b.host.Addr()} {
		r.a.inject(from, forge(from, r.a.host.Addr(), roce.BTH{Opcode: roce.BindingResponse}, roce.Binding{Token: token, Value: proof}.Append(nil)))
	}
	if len(heard) != 1 || heard[0] != proof || r.a.Counters().Stray != 1 {
		t.Errorf("the proofs %#x were taken: %+v", heard, r.a.Counters())
	}
}
