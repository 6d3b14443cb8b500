package sim

import (
	"container/heap"
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// A stream is traffic on one path. Its rates count payload, in bytes a nanosecond.
type stream struct {
	path, back fabric.Path
	// For each byte of payload, wire bytes take the path and acks bytes come back.
	wire, acks float64
	// latency is how long its last byte travels, and most the rate that its window allows.
	latency, most float64
	weight, rate  float64

	flow                 *flow
	sent, settledAt, due float64
	// onSent may be nil.
	onSent, onLanded func()
}

// newStream returns one that carries messages of a size.
func (w *world) newStream(from, to fabric.Address, sourcePort uint16, size int64) *stream {
	mtu := w.cfg.MTU
	packets := float64(packetsOf(size, mtu)) / float64(size)
	s := &stream{
		path: w.net.AppendPath(make(fabric.Path, 0, 6), from, to, sourcePort), back: w.net.AppendPath(make(fabric.Path, 0, 6), to, from, sourcePort),
		wire: 1 + packets*(simhost.HeaderSize+fabric.Overhead), acks: packets * (simhost.AckSize + fabric.Overhead), weight: 1,
	}
	packet, slowest := int(min(size, int64(mtu)))+simhost.HeaderSize, math.Inf(1)
	for _, p := range s.path {
		slowest = min(slowest, float64(p.Link().Rate))
	}
	// Its time on the slowest link is in the stream's rate.
	s.latency = float64(s.path.Transit(1, packet, packet)) - float64(packet+fabric.Overhead)/slowest*float64(time.Second)
	s.most = float64(w.cfg.Window) / float64(roundTrip(s.path, mtu)+1)
	return s
}

func perNanosecond(p *fabric.Port) float64 { return float64(p.Rate()) / float64(time.Second) }

// A sharer gives streams their max-min fair rates.
type sharer struct {
	// places has each port's index in links, from 1, while it is in use.
	places []int32
	links  []link
	// members lists the streams of each link in turn.
	members []*stream
	order   linkHeap
}

type link struct {
	port *fabric.Port
	// room is the rate that is not taken, and demand the weight of the streams that have no rate yet.
	room, demand float64
	// Its streams are members[first:end].
	first, end int32
}

func newSharer(n *fabric.Network) sharer { return sharer{places: make([]int32, n.PortCount())} }

func (s *sharer) link(p *fabric.Port) *link { return &s.links[s.places[p.Number()]-1] }

// share sets the streams' rates. Acknowledgements go first at every port, so the rates are
// found once without them, and then again in the room that they leave.
func (s *sharer) share(streams []*stream) {
	s.index(streams)
	s.fill(streams)
	for i := range s.links {
		s.links[i].room = perNanosecond(s.links[i].port)
	}
	for _, st := range streams {
		for _, p := range st.back {
			if s.places[p.Number()] != 0 {
				// Many streams' acknowledgements may meet on one link, but cannot take it all.
				l := s.link(p)
				l.room = max(l.room-st.rate*st.acks/(1+st.acks/st.wire), perNanosecond(p)/2)
			}
		}
	}
	s.fill(streams)
	for _, l := range s.links {
		s.places[l.port.Number()] = 0
	}
}

// index lists the links that the streams take.
func (s *sharer) index(streams []*stream) {
	s.links = s.links[:0]
	for _, st := range streams {
		for _, p := range st.path {
			if s.places[p.Number()] == 0 {
				s.links = append(s.links, link{port: p, room: perNanosecond(p)})
				s.places[p.Number()] = int32(len(s.links))
			}
			s.link(p).end++
		}
	}
	var total int32
	for i := range s.links {
		l := &s.links[i]
		l.first, l.end, total = total, total, total+l.end
	}
	s.members = append(s.members[:0], make([]*stream, total)...)
	for _, st := range streams {
		for _, p := range st.path {
			l := s.link(p)
			s.members[l.end] = st
			l.end++
		}
	}
}

// fill raises all rates together, and stops those of each link as it becomes full.
func (s *sharer) fill(streams []*stream) {
	for _, st := range streams {
		st.rate = 0
	}
	s.order = s.order[:0]
	for i := range s.links {
		l := &s.links[i]
		l.demand = 0
		for _, st := range s.members[l.first:l.end] {
			l.demand += st.weight * st.wire
		}
		s.order = append(s.order, level{l.room / l.demand, l})
	}
	heap.Init(&s.order)
	for left := len(streams); left > 0; {
		top := &s.order[0]
		l := top.link
		// A link's level only rises, as its streams are stopped elsewhere.
		if now := l.room / l.demand; l.demand > 1e-6 && now > top.level*(1+1e-9) {
			top.level = now
			heap.Fix(&s.order, 0)
			continue
		}
		for _, st := range s.members[l.first:l.end] {
			if st.rate == 0 {
				st.rate = min(top.level*st.weight, st.most)
				left--
				for _, p := range st.path {
					other := s.link(p)
					other.room, other.demand = other.room-st.rate*st.wire, other.demand-st.weight*st.wire
				}
			}
		}
		heap.Pop(&s.order)
	}
}

// A level is the rate for each unit of weight at which a link is full.
type level struct {
	level float64
	link  *link
}

type linkHeap []level

func (h linkHeap) Len() int           { return len(h) }
func (h linkHeap) Less(i, j int) bool { return h[i].level < h[j].level }
func (h linkHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *linkHeap) Push(l any)        { *h = append(*h, l.(level)) }

// Pop returns nothing, which saves an allocation.
func (h *linkHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
