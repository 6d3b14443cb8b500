package group

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/mcast"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A subscription is a member's end of one feed.
type subscription struct {
	receiver *Receiver
	id       uint64
	mode     mcast.Mode
	group    verbs.Address
	endpoint endpoint[feed.Receiver]
	calls    assembler
}

// prepare opens a queue pair on the device that the connection uses.
func (s *subscription) prepare() error {
	m := s.receiver
	need, err := needOf(m.host.Conn.Info(), m.host.Options)
	if err != nil {
		return err
	}
	need.Accepting = true
	switch s.mode {
	case mcast.Switched:
		return s.endpoint.open(m.host.Devices, need, feed.NewSwitchReceiver)
	case mcast.Multicast:
		if need.Group = netip.AddrPortFrom(s.group.GID, s.group.UDPPort); !need.Group.IsValid() {
			return errors.New("the sender named no multicast group")
		}
		return s.endpoint.open(m.host.Devices, need, func(hub *rdma.Hub) (feed.Receiver, error) {
			return feed.NewMulticastReceiver(hub, rdma.Random())
		})
	}
	return fmt.Errorf("the mode %.32q is unknown here", s.mode)
}

func (s *subscription) connect(n *note) error {
	m := s.receiver
	info, peer, terms := m.host.Conn.Info(), n.Station, n.Terms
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
		return violation("it would let the other members pass for it")
	case s.mode == mcast.Multicast:
		peer.Address = reachable(peer, info)
	}
	terms.Group = s.group
	s.calls = assembler{guard: guard, borrow: m.host.Borrow, admit: m.admit, abandon: m.drop, deliver: s.deliver}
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
