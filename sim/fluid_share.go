package sim

import (
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// A sharer gives streams their max-min fair rates.
type sharer struct {
	// rates has each port's, by its number.
	rates []float64
	// places has each port's index in links, from 1, while it is in use.
	places []int32
	links  []link
	// members lists the streams of each link in turn.
	members []*stream
	// order has the links by their levels: the rate for each unit of weight at which one is full.
	order minHeap[*link]
}

type link struct {
	port int32
	// room is the rate that is not taken, and demand the weight of the streams that have no rate yet.
	room, demand float64
	// Its streams are members[first:end].
	first, end int32
}

func newSharer(n *fabric.Network) sharer {
	s := sharer{rates: make([]float64, n.PortCount()), places: make([]int32, n.PortCount())}
	for _, p := range n.Ports() {
		s.rates[p.Number()], s.rates[p.Peer().Number()] = float64(p.Rate())/float64(time.Second), float64(p.Peer().Rate())/float64(time.Second)
	}
	return s
}

func (s *sharer) link(port int32) *link { return &s.links[s.places[port]-1] }

// share sets the streams' rates. Acknowledgements go first at every port, so the rates are
// found once without them, and then again in the room that they leave.
func (s *sharer) share(streams []*stream) {
	s.index(streams)
	s.fill(streams)
	for i := range s.links {
		s.links[i].room = s.rates[s.links[i].port]
	}
	for _, st := range streams {
		for _, p := range st.back {
			if s.places[p] != 0 {
				// Many streams' acknowledgements may meet on one link, but cannot take it all.
				l := s.link(p)
				l.room = max(l.room-st.rate*st.acks/(1+st.acks/st.wire), s.rates[p]/2)
			}
		}
	}
	s.fill(streams)
	for _, l := range s.links {
		s.places[l.port] = 0
	}
}

// index lists the links that the streams take.
func (s *sharer) index(streams []*stream) {
	s.links = s.links[:0]
	for _, st := range streams {
		for _, p := range st.path {
			if s.places[p] == 0 {
				s.links = append(s.links, link{port: p, room: s.rates[p]})
				s.places[p] = int32(len(s.links))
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
		s.order = append(s.order, keyed[*link]{l.room / l.demand, l})
	}
	s.order.arrange()
	for left := len(streams); left > 0; {
		level, l := s.order[0].key, s.order[0].value
		// A link's level only rises, as its streams are stopped elsewhere.
		if now := l.room / l.demand; l.demand > 1e-6 && now > level*(1+1e-9) {
			s.order.raise(now)
			continue
		}
		for _, st := range s.members[l.first:l.end] {
			if st.rate == 0 {
				st.rate = min(level*st.weight, st.most)
				left--
				for _, p := range st.path {
					other := s.link(p)
					other.room, other.demand = other.room-st.rate*st.wire, other.demand-st.weight*st.wire
				}
			}
		}
		s.order.take()
	}
}
