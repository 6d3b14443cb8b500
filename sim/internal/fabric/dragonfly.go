package fabric

// A dragonfly's switch has p hosts, then a link to each of the a-1 others of its group, then h
// global links. One of those joins each two of the a·h+1 groups.
type dragonfly struct{ p, a, h int }

// Dragonfly counts its hosts group by group.
func Dragonfly(p, a, h int, access, trunk Link) Topology {
	return func(b *builder) {
		d := &dragonfly{p, a, h}
		b.addDirect(a*d.places(), p, a-1+h, access, trunk, d.far)
		b.routeBy(d, d.toward)
	}
}

func (d *dragonfly) far(s, port int) (int, int) {
	group, own := s/d.a, s%d.a
	if port < d.a-1 {
		other := with(own, port)
		return group*d.a + other, without(other, own)
	}
	other := with(group, own*d.h+port-(d.a-1))
	global := without(other, group)
	return other*d.a + global/d.h, d.a - 1 + global%d.h
}

// toward is local, global, local, even where two global links would be as short.
func (d *dragonfly) toward(s *node, to Address) []*Port {
	last := int(to) / d.p
	switch {
	case last == s.index:
		return s.only(int(to) % d.p)
	case last/d.a == s.index/d.a:
		return d.local(s, last%d.a)
	}
	return d.towardPlace(s, last/d.a)
}

func (d *dragonfly) local(s *node, other int) []*Port {
	return s.only(d.p + without(s.index%d.a, other))
}

// Its places are groups. A particular switch as a waypoint would take another network.
func (d *dragonfly) places() int               { return d.a*d.h + 1 }
func (d *dragonfly) placeOf(s *node) int       { return s.index / d.a }
func (d *dragonfly) placeOfHost(a Address) int { return int(a) / (d.p * d.a) }

func (d *dragonfly) towardPlace(s *node, group int) []*Port {
	global := without(d.placeOf(s), group)
	if exit := global / d.h; exit != s.index%d.a {
		return d.local(s, exit)
	}
	return s.only(d.p + d.a - 1 + global%d.h)
}

// network counts the global links that have been crossed.
func (d *dragonfly) network(in, _ *Port, before uint8) uint8 {
	if !in.toHost && d.placeOf(in.peer.node) != d.placeOf(in.node) {
		return before + 1
	}
	return before
}
