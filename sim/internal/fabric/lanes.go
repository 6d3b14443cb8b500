package fabric

// MaxLanes is how many InfiniBand has for data.
const MaxLanes = 15

// Lanes say how the links of a Credit fabric are divided. A routing puts a packet in a virtual
// network, which prevents deadlock, and a Queuing picks a lane of that, which parts flows.
type Lanes struct {
	// Networks has the number of lanes in each. If the routing uses more networks, they merge.
	Networks []int
	Queuing  Queuing
	// Weights are those of the service classes, if there are any. Each has its own copy of the
	// lanes, unless they are Shared, and then only hosts tell classes apart.
	Weights []float64
	Shared  bool
	// Speedup is how much faster than its link an input can pass packets on.
	Speedup float64
}

// A Queuing returns one of so many lanes, for a packet that leaves a switch or a host of that switch.
type Queuing func(s *node, p *Packet, lanes int) int

// DBBM deals the destinations out to the lanes.
func DBBM(_ *node, p *Packet, lanes int) int { return int(p.To) % lanes }

// BBQ gives each lane a band of consecutive destinations. On a grid, they count with the
// dimension that is routed first as their leading digit.
func BBQ(s *node, p *Packet, lanes int) int {
	to := int(p.To)
	if g, ok := s.net.geometry.(*grid); ok && g.descends(p.course) {
		to = g.reversed(to)
	}
	return to * lanes / len(s.net.hosts)
}

// width is the number of lanes of one class.
func (l *Lanes) width() (sum int) {
	for _, lanes := range l.Networks {
		sum += lanes
	}
	return sum
}

// Count is the number of lanes on a link.
func (l *Lanes) Count() int { return l.width() * len(l.switchWeights()) }

var oneClass = []float64{1}

func (l *Lanes) hostWeights() []float64 {
	if len(l.Weights) == 0 {
		return oneClass
	}
	return l.Weights
}

func (l *Lanes) switchWeights() []float64 {
	if l.Shared {
		return oneClass
	}
	return l.hostWeights()
}

// of returns a packet's lane among those of its class. Multicast keeps to the first.
func (l *Lanes) of(s *node, p *Packet) (lane int) {
	if p.To < 0 {
		return 0
	}
	network := int(p.course.network) % len(l.Networks)
	for _, lanes := range l.Networks[:network] {
		lane += lanes
	}
	if lanes := l.Networks[network]; lanes > 1 {
		lane += l.Queuing(s, p, lanes)
	}
	return lane
}
