// Package cc defines congestion control: a [Controller] hears what happened to
// one flow and answers with a window and a rate. Controllers do no I/O and read
// no clock, so the same code runs on sockets and in tests.
//
// A connection chooses its controller by name. [Register] adds one from any
// module; both ends must have it.
package cc

import (
	"strings"
	"time"
)

// A Controller decides how fast one flow may send. Its methods are called by
// one goroutine at a time, on the fast path: they must not block or allocate.
type Controller interface {
	// OnAck reports that data was delivered.
	OnAck(Ack)
	// OnCongestion reports a loss, a timeout, a trim or a CNP.
	OnCongestion(Signal)
	// Limit returns the most bytes that may be in flight, and the rate at
	// which to pace them or Unpaced. One packet may always be in flight; only
	// a rate slows a flow further.
	Limit(now Time) (window Bytes, rate Rate)
}

// An Ack describes one acknowledgement, which may cover many packets.
type Ack struct {
	Now Time
	// SentAt is when the newest packet that it covers left.
	SentAt Time
	// RTT is a sample of the round trip, or 0 if this acknowledgement gives none.
	RTT time.Duration
	// Bytes were newly delivered. Marked of them met congestion (ECN).
	Bytes, Marked Bytes
	// InFlight is what was in flight before this acknowledgement.
	InFlight Bytes
	// Limited says that the window or the rate recently held data back. A flow
	// that is not limited learns nothing about sending faster.
	Limited bool
}

// A Signal is one sign of congestion.
type Signal struct {
	Now  Time
	Kind Kind
	// SentAt is when the affected packet left; for a CNP, which names no packet,
	// it is Now. Signals about packets sent before a cut are old news.
	SentAt Time
	// Bytes is how much has to be sent again because of it.
	Bytes Bytes
}

// Kind tells signals apart.
type Kind uint8

// The kinds of Signal.
const (
	Loss    Kind = iota + 1 // later packets arrived and this one did not
	Timeout                 // nothing was acknowledged for a retransmission timeout
	Trim                    // a switch cut the payload off a packet
	CNP                     // the receiver saw an ECN mark
)

// Signals is a set of things that a path can show and a controller can need.
type Signals uint32

// The members of Signals.
const (
	SignalRTT       Signals = 1 << iota // Ack.RTT
	SignalLoss                          // signals of kind Loss and Timeout
	SignalCNP                           // signals of kind CNP
	SignalECN                           // Ack.Marked
	SignalTelemetry                     // calls of a TelemetryReader
	SignalGrants                        // the receiver's permission to send, for a Reserved
)

func (s Signals) String() string {
	var names []string
	for i, name := range []string{
		"round-trip times", "losses", "congestion notifications", "echoed ECN marks", "in-band telemetry", "a receiver's grants",
	} {
		if s&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}

// Path is what is known of a flow's path when it starts.
type Path struct {
	// MTU is the largest payload of one packet.
	MTU Bytes
	// RTT was measured during set-up, over TCP. It is positive, and usually
	// several times the data path's own.
	RTT time.Duration
	// MaxWindow is the most that the flow will have in flight, whatever its
	// controller allows. The receiver can take that much in one burst.
	MaxWindow Bytes
	// MaxPaced, if it is larger, takes its place while the controller sets a rate.
	MaxPaced Bytes
}

// Stats describe a flow as its sender sees it.
type Stats struct {
	RTT, MinRTT time.Duration // smoothed, and the least seen
	Window      Bytes
	Rate        Rate // Unpaced if only the window limits the flow

	Packets         uint64 // data packets sent, retransmissions included
	Retransmissions uint64
	Timeouts        uint64
	Marks           uint64 // CNPs and echoed ECN marks
	Trims           uint64
	// Duplicates counts the packets of the opposite flow that came twice, as its needless resends do.
	Duplicates uint64
}
