package mcswitch

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/aggregate"
	"github.com/verbatim-rpc/verbatim/internal/switchpath"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A job is an aggregator on the switch's wire.
type job struct {
	aggregator *aggregate.Aggregator
	parent     netip.AddrPort
	// A child has the address with which it enrolled, and the port of its latest contribution.
	children []netip.AddrPort
	now      cc.Time
	batch    softroce.Batch
	piece    [1][]byte
}

// OpenJob starts adding for a job. The parent of a switch whose place is aggregate.Root is not valid.
func (s *Switch) OpenJob(terms aggregate.Terms, children []netip.Addr, parent netip.AddrPort, place int) {
	j := &job{parent: parent}
	for _, child := range children {
		j.children = append(j.children, netip.AddrPortFrom(child, 0))
	}
	j.aggregator = aggregate.NewAggregator(terms, len(children), place, func(to int, datagram []byte) {
		j.piece[0] = datagram
		j.batch = softroce.Batch{To: j.parent, Pieces: j.piece[:], Segment: len(datagram), Size: len(datagram)}
		if to != aggregate.Parent {
			j.batch.To = j.children[to]
		}
		_ = s.wire.Send(j.now, &j.batch) // a rank repairs this as any other loss
	})
	s.jobs.Put(terms.Job, j)
}

// CloseJob frees a job's slots, if it has any.
func (s *Switch) CloseJob(id uint64) { s.jobs.Take(id) }

// add is admit for a packet of a job.
func (s *Switch) add(now cc.Time, raw []byte) bool {
	p, ok := aggregate.Parse(raw)
	j, from := s.jobs.Get(p.Job), s.envelope.Source
	s.pass(switchpath.Piece)
	if !ok || j == nil {
		return s.drop(switchpath.UnknownJob)
	}
	s.pass(switchpath.KnownJob)
	switch {
	case p.Result && from != j.parent:
		return s.drop(switchpath.NotEnrolled)
	case p.Result:
	case p.Child >= len(j.children) || from.Addr() != j.children[p.Child].Addr():
		return s.drop(switchpath.NotEnrolled)
	default:
		j.children[p.Child] = from
		s.counters.Contributions++
	}
	j.now = now
	s.pass(switchpath.Enrolled)
	if !j.aggregator.Handle(p) {
		return s.drop(switchpath.WrongSlot)
	}
	return s.accept()
}
