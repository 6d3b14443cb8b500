// Package recovery decides what a sender resends.
//
// The sender keeps a [Scoreboard] of its packets, applies acknowledgements to
// it, and runs the timers. A [Policy] reads the scoreboard and marks packets
// for resending; those then leave as the congestion controller allows, so any
// policy works with any controller. Policies never see the wire format.
package recovery

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/registry"
)

// A Policy chooses what one flow resends. Its methods are called by one
// goroutine at a time, on the fast path: they must not block or allocate.
type Policy interface {
	// OnFeedback is called after the receiver's news was applied to b.
	OnFeedback(b *Scoreboard, f Feedback)
	// OnTrim is called when a packet in flight arrived without its payload.
	OnTrim(b *Scoreboard, seq Seq)
	// OnTimeout is called when nothing was acknowledged for a retransmission
	// timeout. The sender resends the oldest packet if the policy marks none.
	OnTimeout(b *Scoreboard)
}

// Feedback is what an acknowledgement says beyond what the scoreboard shows.
type Feedback struct {
	Now cc.Time
	// Gap says that the receiver saw a packet beyond the one that it expects,
	// which is Scoreboard.Oldest.
	Gap bool
}

// A Scheme is a named way to recover from loss.
type Scheme struct {
	Name string
	// Selective schemes need a receiver that keeps packets which arrive out of
	// order, and reports them. Otherwise it discards them, as RoCE does.
	Selective bool
	// Trimming schemes need the headers of trimmed packets sent back. They must
	// be Selective too.
	Trimming bool
	// BoundedByBDP keeps new packets within twice the measured bandwidth-delay
	// product of the oldest unacknowledged one, whatever the controller allows.
	BoundedByBDP bool
	// New makes the policy of one flow.
	New func() Policy
}

var schemes = registry.Registry[Scheme]{Kind: "recovery scheme"}

func init() {
	Register(GoBackN)
	Register(Scheme{Name: "irn", Selective: true, BoundedByBDP: true, New: func() Policy { return irn{} }})
	Register(Scheme{Name: "rack", Selective: true, New: func() Policy { return rack{} }})
	Register(Scheme{Name: "dcp", Selective: true, Trimming: true, New: func() Policy { return dcp{} }})
}

// Register makes a scheme available to connections; both ends must have it. It
// panics if the name is taken or the scheme is incomplete.
func Register(s Scheme) {
	if s.New == nil || s.Trimming && !s.Selective {
		panic(fmt.Sprintf("cannot register the recovery scheme %q: it needs New, and Selective if it has Trimming", s.Name))
	}
	schemes.Add(s.Name, s)
}

// Lookup finds a registered scheme.
func Lookup(name string) (Scheme, error) { return schemes.Lookup(name) }

// Names lists the registered schemes in order.
func Names() []string { return schemes.Names() }
