// Package feed carries one sender's stream of bytes to several receivers, reliably
// and in order, while the sender transmits each byte once: through a replicating
// switch, or by multicast.
//
// A feed's receivers are fixed, and it moves at the pace of the slowest. When that
// will not do, its user closes it and makes another. Its ends are engines on an
// [rdma.Adapter], and do no I/O. They are made outside the driver's lock, and are used
// under it.
package feed

import (
	"math"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/wheel"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// An End is either end of a feed.
type End interface {
	// Open makes the end's queue pair. fail is told once if the end stops working.
	Open(fail func(cause error)) (Endpoint, error)
	// Close must follow, whether or not Open succeeded.
	Close()
}

// A Sender is the sending end.
type Sender interface {
	End
	// Connect readies the sender to reach the switch's port, or every receiver of a
	// multicast group.
	Connect(terms Terms, peers []Endpoint, plan rdma.Plan) error
	// Write appends b to the stream, and takes over a reference to it.
	Write(b *mem.Buffer)
	// Progress says how many bytes have been written, and how many all receivers have.
	Progress() (written, delivered int64)
	Stats() cc.Stats
}

// A Receiver is a receiving end.
type Receiver interface {
	End
	// Connect readies the receiver to hear the switch's port, or the sender of a
	// multicast group. take gets the stream in pieces, each valid until it returns;
	// its error fails the receiver.
	Connect(terms Terms, peer Endpoint, take func([]byte) error) error
}

// An Endpoint describes a queue pair to its peers.
type Endpoint struct {
	Address verbs.Address `json:"address"`
	QP      verbs.QPN     `json:"qp"`
	Soft    bool          `json:"soft,omitempty"`
	MTU     int           `json:"mtu,omitempty"`
	// Window is the most bytes that may be on their way to it.
	Window cc.Bytes `json:"window,omitempty"`
	// Token is in each of a multicast receiver's reports.
	Token uint32 `json:"token,omitempty"`
}

// Terms are what all ends of a feed agree on.
type Terms struct {
	// First numbers the first packet.
	First uint32 `json:"first"`
	MTU   int    `json:"mtu"`
	// Group is where multicast is sent.
	Group        verbs.Address `json:"group,omitzero"`
	TrafficClass uint8         `json:"tclass,omitempty"`
	ServiceLevel uint8         `json:"sl,omitempty"`
}

func (t *Terms) class() verbs.Class {
	return verbs.Class{Traffic: t.TrafficClass, ServiceLevel: t.ServiceLevel}
}

// end is what every kind of End has. It is the owner of its queue pair.
type end struct {
	adapter *rdma.Adapter
	slots   rdma.Slots
	timer   wheel.Timer
	route   verbs.Route
	// sent is told how many sends have completed.
	sent    func(n int)
	fail    func(error)
	stopped bool
}

func (e *end) init(adapter *rdma.Adapter, shape rdma.Shape, task wheel.Task) error {
	e.adapter, e.timer.Task, e.sent = adapter, task, func(int) {}
	return e.slots.Reserve(adapter, shape)
}

func (e *end) open(fail func(error), deliver func(cc.Time, verbs.Datagram)) (Endpoint, error) {
	e.fail = fail
	if err := e.slots.Open(e, deliver); err != nil {
		return Endpoint{}, err
	}
	info := e.adapter.Info
	return Endpoint{Address: info.Address, QP: e.slots.QP.Num(), Soft: info.Soft, MTU: info.MTU, Window: verbs.Window(info.Backlog)}, nil
}

func (e *end) wake(at cc.Time) { e.adapter.Timers.Wake(&e.timer, at) }

// Complete implements rdma.Owner.
func (e *end) Complete(now cc.Time, c *verbs.Completion) {
	if e.stopped {
		return
	}
	if n, err := e.slots.Complete(now, c); e.check(err) {
		e.sent(n)
		e.wake(wheel.Now)
	}
}

// Stalled implements rdma.Owner. It is for the feed's user to lose patience.
func (*end) Stalled(cc.Time, string) {}

// Fail implements rdma.Owner.
func (e *end) Fail(cause error) {
	if !e.stopped {
		e.stopped = true
		_ = e.slots.QP.Abort() // Close destroys it in any state
		e.fail(cause)
	}
}

// check fails the end if there is an error, and reports whether it goes on.
func (e *end) check(err error) bool {
	if err != nil {
		e.Fail(err)
	}
	return !e.stopped
}

func (e *end) Close() {
	e.stopped = true
	e.slots.CloseRoute(e.route, math.MaxUint64)
	e.slots.Close()
}
