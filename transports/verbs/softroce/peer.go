package softroce

import (
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

const (
	// Addresses that have proved nothing get at most maxProofs answers in each proofPeriod.
	maxProofs   = 64
	proofPeriod = time.Second
	// proofBit tells a proof from the number of a check.
	proofBit = 1 << 63
	// challenge asks for a response, and is the number of no check.
	challenge = 1
)

// A Peer is the soft device at the other end of one connection. The routes to it follow it
// when NAT gives it another address, and cut packets that the path no longer carries.
//
// Both ends know a token, and exchange binding requests and responses under it. A request from
// the peer's address checks the path. A packet from any other draws a random proof.
type Peer struct {
	device *Device
	token  uint64
	addr   netip.AddrPort

	onProof func(uint64)
	// proofs says where each was sent. It is nil for a peer that cannot move. The first
	// went at provingSince.
	proofs       map[uint64]netip.AddrPort
	provingSince cc.Time

	pathSize
}

// NewPeer makes the peer of the routes whose address has this token, which must be hard to
// guess. The other end's token is its complement. A peer without an address can move, and
// gets one from Admit. At the end that such a peer stands for, Receive calls onProof.
func (d *Device) NewPeer(token uint64, at netip.AddrPort, onProof func(proof uint64)) *Peer {
	p := &Peer{device: d, token: token, addr: at, onProof: onProof}
	if !at.IsValid() {
		p.proofs = make(map[uint64]netip.AddrPort)
	}
	d.peers[token] = p
	return p
}

// Bind sends a binding request, which keeps the way back open in firewalls and translators.
// If this end's address is new to the peer, the answer is a proof.
func (p *Peer) Bind(now cc.Time) { p.send(now, roce.BindingRequest, p.addr, 0, 0) }

// Admit moves the peer to the address that was given this proof, and returns it. The proof
// must have come back by a way that a stranger cannot use. An unknown one changes nothing.
//
// Someone who reads and forges packets can have the peer return a proof for another address. So
// the old one is challenged, as in RFC 9000, section 9.3.3. A peer that is still there responds,
// which draws the proof that moves it back.
func (p *Peer) Admit(now cc.Time, proof uint64) (netip.AddrPort, bool) {
	at, ok := p.proofs[proof]
	if !ok {
		return at, false
	}
	if p.addr.IsValid() {
		p.send(now, roce.BindingRequest, p.addr, challenge, 0)
	}
	p.addr = at
	clear(p.proofs)
	return at, true
}

// Close forgets the token.
func (p *Peer) Close() {
	if p.device.peers[p.token] == p {
		delete(p.device.peers, p.token)
	}
}

// send sends a request or a response, padded to size. It shares no batch, since the kernel
// refuses the whole of one whose first packet is too large for the path.
func (p *Peer) send(now cc.Time, op roce.Opcode, to netip.AddrPort, value uint64, size int) {
	out := &p.device.out
	out.flush(now)
	padding := max(size-roce.BTHSize-roce.BindingSize-roce.ICRCSize, 0)
	headers := roce.Binding{Token: ^p.token, Value: value}.Append(out.begin(roce.BTH{Opcode: op}, padding))
	out.addWhole(now, &route{class: ect0, translated: true}, to, headers, [][]byte{zeros[:]}, 0, padding)
	out.flush(now)
}

// answer takes a request from the peer's address. One of 0 only keeps the way open.
func (p *Peer) answer(now cc.Time, value uint64) {
	if value == 0 {
		return
	}
	if p.used && now.Sub(p.checkedAt) >= recheckAfter { // it may be the acknowledgements that are too large
		p.check(now)
	}
	p.send(now, roce.BindingResponse, p.addr, value&^proofBit, 0)
}

// offerProof answers another address, with no more than that sent, and reports whether it did.
func (p *Peer) offerProof(now cc.Time, to netip.AddrPort) bool {
	if now.Sub(p.provingSince) >= proofPeriod && len(p.proofs) == maxProofs {
		clear(p.proofs)
	}
	if p.proofs == nil || len(p.proofs) == maxProofs {
		return false
	}
	if len(p.proofs) == 0 {
		p.provingSince = now
	}
	proof := p.device.random.Uint64() | proofBit
	p.proofs[proof] = to
	p.send(now, roce.BindingResponse, to, proof, 0)
	return true
}

// admitBinding reports whether a packet for no queue pair was an expected request or response.
func (d *Device) admitBinding(now cc.Time, op roce.Opcode, raw, body []byte) bool {
	if op != roce.BindingRequest && op != roce.BindingResponse || len(body) < roce.BindingSize {
		return false
	}
	b, from := roce.ParseBinding(body), d.in.envelope.Source
	p := d.peers[b.Token]
	if p == nil {
		return false
	}
	switch _, intact := d.in.icrc.Check(&d.in.envelope, raw); {
	case !intact:
		return false
	case from != p.addr:
		return p.offerProof(now, from)
	case op == roce.BindingRequest:
		p.answer(now, b.Value)
		return true
	case b.Value == challenge: // it went to the old address, and NAT gave the response the new
		return true
	case b.Value&proofBit == 0:
		return p.heedCheck(now, uint32(b.Value>>32), int(uint32(b.Value)))
	case p.onProof != nil:
		p.onProof(b.Value)
	}
	return p.onProof != nil
}
