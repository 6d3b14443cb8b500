package fabric

import (
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// Slow has a port send at a share of its link's rate. At 0 it sends no data.
func (p *Port) Slow(share float64) {
	p.stopped = share == 0
	if !p.stopped {
		p.perByte = perByte(p.link.Rate) / share
		p.wake()
	}
}

// Rate is that at which the port sends data.
func (p *Port) Rate() cc.Rate {
	if p.stopped {
		return 0
	}
	return p.link.Rate * cc.Rate(perByte(p.link.Rate)/p.perByte)
}

func perByte(r cc.Rate) float64 { return perNanosecond * float64(time.Second) / float64(r) }

// Fail cuts a trunk, which loses what is sent over it from now on. Routes avoid it after reroute.
func (n *Network) Fail(trunk *Port, reroute time.Duration) {
	trunk.cut, trunk.peer.cut = true, true
	n.At(n.now.Add(reroute), func() {
		if n.searched {
			n.findRoutes()
		} else {
			n.avoiding = true
		}
		for _, g := range n.groups {
			g.buildTree(n)
		}
	})
}

// choices returns the ports that a packet for a host may leave by. They last until the next call.
func (s *node) choices(to Address) []*Port {
	if s.net.avoiding {
		return s.avoid(to)
	}
	return s.toward(to)
}

func (s *node) avoid(to Address) []*Port {
	usable := s.part.usable[:0]
	for _, p := range s.toward(to) {
		if p.reaches(to) {
			usable = append(usable, p)
		}
	}
	s.part.usable = usable
	return usable
}

// reaches reports whether a route that starts at p is whole.
func (p *Port) reaches(to Address) bool {
	return p.toHost || !p.cut && slices.ContainsFunc(p.peer.node.toward(to), func(next *Port) bool { return next.reaches(to) })
}

// Damage sets the chance that the link loses a packet which leaves by this port.
func (p *Port) Damage(chance float64) {
	link := *p.link
	link.Loss, p.link = chance, &link
}

// Pause has a host send its switch a pause of PFC, or end one.
func (h *Host) Pause(on bool) {
	if on {
		h.port.signal((*pause)(h.port.peer))
	} else {
		h.port.signal((*resume)(h.port.peer))
	}
}
