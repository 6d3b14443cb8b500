package fabric

import "fmt"

// A Tap is told of each packet as it starts to leave a port, on that port's thread: whether the port
// has marked it, and whether the link loses it.
type Tap func(p *Packet, out *Port, marked, lost bool)

// SetTap has tap hear of all packets from now on.
func (n *Network) SetTap(tap Tap) {
	for _, part := range n.partitions {
		part.tap = tap
	}
}

// Marked reports whether any switch has marked the packet.
func (p *Packet) Marked() bool { return p.Class&ecnMask == ecnMask }

// Owner names the host or the switch that has the port.
func (p *Port) Owner() string {
	if p.host != nil {
		return fmt.Sprint("host ", p.host.address)
	}
	return fmt.Sprint("switch ", p.node.index)
}

// OnHost reports whether the port is a host's.
func (p *Port) OnHost() bool { return p.host != nil }

// Paused reports whether PFC has stopped the port.
func (p *Port) Paused() bool { return p.paused }
