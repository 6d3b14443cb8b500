package fabric

// regionHosts is about how many share a partition, in a topology that has no pods.
const regionHosts = 256

// addDirect adds the switches of a direct topology, with so many hosts on the first ports of each.
// Their next ports, up to degree, are joined as far says. Both count from 0.
func (b *builder) addDirect(switches, hosts, degree int, access, trunk Link, far func(s, port int) (int, int)) {
	for i := range switches {
		b.addHosts(b.addSwitch(i*hosts/regionHosts), hosts, access)
	}
	ends := make([]*Port, switches*degree)
	for i := range ends {
		if ends[i] == nil {
			s, port := far(i/degree, i%degree)
			ends[i], ends[s*degree+port] = b.cable(trunk)
		}
		b.net.switches[i/degree].plug(ends[i])
	}
}

// routeBy gives every switch the same rule for its routes.
func (b *builder) routeBy(g geometry, toward func(s *node, to Address) []*Port) {
	b.net.geometry = g
	for _, s := range b.net.switches {
		s.toward = func(to Address) []*Port { return toward(s, to) }
	}
}

// only returns the i-th port as a list.
func (s *node) only(i int) []*Port { return s.ports[i : i+1] }

// without returns the place of i in a list that leaves out self, and with undoes that.
func without(self, i int) int {
	if i > self {
		return i - 1
	}
	return i
}

func with(self, i int) int {
	if i >= self {
		return i + 1
	}
	return i
}
