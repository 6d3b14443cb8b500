// Package mcswitch is the engine of a switch that replicates an RC connection,
// after MC-RDMA and Cepheus. The sender and each receiver connect an ordinary RC
// queue pair to a port of the switch, with one first PSN and one MTU. Data is
// copied from the root port to the leaves, and their feedback is merged so that
// the sender sees one receiver. A leaf may be the root of another switch.
//
// The switch keeps no packet of a route, and has no timer: what is lost is the sender's to
// resend. It does no I/O beyond its wire, and reads no clock. The jobs of package aggregate
// share that wire.
package mcswitch

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/internal/switchpath"
	"github.com/verbatim-rpc/verbatim/transports/internal/poll"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	// receiveBytes bounds one Receive, and so how long a copy waits for its batch.
	receiveBytes = 96 << 10
	// minCharge keeps a flood of tiny packets within that bound too.
	minCharge     = 256
	largestPacket = roce.BTHSize + 4096 + roce.ICRCSize
	// firstQPN and lastQPN leave out the numbers that the specification reserves.
	firstQPN, lastQPN = 0x100, 0xfffffe
)

// A Switch replicates any number of routes on one wire. It belongs to one
// goroutine at a time, and implements driver.Engine.
type Switch struct {
	wire     softroce.Wire
	random   *rand.Rand
	ports    idmap.Map[verbs.QPN, port]
	jobs     idmap.Map[uint64, job]
	envelope roce.Envelope
	icrc     roce.ICRC
	out      outbox
	// touched has the routes that may owe their senders a report.
	touched  []*Route
	counters Counters
	recorder recorder
}

// Counters count packets.
type Counters struct {
	// Received came from senders. Copied left for receivers, and Spared did not,
	// since the receiver had them.
	Received, Copied, Spared uint64
	// Dropped were malformed, corrupt, stray or beyond a receiver's window.
	Dropped uint64
	// Contributions came to be added, duplicates included.
	Contributions uint64
}

// New returns a switch that owns wire. Its queue pair numbers come from random,
// which must be unpredictable outside tests.
func New(wire softroce.Wire, random rand.Source) *Switch {
	s := &Switch{wire: wire, random: rand.New(random), recorder: recorder{Recording: switchpath.Chosen()}}
	s.envelope.Destination, s.out.wire = wire.Addr(), wire
	return s
}

// Counters returns the switch's counters.
func (s *Switch) Counters() Counters { return s.counters }

// An Endpoint names a queue pair.
type Endpoint struct {
	Address netip.AddrPort `json:"address"`
	QP      verbs.QPN      `json:"qp"`
}

// A port stands in for a queue pair, and faces one peer.
type port struct {
	num   verbs.QPN
	route *Route
	leaf  *leaf // nil at the root
	peer  Endpoint
	batch batch
}

func (s *Switch) openPort(p *port, r *Route, l *leaf) {
	p.route, p.leaf = r, l
	for p.num == 0 || s.ports.Get(p.num) != nil {
		p.num = verbs.QPN(firstQPN + s.random.IntN(lastQPN-firstQPN))
	}
	s.ports.Put(p.num, p)
}

// Receive forwards a bounded amount of traffic, and reports whether there was any.
func (s *Switch) Receive(now cc.Time) bool {
	taken := 0
	for taken < receiveBytes {
		got, ok := s.wire.Receive(now)
		if !ok {
			break
		}
		taken += max(len(got.Data), minCharge)
		s.envelope.Source, s.envelope.ID = got.From, 0
		for raw := range slices.Chunk(got.Data, max(got.Segment, 1)) {
			if !s.admit(now, raw, got.Class) {
				s.counters.Dropped++
			}
			s.envelope.ID++
		}
	}
	for _, r := range s.touched {
		r.touched = false
		r.report(now)
	}
	clear(s.touched)
	s.touched = s.touched[:0]
	s.out.flush(now)
	return taken > 0
}

// admit checks one packet and acts on it, and reports whether it made sense.
func (s *Switch) admit(now cc.Time, raw []byte, class uint8) bool {
	s.recorder.signature = 0
	if aggregate.Is(raw) {
		return s.add(now, raw)
	}
	s.pass(switchpath.RoCE)
	h, body, err := roce.Parse(raw)
	if err != nil || len(raw) > largestPacket {
		return s.drop(switchpath.Malformed)
	} else if h.Trimmed {
		return s.drop(switchpath.Trimmed)
	}
	s.pass(switchpath.Parsed)
	p := s.ports.Get(verbs.QPN(h.DestQP))
	if p == nil {
		return s.drop(switchpath.UnknownQP)
	}
	s.pass(switchpath.KnownQP)
	// Hardware sends from a UDP port of its own choice.
	if p.peer.Address.Addr() != s.envelope.Source.Addr() {
		return s.drop(switchpath.Stranger)
	}
	s.pass(switchpath.FromPeer)
	id, ok := s.icrc.Check(&s.envelope, raw)
	if !ok {
		return s.drop(switchpath.Corrupt)
	}
	s.pass(switchpath.Intact)
	s.envelope.ID = id
	r := p.route
	if !r.touched {
		r.touched, s.touched = true, append(s.touched, r)
	}
	switch {
	case p.leaf == nil && h.Opcode.IsSend():
		return r.replicate(now, h.PSN, raw, class)
	case p.leaf != nil && h.Opcode == roce.Acknowledge && len(body) == roce.AETHSize:
		return r.acknowledged(p.leaf, h.PSN, roce.ParseAETH(body))
	case p.leaf != nil && h.Opcode == roce.CNP:
		r.notified(now, p.leaf, raw)
		return true
	}
	return s.drop(switchpath.Unexpected)
}

// Flush has nothing to do: Receive sends all that it causes.
func (s *Switch) Flush(cc.Time) {}

// Deadline is when the wire has something although its descriptors do not.
func (s *Switch) Deadline() cc.Time { return s.wire.Deadline() }

// Arm returns what to sleep on.
func (s *Switch) Arm() (interests []poll.Interest) {
	for _, fd := range s.wire.Descriptors() {
		interests = append(interests, poll.Interest{FD: fd})
	}
	return interests
}

// Close closes the wire.
func (s *Switch) Close() error { return s.wire.Close() }
