package feed

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

type multicastReceiver struct {
	end
	flow  flow.Receiver
	token uint32
	terms Terms
	peer  Endpoint
	take  func([]byte) error

	// early holds copies of the packets that follow a gap. They lie within span.
	early  map[flow.Seq]*mem.Buffer
	span   flow.Seq
	bitmap []byte
}

// NewMulticastReceiver makes an end of a feed that hears a multicast group. Its
// token must be hard to guess.
func NewMulticastReceiver(adapter *rdma.Adapter, token uint32) (Receiver, error) {
	r := &multicastReceiver{token: token, early: make(map[flow.Seq]*mem.Buffer)}
	r.flow.Timing = adapter.Timing
	return r, r.init(adapter, rdma.Shape{
		Type: verbs.UD, Size: adapter.Info.MTU, Header: reportSize, Sends: 16, Recvs: 1024,
		Layouts: []rdma.Layout{{Slab: slab, SendSlabs: 1, RecvSlabs: 32}, {Slab: slab, SendSlabs: 1, RecvSlabs: 8}, {Slab: slab / 4, SendSlabs: 1, RecvSlabs: 2}},
	}, r)
}

func (r *multicastReceiver) Open(fail func(error)) (Endpoint, error) {
	endpoint, err := r.open(fail, r.receive)
	if n := r.slots.Receives(); n > 0 {
		endpoint.Window = cc.Bytes(n / 2 * endpoint.MTU)
	}
	endpoint.Token = r.token
	return endpoint, err
}

func (r *multicastReceiver) Connect(terms Terms, peer Endpoint, take func([]byte) error) (err error) {
	listener, ok := r.slots.QP.(verbs.Listener)
	if !ok {
		return fmt.Errorf("%s cannot hear multicast", r.adapter.Info.Name)
	}
	if err := listener.Attach(terms.Group); err != nil {
		return err
	}
	r.terms, r.peer, r.take = terms, peer, take
	r.span = flow.Seq(min(flow.MaxSpan, verbs.MaxWindow/(terms.MTU-dataSize)))
	r.bitmap = make([]byte, min(flow.MaxSpan/8, terms.MTU-reportSize))
	r.route, err = r.adapter.Device.NewRoute(peer.Address, terms.class())
	return err
}

func (r *multicastReceiver) receive(now cc.Time, d verbs.Datagram) {
	h, payload, ok := parseData(d.Payload)
	if !ok || r.stopped || r.route == nil || d.Trimmed || !r.peer.sent(&d) || len(d.Payload) > r.terms.MTU {
		return
	}
	next := r.flow.Expected()
	seq, ok := flow.Extend(h.seq, r.terms.First, next)
	if !ok || seq >= next+r.span {
		return
	}
	if d.Marked {
		r.flow.Marked(now)
		h.Prompt = true
	}
	if r.flow.Has(seq) {
		r.flow.Duplicate(now, h.Transmission)
	} else {
		r.flow.Accept(now, seq, h.Transmission)
		if seq > next {
			r.early[seq] = mem.Get(len(payload))
			copy(r.early[seq].Bytes(), payload)
		} else {
			r.check(r.take(payload))
			for !r.stopped && next+1 < r.flow.Expected() {
				next++
				b := r.early[next]
				delete(r.early, next)
				r.check(r.take(b.Bytes()))
				b.Release()
			}
		}
	}
	r.wake(r.flow.Deadline())
}

func (r *multicastReceiver) Flush(now cc.Time) cc.Time {
	if r.stopped || !r.check(r.slots.Repost()) || !r.slots.Room() {
		return cc.Never // a completion brings room
	}
	if now >= r.flow.Deadline() {
		ack := r.flow.Report(now, r.bitmap)
		(&report{
			token: r.token, expected: r.terms.First + uint32(ack.Expected), echo: ack.Echo, held: ack.Held, marks: ack.Marks,
			gap: ack.Gap, notify: r.flow.TakeNotification(),
		}).put(r.slots.Header())
		var payload [][]byte
		if len(ack.Selective) > 0 {
			payload = [][]byte{ack.Selective}
		}
		r.slots.Prepare(verbs.Send{Route: r.route, RemoteQP: r.peer.QP}, payload)
		r.check(r.slots.Post())
	}
	return r.flow.Deadline()
}

func (r *multicastReceiver) Close() {
	r.end.Close()
	for _, b := range r.early {
		b.Release()
	}
	r.early = nil
}
