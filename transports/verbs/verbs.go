// Package verbs is what the RDMA transports are written against: a device with
// queue pairs, completion queues and memory regions. No key of those regions works
// for a peer: READ and WRITE reach only what a [Domain] exposes.
//
// A Device and everything made from it belong to one goroutine at a time,
// except where a method says otherwise. No method waits for a peer, except to
// resolve its address.
//
// On hardware, making, connecting, aborting and closing things are commands to the
// firmware, and take milliseconds. So unless the device is soft, another goroutine may
// call the methods that start with New, and Connect, Abort and Close of a queue pair or
// a route on which nothing is being posted.
package verbs

import "github.com/verbatim-rpc/verbatim/cc"

// A Device is one port of a NIC, or a program that acts as one.
//
// Its user runs a loop: Receive, poll the completion queues, post, Flush. To
// sleep, it calls Arm, runs the loop once more, and then waits until one of
// Descriptors is readable or Deadline has come.
type Device interface {
	Info() Info

	// Register makes b usable in work requests. It may be slow, and may be
	// called from any goroutine. The device keeps b alive until MR.Close.
	Register(b []byte) (MR, error)
	// NewCQ makes a completion queue for at least depth completions. The user
	// must not let it overflow.
	NewCQ(depth int) (CQ, error)
	// NewSRQ makes a receive queue for RC queue pairs to share, whose receives complete
	// on cq. The error of a device that has none is errors.ErrUnsupported.
	NewSRQ(cq CQ, depth int) (SRQ, error)
	// NewQP makes a queue pair that accepts receives at once. A UD queue pair
	// can also send; an RC queue pair must be connected first.
	NewQP(QPConfig) (QP, error)
	// NewRoute resolves an address for UD sends. Hardware may take seconds to find a
	// new neighbour, here or in QP.Connect.
	NewRoute(to Address, class Class) (Route, error)

	// Receive takes in a bounded amount of traffic and reports whether there
	// was any. Hardware needs no help to do so, and reports false.
	Receive(now cc.Time) bool
	// Flush runs timers and sends a bounded amount of what was posted.
	Flush(now cc.Time)
	// Deadline is when Flush next has work: in the past if it has some now,
	// cc.Never if it waits only for traffic.
	Deadline() cc.Time
	// NextEvent returns the oldest asynchronous event. It is cheap when there
	// is none; events show after Arm, or within milliseconds of Receive calls.
	NextEvent() (Event, bool)

	// Arm clears earlier notifications and asks for one on the next completion.
	// A completion that was queued before Arm may give none.
	Arm() error
	// Descriptors become readable on a notification or an event. They never
	// change.
	Descriptors() []int

	// Close frees the device and whatever made from it is still open.
	Close() error
}

// A QP is a queue pair. The post methods copy the requests and their gather
// lists, but the memory that those name is the device's until it completes.
type QP interface {
	Num() QPN
	// Limits are what the device granted, which may be less than was asked.
	Limits() Limits
	// Connect readies an RC queue pair to talk to one peer.
	Connect(Connection) error

	// PostSend posts requests in order, and returns how many it took before an
	// error. A request's slot is free again only when its completion, or that
	// of a later request, has been polled.
	PostSend([]Send) (int, error)
	// PostRecv is PostSend for receives, all of which complete.
	PostRecv([]Recv) (int, error)
	// Detach ends the device's use of the memory of the pending sends with this
	// ID, by copying it, and of the Into of the pending receives, whose messages are
	// then lost. Devices that need registration do nothing.
	Detach(id uint64)

	// Abort moves the queue pair to the error state. Every pending request,
	// signalled or not, and every later one completes, with Flushed unless it
	// had finished. Unsignalled sends that had finished stay silent. The receives
	// that it had taken from an SRQ have completed when Abort returns.
	Abort() error
	// Stats is zero on devices that do not show their flows.
	Stats() cc.Stats
	// Close destroys the queue pair. Abort it and drain its completions first:
	// those not yet polled may or may not appear.
	Close() error
}

// An SRQ is a shared receive queue. A message on any of its queue pairs takes the
// oldest receive, whose completion names that queue pair.
type SRQ interface {
	PostRecv([]Recv) (int, error)
	// Close must follow that of its queue pairs. Pending receives do not complete.
	Close() error
}

// A Lender is a UD queue pair that can show datagrams where they lie, in place of
// copying them into posted receives. Those of soft devices are.
type Lender interface {
	// Lend has Device.Receive call f with each datagram, whose payload is valid
	// until f returns.
	Lend(f func(now cc.Time, d Datagram))
}

// A SoftQP is an RC queue pair of a soft device, which can do what hardware cannot.
type SoftQP interface {
	// OnDemand has Device.Receive call f when a message finds no receive, with how many are
	// missing up to that message's. If f posts them, the message lands.
	OnDemand(f func(now cc.Time, missing int))
	// Fill has the pending sends with this ID read filler, which is long enough, in place
	// of their memory.
	Fill(id uint64, filler []byte)
	// Progress counts the packets that have arrived in order or been acknowledged.
	Progress() uint64
}

// A CQ is a completion queue. Completions of one send queue, or of one receive
// queue, come in order; there is no order between queues.
type CQ interface {
	// Poll fills out and returns how many completions it wrote.
	Poll(out []Completion) (int, error)
	Close() error
}

// An MR is a registered memory region.
type MR interface {
	// Key goes into each SGE that points into the region.
	Key() uint32
	Close() error
}

// A Route leads to one device, for UD sends. It must outlive them.
type Route interface {
	Close() error
}
