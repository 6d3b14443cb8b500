package mcswitch

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/switchpath"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	// maxAhead is the furthest that a sender may run ahead of its slowest receiver.
	maxAhead = 1 << 16
	// maxUnanswered is the most packets that go to a receiver between two of its
	// answers. Until the first, firstUnanswered holds, so that whoever installs a
	// route cannot flood an address that wants none of it.
	maxUnanswered, firstUnanswered = 1 << 16, 256
)

// A Route is one sender's tree, as far as this switch goes.
type Route struct {
	owner   *Switch
	root    port
	leaves  []leaf
	touched bool

	// Invariant: reported <= each leaf's next <= unseen, modulo 2^24. The sender has
	// been told that all before reported arrived; unseen follows the highest PSN that
	// was forwarded, and last is the latest.
	reported, unseen, last roce.PSN
	// class is the sender's traffic class, in which feedback goes back.
	class uint8
	merger
}

// A leaf is a port that faces a receiver.
type leaf struct {
	port
	// next is the first packet that it has not acknowledged.
	next roce.PSN
	msn  uint32
	// refusal is its NAK of that packet, until the sender has been told, or 0.
	refusal roce.Syndrome
	// allowance is how many more packets it gets unless it answers.
	allowance int
	// notifications counts its recent CNPs.
	notifications uint32
}

// Open makes a route with a root and so many leaves. It forwards nothing until
// Connect.
func (s *Switch) Open(leaves int) *Route {
	r := &Route{owner: s, leaves: make([]leaf, leaves)}
	s.openPort(&r.root, r, nil)
	for i := range r.leaves {
		s.openPort(&r.leaves[i].port, r, &r.leaves[i])
	}
	return r
}

// Ports returns what the sender connects to, and what each receiver does.
func (r *Route) Ports() (root Endpoint, leaves []Endpoint) {
	address := r.owner.wire.Addr()
	for i := range r.leaves {
		leaves = append(leaves, Endpoint{address, r.leaves[i].num})
	}
	return Endpoint{address, r.root.num}, leaves
}

// Connect names the route's peers, and the PSN of its first packet.
func (r *Route) Connect(sender Endpoint, receivers []Endpoint, first roce.PSN) error {
	if r.root.peer.Address.IsValid() || len(receivers) != len(r.leaves) {
		return fmt.Errorf("the route is to be connected once, to %d receivers", len(r.leaves))
	}
	for _, peer := range append([]Endpoint{sender}, receivers...) {
		if err := checkPeer(r.owner.wire.Addr(), peer); err != nil {
			return fmt.Errorf("the switch at %v cannot serve %v: %w", r.owner.wire.Addr(), peer.Address, err)
		}
	}
	first = first.Add(0)
	r.root.peer, r.reported, r.unseen, r.last = sender, first, first, first
	for i, peer := range receivers {
		l := &r.leaves[i]
		l.peer, l.next, l.allowance = peer, first, firstUnanswered
	}
	return nil
}

func checkPeer(own netip.AddrPort, peer Endpoint) error {
	switch ip := peer.Address.Addr(); {
	case !ip.IsValid() || ip.IsUnspecified() || ip.IsMulticast() || peer.Address.Port() == 0 || peer.QP >= 1<<24:
		return errors.New("that is no queue pair of one host")
	case ip.Is4() != own.Addr().Is4():
		return errors.New("the two have different versions of IP")
	case peer.Address == own:
		return errors.New("that is the switch itself")
	}
	return nil
}

// Close removes the route.
func (r *Route) Close() {
	forget := func(num verbs.QPN) { r.owner.ports.Take(num) }
	forget(r.root.num)
	for i := range r.leaves {
		forget(r.leaves[i].num)
	}
}

// replicate copies a packet of the sender's to each receiver that lacks it.
func (r *Route) replicate(now cc.Time, psn roce.PSN, raw []byte, class uint8) bool {
	s := r.owner
	s.pass(switchpath.Data)
	// Half-way round, a PSN would be both before reported and after unseen.
	if ahead := psn.Sub(r.reported); ahead >= maxAhead || ahead < -maxAhead {
		return s.drop(switchpath.OutOfWindow)
	}
	s.counters.Received++
	if psn.Sub(r.last) <= 0 || psn == r.reported {
		r.refused = 0 // the sender has gone back, so a further NAK is news
	}
	r.last, r.class = psn, class
	if psn.Sub(r.unseen) >= 0 {
		r.unseen = psn.Add(1)
		s.pass(switchpath.New)
	} else {
		s.pass(switchpath.Resent)
	}
	wanted := false
	for i := range r.leaves {
		l := &r.leaves[i]
		if psn.Sub(l.next) < 0 {
			s.counters.Spared++
			s.end(l.peer.Address, switchpath.ReceiverHasIt, switchpath.NotCopied)
			continue
		}
		wanted = true
		if l.allowance == 0 {
			s.counters.Dropped++
			s.end(l.peer.Address, switchpath.ReceiverLacksIt, switchpath.ReceiverSilent, switchpath.Dropped)
			continue
		}
		if psn == l.next && !fatal(l.refusal) {
			l.refusal = 0 // another's NAK has brought what this one asked for
		}
		l.allowance--
		s.counters.Copied++
		s.end(l.peer.Address, switchpath.ReceiverLacksIt, switchpath.Accepted)
		s.out.add(now, &l.port, raw, class)
	}
	r.repeat = r.repeat || !wanted
	return true
}
