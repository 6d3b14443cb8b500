package fabric

import "iter"

// A course is what a packet carries of its route. The zero value starts a minimal one.
type course struct {
	// waypoint is 1 more than the place that it has yet to pass, or 0.
	waypoint uint16
	// network is the virtual network of the link that it is on.
	network uint8
	// digits is what switches have left of the packet's Path, under BySender.
	digits uint8
}

// A Router is a routing that has state, or virtual networks. It starts from minimal routes, and
// changes what it needs. The packets and [Network.Dependencies] follow the same ones.
type Router func(*Network, *routes)

type routes struct {
	// plan chooses a course at the host, whose switch is first.
	plan func(first *node, to Address) course
	// adapt, if set, may change it at that switch.
	adapt func(first *node, p *Packet)
	// courses lists all that those two can choose.
	courses func(first *node, to Address) iter.Seq[course]
	// step returns the ports that a packet may leave by, which last until the next call, and its course there.
	step func(in *Port, to Address, c course) ([]*Port, course)
	// pick, if set, routes packets in the place of step. It must keep to step's ports, and to one network.
	pick Routing
}

// A geometry is what a topology tells routings beyond its minimal routes.
type geometry interface {
	// network returns the virtual network on out of a packet that has come by in, on the one before.
	network(in, out *Port, before uint8) uint8
}

// chooseRoutes leaves Config.Routing with all that a switch needs.
func (n *Network) chooseRoutes() {
	r := &n.routes
	r.plan = func(*node, Address) course { return course{} }
	r.courses = func(first *node, to Address) iter.Seq[course] {
		return func(yield func(course) bool) { yield(r.plan(first, to)) }
	}
	r.step = func(in *Port, to Address, c course) ([]*Port, course) { return n.onward(in, in.node.choices(to), c) }
	switch {
	case n.cfg.Router != nil:
		n.cfg.Router(n, r)
	case len(n.cfg.Lanes.Networks) <= 1:
		r.pick = n.cfg.Routing
	}
	n.cfg.Routing = r.pick
	if r.pick == nil {
		n.cfg.Routing = r.follow
	}
}

// onward puts a course in the network that the topology's rule gives. One with a rule has one port for each route.
func (n *Network) onward(in *Port, ports []*Port, c course) ([]*Port, course) {
	if n.geometry != nil && len(ports) > 0 && !ports[0].toHost {
		c.network = n.geometry.network(in, ports[0], c.network)
	}
	return ports, c
}

// follow is the Routing of step. Destinations take its ports in turn. Only data takes detours.
func (r *routes) follow(s *node, p *Packet) *Port {
	if p.in.toHost && p.Service != Data {
		p.course = course{}
	} else if p.in.toHost {
		if _, planned := p.in.ingress.(*laneInput); !planned {
			p.course = r.plan(s, p.To)
		}
		if r.adapt != nil {
			r.adapt(s, p)
		}
	}
	var ports []*Port
	ports, p.course = r.step(p.in, p.To, p.course)
	if len(ports) == 0 {
		return nil
	}
	return ports[int(p.To)%len(ports)]
}
