package fabric

// Hierarchical is our reading of H2LQ and H3LQ, which are for dragonflies and differ in their
// networks. The lane follows the group that a packet makes for next, and in its last group the switch.
func Hierarchical(s *node, p *Packet, lanes int) int {
	d := s.net.geometry.(*dragonfly)
	switch group := d.placeOfHost(p.To); {
	case p.course.waypoint != 0:
		return int(p.course.waypoint-1) % lanes
	case group != d.placeOf(s):
		return group % lanes
	}
	return int(p.To) / d.p % d.a % lanes
}
