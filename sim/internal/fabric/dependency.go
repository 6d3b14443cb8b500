package fabric

import (
	"context"
	"errors"
	"iter"
	"math/bits"
)

// maxSteps bounds the hops that are followed to find the dependencies, to about a minute.
const maxSteps = 1 << 30

// ErrTooManyRoutes says that it would take too long to follow them all.
var ErrTooManyRoutes = errors.New("too many routes")

// A Channel is a lane of a link between two switches, which count from 0.
type Channel struct {
	From int `json:"from"`
	To   int `json:"to"`
	Lane int `json:"lane"`
}

// Dependencies are a graph whose vertices are channels. One leads to another if any route uses them
// in succession, and routes cannot deadlock unless that makes a cycle. Service classes
// have lanes alike, so it is that of the first.
type Dependencies struct {
	net   *Network
	lanes Lanes
	width int
	// Both are by a port's number. place is its index in its switch.
	ports []*Port
	place []int
	// next has a set of bits for each channel, by the place and lane of those that follow it.
	next [][]uint64

	// followed is the last packet that was followed from each channel.
	followed []visit
	stack    []*Port
	probe    Packet
	steps    int
}

type visit struct {
	to Address
	course
	begun bool
}

// Dependencies follows every route that a packet could take.
func (n *Network) Dependencies(ctx context.Context) (*Dependencies, error) {
	d := &Dependencies{net: n, lanes: n.cfg.Lanes, ports: make([]*Port, n.ports), place: make([]int, n.ports)}
	if d.lanes.Networks == nil {
		d.lanes.Networks = []int{1}
	}
	d.width = d.lanes.width()
	// The hosts of one switch have the same routes, and differ at most in their lanes.
	sources := n.oneHostOfEachSwitch()
	destinations := sources
	if d.width > len(d.lanes.Networks) {
		destinations = n.hosts
	}
	if len(sources) > maxSteps/len(destinations) {
		return nil, ErrTooManyRoutes
	}
	d.next, d.followed = make([][]uint64, n.ports*d.width), make([]visit, n.ports*d.width)
	for _, s := range n.switches {
		for i, p := range s.ports {
			d.ports[p.number], d.place[p.number] = p, i
		}
	}
	for i, to := range destinations {
		for _, from := range sources {
			for c := range n.routes.courses(from.Downlink().node, to.address) {
				d.follow(-1, from.Downlink(), visit{to.address, c, true})
			}
			if i == 0 && d.steps > maxSteps/len(destinations) {
				return nil, ErrTooManyRoutes
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// follow takes a packet on from the port that it has come in by, on a channel or, if that is -1, from its host.
func (d *Dependencies) follow(channel int, in *Port, j visit) {
	var ports []*Port
	ports, j.course = d.net.routes.step(in, j.to, j.course)
	d.probe.To, d.probe.course = j.to, j.course
	lane, base := d.lanes.of(in.node, &d.probe), len(d.stack)
	d.stack, d.steps = append(d.stack, ports...), d.steps+len(ports)
	for _, out := range d.stack[base:] {
		if out.toHost {
			continue
		}
		if channel >= 0 {
			if d.next[channel] == nil {
				d.next[channel] = make([]uint64, (len(in.node.ports)*d.width+63)/64)
			}
			bit := d.place[out.number]*d.width + lane
			d.next[channel][bit/64] |= 1 << (bit % 64)
		}
		if next := out.Number()*d.width + lane; d.followed[next] != j {
			d.followed[next] = j
			d.follow(next, out.peer, j)
		}
	}
	d.stack = d.stack[:base]
}

// after lists the channels that follow one.
func (d *Dependencies) after(channel int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range d.next[channel] {
			for ; word != 0; word &= word - 1 {
				bit := 64*i + bits.TrailingZeros64(word)
				if !yield(d.ports[channel/d.width].peer.node.ports[bit/d.width].Number()*d.width + bit%d.width) {
					return
				}
			}
		}
	}
}

// Count returns the number of channels that routes use, and of the dependencies among them.
func (d *Dependencies) Count() (channels, dependencies int) {
	for channel, j := range d.followed {
		if j.begun {
			channels++
		}
		for range d.after(channel) {
			dependencies++
		}
	}
	return channels, dependencies
}
