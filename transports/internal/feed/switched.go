package feed

import (
	"errors"
	"net/netip"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/mcswitch"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// Through a switch, the stream goes in SENDs of one ordinary RC queue pair. There
// are no credits: a receiver that is not ready says so in RC's own way.
const (
	sendSize = 32 << 10
	// Every receiver wants depth receives posted, and so is rarely caught without.
	depth = 32
	// tag starts each SEND. Its run of 0xff keeps Wireshark from taking that for NFS.
	tag = "VMS1\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"

	psnSpace = 1 << 24
	// hardwareTimeout is short, since a lost NAK is made up for by nothing else.
	// Seven retries still outlast the patience of the feed's user.
	hardwareTimeout = 65 * time.Millisecond
	// firstRTT is a guess, since no connection runs along the whole path.
	firstRTT = time.Millisecond
)

// SwitchAbilities says what the sender through a switch can do.
func SwitchAbilities(soft bool) rdma.Abilities {
	if !soft {
		return rdma.Abilities{Controller: "none", Recovery: "gbn", Setting: "a NIC's queue pair to a switch"}
	}
	return rdma.Abilities{
		Signals: cc.SignalRTT | cc.SignalLoss | cc.SignalCNP, Controller: cc.Default, Recovery: "gbn", Setting: "a switch",
	}
}

// SwitchEndpoint is s as a switch knows it.
func (s Endpoint) SwitchEndpoint() mcswitch.Endpoint {
	return mcswitch.Endpoint{Address: netip.AddrPortFrom(s.Address.GID, s.Address.UDPPort), QP: s.QP}
}

// EndpointOf is a switch's port as a feed knows it.
func EndpointOf(port mcswitch.Endpoint) Endpoint {
	return Endpoint{Address: verbs.Address{GID: port.Address.Addr(), UDPPort: port.Address.Port()}, QP: port.QP}
}

func (e *end) connectRC(terms Terms, peer Endpoint, flow verbs.Flow) error {
	c := verbs.Connection{
		Remote: peer.Address, RemoteQP: peer.QP, SendPSN: terms.First % psnSpace, RecvPSN: terms.First % psnSpace,
		MTU: terms.MTU, Class: terms.class(), Timeout: hardwareTimeout, Retries: verbs.Forever, RNRRetries: verbs.Forever, Flow: flow,
	}
	if e.adapter.Info.Soft {
		c.Timeout = rdma.MaxTimeout
	}
	return e.slots.QP.Connect(c)
}

type switchSender struct{ sender }

// NewSwitchSender makes the end of a feed that sends to a switch.
func NewSwitchSender(adapter *rdma.Adapter) (Sender, error) {
	s := new(switchSender)
	err := s.init(adapter, rdma.Shape{
		Type: verbs.RC, Size: sendSize, Header: len(tag), Sends: depth,
		Layouts: []rdma.Layout{{Slab: sendSize, SendSlabs: depth}, {Slab: sendSize, SendSlabs: depth / 4}, {Slab: sendSize, SendSlabs: 1}},
	}, s)
	s.sent = s.retire
	return s, err
}

func (s *switchSender) Open(fail func(error)) (Endpoint, error) { return s.open(fail, nil) }

func (s *switchSender) Connect(terms Terms, peers []Endpoint, plan rdma.Plan) (err error) {
	flow := verbs.Flow{Path: cc.Path{MTU: cc.Bytes(terms.MTU), RTT: firstRTT, MaxWindow: peers[0].Window}}
	if flow.Controller, err = plan.NewController(flow.Path); err != nil {
		return err
	}
	return s.connectRC(terms, peers[0], flow)
}

func (s *switchSender) Flush(cc.Time) cc.Time {
	if s.stopped {
		return cc.Never
	}
	for s.uncut() && s.slots.Room() {
		s.cutUnit(sendSize - len(tag))
		payload, _ := s.unit(s.units.Len() - 1)
		copy(s.slots.Header(), tag)
		s.slots.Prepare(verbs.Send{Signaled: true}, payload)
	}
	s.check(s.slots.Post())
	return cc.Never
}

func (s *switchSender) Stats() cc.Stats { return s.slots.QP.Stats() }

type switchReceiver struct {
	end
	take func([]byte) error
}

// NewSwitchReceiver makes an end of a feed that receives from a switch.
func NewSwitchReceiver(adapter *rdma.Adapter) (Receiver, error) {
	r := new(switchReceiver)
	return r, r.init(adapter, rdma.Shape{
		Type: verbs.RC, Size: sendSize, Recvs: depth,
		Layouts: []rdma.Layout{{Slab: sendSize, RecvSlabs: depth}, {Slab: sendSize, RecvSlabs: depth / 4}, {Slab: sendSize, RecvSlabs: 1}},
	}, r)
}

func (r *switchReceiver) Open(fail func(error)) (Endpoint, error) { return r.open(fail, r.receive) }

func (r *switchReceiver) Connect(terms Terms, peer Endpoint, take func([]byte) error) error {
	r.take = take
	return r.connectRC(terms, peer, verbs.Flow{})
}

func (r *switchReceiver) receive(_ cc.Time, d verbs.Datagram) {
	if len(d.Payload) < len(tag) || string(d.Payload[:len(tag)]) != tag {
		r.Fail(errors.New("a SEND from the switch does not start as it should"))
		return
	}
	r.check(r.take(d.Payload[len(tag):]))
}

func (r *switchReceiver) Flush(cc.Time) cc.Time {
	if !r.stopped {
		r.check(r.slots.Repost())
	}
	return cc.Never
}
