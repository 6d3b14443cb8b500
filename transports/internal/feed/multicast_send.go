package feed

import (
	"errors"
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const slab = 64 << 10

// MulticastAbilities says what a multicast sender can do.
func MulticastAbilities() rdma.Abilities {
	return rdma.Abilities{
		Signals: cc.SignalRTT | cc.SignalLoss | cc.SignalCNP | cc.SignalECN, Selective: true,
		Controller: cc.Default, Recovery: "rack", Setting: "multicast",
	}
}

// A multicastSender runs one flow to receivers that look to it like a single
// receiver. Repairs go to the whole group, so one serves all who lost a packet.
type multicastSender struct {
	sender
	flow      flow.Sender
	receivers receiverSet
	first     uint32
	payload   int
	// heard says that reports have come since the flow was last told of them.
	heard bool
}

// NewMulticastSender makes the end of a feed that sends to a multicast group.
func NewMulticastSender(adapter *rdma.Adapter) (Sender, error) {
	s := new(multicastSender)
	return s, s.init(adapter, rdma.Shape{
		Type: verbs.UD, Size: adapter.Info.MTU, Header: dataSize, Sends: 256, Recvs: 256,
		Layouts: []rdma.Layout{{Slab: slab, SendSlabs: 16, RecvSlabs: 16}, {Slab: slab, SendSlabs: 2, RecvSlabs: 4}, {Slab: slab / 4, SendSlabs: 1, RecvSlabs: 1}},
	}, s)
}

func (s *multicastSender) Open(fail func(error)) (Endpoint, error) { return s.open(fail, s.receive) }

func (s *multicastSender) Connect(terms Terms, peers []Endpoint, plan rdma.Plan) (err error) {
	path := cc.Path{MTU: cc.Bytes(terms.MTU - dataSize), RTT: firstRTT, MaxWindow: verbs.MaxWindow}
	for _, peer := range peers {
		path.MaxWindow = min(path.MaxWindow, max(peer.Window, path.MTU))
	}
	if !slices.ContainsFunc(peers, func(e Endpoint) bool { return !e.Soft }) {
		path.MaxPaced = verbs.MaxWindow // what a receiver keeps while it waits for a lost packet
	}
	controller, err := plan.NewController(path)
	if err != nil {
		return err
	}
	if !s.receivers.register(peers) {
		return errors.New("two members chose the same token")
	}
	s.first, s.payload = terms.First, int(path.MTU)
	s.flow.Init(flow.Config{
		Path: path, Controller: controller, Scheme: plan.Scheme, MaxTimeout: rdma.MaxTimeout, Echoes: true, Merged: true,
		Timing: s.adapter.Timing,
	})
	s.route, err = s.adapter.Device.NewRoute(terms.Group, terms.class())
	return err
}

func (s *multicastSender) receive(now cc.Time, d verbs.Datagram) {
	r, bitmap, ok := parseReport(d.Payload)
	if !ok || s.stopped || s.route == nil || d.Trimmed {
		return
	}
	state := s.receivers.byToken[r.token]
	expected, ok := flow.Extend(r.expected, s.first, s.flow.Oldest())
	if state == nil || !state.sent(&d) || !ok || expected > s.flow.Unsent() {
		return
	}
	fresh := state.update(now, expected, &r, bitmap)
	if fresh && r.notify && s.receivers.mostMarked() == state {
		s.flow.Notified(now)
	}
	s.heard = true
	s.wake(wheel.Now)
}

func (s *multicastSender) Flush(now cc.Time) cc.Time {
	if s.stopped || s.route == nil || !s.check(s.slots.Repost()) {
		return cc.Never
	}
	if s.heard {
		s.heard = false
		oldest, ack := s.flow.Oldest(), s.receivers.merge(now)
		s.flow.Acknowledge(now, &ack)
		s.retire(int(s.flow.Oldest() - oldest))
	}
	s.flow.Expire(now)
	more := s.transmit(now)
	switch {
	case !s.check(s.slots.Post()):
		return cc.Never
	case more:
		return wheel.Now
	}
	return s.flow.Deadline()
}

// transmit sends a burst of packets, and reports whether more could follow.
func (s *multicastSender) transmit(now cc.Time) bool {
	s.flow.Begin(now)
	for sent := 0; ; {
		seq, ok := s.flow.Next(now, s.uncut())
		if !ok || !s.slots.Room() {
			return false
		}
		if sent >= s.adapter.Timing.Burst {
			return true
		}
		if seq == s.flow.Unsent() {
			s.cutUnit(s.payload)
		}
		payload, size := s.unit(int(seq - s.flow.Oldest()))
		data{s.first + uint32(seq), s.flow.Sent(now, seq, size, false)}.put(s.slots.Header())
		s.slots.Prepare(verbs.Send{Route: s.route, RemoteQP: verbs.MulticastQP}, payload)
		sent += dataSize + size
	}
}

func (s *multicastSender) Stats() cc.Stats { return s.flow.Stats() }
