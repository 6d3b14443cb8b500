package fabric

import (
	"math"
	"math/rand/v2"
	"slices"
)

// maxDraws bounds the search for failures that leave a tree whole.
const maxDraws = 100

// FailAtRandom cuts a share of a tree's trunks before any traffic, and has routes avoid them. It draws
// again if two hosts are left without a route, and reports whether it found a draw where none are.
func (n *Network) FailAtRandom(share float64, random *rand.Rand) bool {
	trunks := slices.DeleteFunc(n.Ports(), func(p *Port) bool { return !p.Trunk() || p.number > p.peer.number })
	count, edges := int(math.Round(share*float64(len(trunks)))), n.oneHostOfEachSwitch()
	parted := func(from *Host) bool {
		return slices.ContainsFunc(edges, func(to *Host) bool { return !from.port.reaches(to.address) })
	}
	n.avoiding = true
	for range maxDraws {
		for i, place := range random.Perm(len(trunks)) {
			trunks[place].cut, trunks[place].peer.cut = i < count, i < count
		}
		if !slices.ContainsFunc(edges, parted) {
			return true
		}
	}
	return false
}

func (n *Network) oneHostOfEachSwitch() (hosts []*Host) {
	seen := make([]bool, len(n.switches))
	for _, h := range n.hosts {
		if s := h.Downlink().node; !seen[s.index] {
			seen[s.index], hosts = true, append(hosts, h)
		}
	}
	return hosts
}
