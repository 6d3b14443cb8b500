package softroce

import (
	"net/netip"
	"slices"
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

	// recheckAfter is how often a narrow path is checked while it carries fragments.
	recheckAfter = time.Second
)

// narrowSizes are the UDP payloads that a check tries after the largest packet. They fit
// Ethernet, the narrowest IPv6 path, and the narrowest IPv4 path that is in use.
var narrowSizes = [...]int{1440, 1200, 512}

// A Peer is the soft device at the other end of one connection. The routes to it follow it
// when a translator gives it another address, and cut packets that the path no longer carries.
//
// Both ends know a token, and exchange binding requests and responses under it. A request
// from the peer's address checks the path, and one from any other draws a random proof.
type Peer struct {
	device *Device
	token  uint64
	addr   netip.AddrPort

	onProof func(uint64)
	// proofs says where each was sent. It is nil for a peer that cannot move. The first
	// went at provingSince.
	proofs       map[uint64]netip.AddrPort
	provingSince cc.Time

	// largest is the size of the largest packet so far. limit, unless 0, is that of the
	// largest request that was answered, in check number answered.
	largest, limit   int
	checks, answered uint32
	checkedAt        cc.Time
	// used says that a route has sent a packet since the last check. Without it, two idle
	// ends on a slow path would answer each other's checks with checks for ever.
	used bool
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
func (p *Peer) Admit(proof uint64) (netip.AddrPort, bool) {
	at, ok := p.proofs[proof]
	if ok {
		p.addr = at
		clear(p.proofs)
	}
	return at, ok
}

// Close forgets the token.
func (p *Peer) Close() {
	if p.device.peers[p.token] == p {
		delete(p.device.peers, p.token)
	}
}

// check finds out what the path carries, as in RFC 8899, by requests of falling sizes.
func (p *Peer) check(now cc.Time) {
	if p.token == 0 {
		return
	}
	p.checks, p.checkedAt, p.used = p.checks+1, now, false
	number := uint64(p.checks) << 32
	p.send(now, roce.BindingRequest, p.addr, number, p.largest)
	for _, size := range narrowSizes {
		if size < p.largest {
			p.send(now, roce.BindingRequest, p.addr, number|uint64(size), size)
		}
	}
}

// heedCheck sets the limit by the latest check that was answered. Size 0 is the largest.
func (p *Peer) heedCheck(check uint32, size int) bool {
	if check > p.checks || size != 0 && !slices.Contains(narrowSizes[:], size) {
		return false
	}
	if check > p.answered || check == p.answered && p.limit > 0 && (size == 0 || size > p.limit) {
		p.answered, p.limit = check, size
	}
	return true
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

// answer takes a request. An address that has proved nothing is sent no more than it sent.
func (p *Peer) answer(now cc.Time, from netip.AddrPort, value uint64) bool {
	if now.Sub(p.provingSince) >= proofPeriod && len(p.proofs) == maxProofs {
		clear(p.proofs)
	}
	switch {
	case from == p.addr && value == 0:
		return true
	case from == p.addr:
		value &^= proofBit
		if p.used && now.Sub(p.checkedAt) >= recheckAfter { // it may be the acknowledgements that are too large
			p.check(now)
		}
	case p.proofs == nil || len(p.proofs) == maxProofs:
		return false
	default:
		if len(p.proofs) == 0 {
			p.provingSince = now
		}
		value = p.device.random.Uint64() | proofBit
		p.proofs[value] = from
	}
	p.send(now, roce.BindingResponse, from, value, 0)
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
	case op == roce.BindingRequest:
		return p.answer(now, from, b.Value)
	case from != p.addr:
		return false
	case b.Value&proofBit == 0:
		return p.heedCheck(uint32(b.Value>>32), int(uint32(b.Value)))
	case p.onProof != nil:
		p.onProof(b.Value)
	}
	return p.onProof != nil
}
