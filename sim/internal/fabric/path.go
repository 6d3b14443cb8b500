package fabric

import "time"

// A Path is the ports by which packets leave, from a host's own on.
type Path []*Port

// AppendPath appends the way that ECMP takes between two hosts. That ends early if the way is cut.
func (n *Network) AppendPath(path Path, from, to Address, sourcePort uint16) Path {
	for p := n.hosts[from].port; p != nil; p = p.peer.node.hash(from, to, sourcePort) {
		path = append(path, p)
		if p.toHost {
			break
		}
	}
	return path
}

// Transit is how long a train of packets takes, alone in the network. All have the size of
// the first, but for the last; sizes are without Overhead.
func (path Path) Transit(packets int64, first, last int) time.Duration {
	// Both are when a packet has crossed the links so far: the first and the last.
	var head, tail, slowest, delay float64
	for _, p := range path {
		perByte := float64(time.Second) / float64(p.link.Rate)
		full, short := perByte*float64(first+Overhead), perByte*float64(last+Overhead)
		head, slowest = head+full, max(slowest, full)
		if packets > 1 {
			tail = max(tail, head+float64(packets-2)*slowest)
		}
		tail += short
		delay += float64(p.link.Delay)
	}
	return time.Duration(tail + delay)
}
