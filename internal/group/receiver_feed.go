package group

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/internal/feed"
	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A subscription is a member's end of one feed.
type subscription struct {
	receiver *receiver
	id       uint64
	mode     mcast.Mode
	group    verbs.Address
	endpoint endpoint[feed.Receiver]
	calls    assembler
}

// attend acts on the sender's notes, which may be slow, until the connection ends.
func (m *receiver) attend() {
	select {
	case <-m.joined:
	case <-m.stopping:
		close(m.left)
		return
	}
	defer m.enter()()
	defer close(m.left)

	var unsent atomic.Int32
	answer := func(n note) {
		if unsent.Add(1) > maxNotes {
			m.fail(violation("it does not read"))
		} else {
			sendNote(m.oldConn, n, func() { unsent.Add(-1) })
		}
	}
	s := new(subscription)
	defer func() { s.close() }()
	for {
		var err error
		select {
		case <-m.stopping:
			return
		case <-s.endpoint.heard:
			answer(note{Kind: noteHeard, Feed: s.id})
		case err = <-s.endpoint.failed:
		case n := <-m.notes:
			switch {
			case n.Kind == notePrepare:
				s.close()
				s = &subscription{receiver: m, id: n.Feed, mode: n.Mode, group: n.Terms.Group}
				if err = s.prepare(); err == nil {
					answer(note{Kind: noteOffer, Feed: s.id, Station: s.endpoint.station})
				}
			case n.Kind == noteSkip:
				m.skip(n.Position)
			case n.Kind == noteStale:
				m.markStale()
			case n.Kind == noteTrial:
				answer(note{Kind: noteTried, Feed: n.Feed})
			case n.Feed != s.id || s.endpoint.end == nil:
			case n.Kind == noteConnect:
				if err = s.connect(&n); err == nil {
					answer(note{Kind: noteReady, Feed: s.id})
				}
			case n.Kind == noteLeave:
				s.close()
			}
		}
		if err != nil {
			answer(note{Kind: noteFailed, Feed: s.id, Error: err.Error()})
			s.close()
		}
	}
}

// prepare opens a queue pair on the device that the connection uses.
func (s *subscription) prepare() error {
	m := s.receiver
	need, err := needOf(m.oldConn.Info(), m.options)
	if err != nil {
		return err
	}
	need.Accepting = true
	switch s.mode {
	case mcast.Switched:
		return s.endpoint.open(m.devices, need, feed.NewSwitchReceiver)
	case mcast.Multicast:
		if need.Group = netip.AddrPortFrom(s.group.GID, s.group.UDPPort); !need.Group.IsValid() {
			return errors.New("the sender named no multicast group")
		}
		return s.endpoint.open(m.devices, need, func(hub *rdma.Hub) (feed.Receiver, error) {
			return feed.NewMulticastReceiver(hub, rdma.Random())
		})
	}
	return fmt.Errorf("the mode %.32q is unknown here", s.mode)
}

func (s *subscription) connect(n *note) error {
	m := s.receiver
	info, peer, terms := m.oldConn.Info(), n.Station, n.Terms
	guard, err := newReceiverGuard(n)
	switch {
	case err != nil:
		return err
	case s.calls.admit != nil:
		return violation("it connected a feed twice")
	case terms.MTU < minMTU || terms.MTU > s.endpoint.station.MTU:
		return violation("it chose an MTU of %d", terms.MTU)
	case n.Key == nil && info.Sealed:
		return violation("it would send in the clear to a member that requires TLS")
	case n.OwnKey == nil && info.Sealed:
		return violation("it would let the other members pass for it; upgrade the sender")
	case s.mode == mcast.Multicast:
		peer.Address = reachable(peer, info)
	}
	terms.Group = s.group
	s.calls = assembler{guard: guard, borrow: oldOptions.Borrow, admit: m.admit, abandon: m.drop, deliver: s.deliver}
	s.endpoint.lease.Driver.Do(func() { err = s.endpoint.end.Connect(terms, peer, s.calls.take) })
	return err
}

func (s *subscription) deliver(a arrival) error {
	if a.number == 0 {
		signal(s.endpoint.heard)
	}
	return s.receiver.accept(a)
}

func (s *subscription) close() {
	s.endpoint.close()
	s.calls.close()
}
