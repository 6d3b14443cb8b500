package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// Timing holds what depends on how promptly a host acts. Engines read it through
// a pointer at each use, so a simulated NIC may change it between calls.
type Timing struct {
	// AckDelay is how long a receiver holds an acknowledgement that was not asked
	// for, hoping to send it along with data. AckAllowance is what a sender allows
	// for that.
	AckDelay, AckAllowance time.Duration
	// MinProbe and MinTimeout floor the loss timers, and MinOvertake how late a
	// packet must be to count as lost where order says nothing.
	MinProbe, MinTimeout, MinOvertake time.Duration
	// PacerSlack is how far a pacer may fall behind and then catch up.
	PacerSlack time.Duration
	// PacerQuantum is how far it may run ahead, so that packets leave in batches.
	PacerQuantum time.Duration
	// PromptBytes is the most that is sent without asking for an acknowledgement.
	PromptBytes cc.Bytes
	// MinBDPSpan floors the measured bandwidth-delay product, in packets.
	MinBDPSpan int
	// Burst is how many bytes end a flow's turn. At 0 it sends no data, but still
	// acknowledges.
	Burst int
}

// Software is the timing of a process on a host. It must not be changed.
var Software = Timing{
	AckDelay: 200 * time.Microsecond,
	// A receiver that nobody is polling runs its timers late.
	AckAllowance: time.Millisecond,
	MinProbe:     250 * time.Microsecond,
	// A timeout resends a whole window, and a process often loses its core for
	// milliseconds. Probes repair losses sooner.
	MinTimeout:  25 * time.Millisecond,
	MinOvertake: 500 * time.Microsecond,
	// Timers fire about this late, and without it they would lower the rate.
	PacerSlack:   100 * time.Microsecond,
	PacerQuantum: time.Millisecond,
	PromptBytes:  128 << 10,
	// Hosts send and receive in batches, so the wire's own product starves them.
	MinBDPSpan: 128,
	// Two full batches. Then the other flows, and the packets that arrived
	// meanwhile, have their turn.
	Burst: 2 * 15 * 4096,
}
