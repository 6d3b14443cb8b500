package group

import (
	"github.com/verbatim-rpc/verbatim/transports/mcast"
)

// A subscription is a member's end of one feed. Once it is closed, its channels are silent.
type subscription struct {
	receiver *Receiver
	id       uint64
	end      *mcast.Receiver
	failed   <-chan error
	// heard is signalled by the sender's probe.
	heard chan struct{}
	calls assembler
}

// prepare opens a queue pair on the device that the connection uses.
func (s *subscription) prepare(n *note) error {
	host := &s.receiver.host
	end, err := mcast.NewReceiver(mcast.FeedOptions{Mode: n.Mode, Options: host.Options, Transports: host.Transports}, host.Conn.Info(), n.Terms)
	if err == nil {
		s.end, s.failed, s.heard = end, end.Failed(), make(chan struct{}, 1)
	}
	return err
}

func (s *subscription) connect(n *note) error {
	m := s.receiver
	sealed := m.host.Conn.Info().Sealed
	guard, err := newReceiverGuard(n)
	switch {
	case err != nil:
		return err
	case s.calls.admit != nil:
		return violation("it connected a feed twice")
	case n.Key == nil && sealed:
		return violation("it would send in the clear to a member that requires TLS")
	case n.OwnKey == nil && sealed:
		return violation("it would let the other members pass for it")
	}
	s.calls = assembler{guard: guard, borrow: m.host.Borrow, admit: m.admit, abandon: m.drop, deliver: s.deliver}
	return s.end.Connect(n.Terms, n.Endpoint, s.calls.take)
}

func (s *subscription) deliver(a arrival) error {
	if a.number == 0 {
		signal(s.heard)
	}
	return s.receiver.accept(a)
}

func (s *subscription) close() {
	if s.end != nil {
		s.end.Close()
	}
	s.end, s.failed, s.heard = nil, nil, nil
	s.calls.close()
}
