package mux

import (
	"cmp"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// minBudget keeps a small limit on messages from throttling many small calls.
	minBudget = 16 << 20
	// ownCredit is what small messages may hold without being charged.
	ownCredit = creditWindow / 8
	// No credit is returned behind more than controlBacklog frames. So a peer that
	// reads slowly cannot have frames queued faster than it takes them.
	controlBacklog = 256
)

// account bounds the memory of received messages.
//
// Small messages are covered by the connection's credit, which needs no lock.
// Large ones are charged to the budgets, as are small ones while more than ownCredit
// is held, so that slow handlers stall a connection only when a budget is full.
type account struct {
	maxMessage int
	shared     *mem.Budget
	// charged is what the connection has taken of its own limit and of shared.
	charged, limit int
	claim          *claim
	// deferred says that nothing is to be charged yet.
	deferred bool
	// awaited is the part of charged that large messages hold until they have
	// arrived, and moved counts the bytes of chunks in both directions.
	awaited int
	moved   uint64

	// creditTaken is what the peer has used of the credit, and creditFreed the
	// part of that which it has yet to be told it may use again.
	creditTaken, creditFreed int
}

// Holdings says what the connection has of the shared budget.
func (m *Mux) Holdings() transports.Holdings {
	wanting := m.claim != nil || m.creditHeld() > ownCredit && m.charged+EagerLimit <= m.limit
	return transports.Holdings{Held: m.charged, Awaited: m.awaited, Moved: m.moved, Wanting: wanting}
}

// Defer keeps the peer from taking any of the shared budget until Begin. Nobody
// watches what it holds during set-up.
func (m *Mux) Defer() { m.deferred = true }

// Begin undoes Defer.
func (m *Mux) Begin() {
	m.deferred = false
	m.Resume()
}

func (a *account) creditHeld() int { return a.creditTaken - a.creditFreed }

// A claim waits in the shared budget's queue for the oldest unreserved message.
type claim struct {
	*mem.Claim
	granted atomic.Bool
}

func (a *account) initAccount(options transports.Options) {
	a.maxMessage = cmp.Or(options.Limits.MaxMessage, transports.DefaultMaxMessage)
	a.shared, a.limit = options.Budget, max(2*a.maxMessage, minBudget)
}

func (m *Mux) issueReceipt(f *frame, lent loan) transports.Receipt {
	if m.creditDue() {
		m.link.Wake()
	}
	return transports.Receipt{Stream: f.stream, Window: uint32(f.window()), Credit: uint32(f.credit()) | uint32(lent)}
}

// spareCredit moves what a message holds of the credit to the budgets, if more
// than ownCredit is held and they have room.
func (m *Mux) spareCredit(r *transports.Receipt) {
	if n := int(r.Credit & creditMask); m.creditHeld() > ownCredit && !m.deferred && m.charged+n <= m.limit && m.shared.TryTake(int64(n)) {
		m.charged += n
		r.Budget, r.Credit = r.Budget+uint32(n), r.Credit&^creditMask
		m.freeCredit(n)
	}
}

// reserve charges n bytes, or arranges for Resume to be called when it can.
func (m *Mux) reserve(n int) bool {
	switch {
	case m.claim != nil:
		if !m.claim.granted.Load() {
			return false
		}
		m.claim = nil
	case m.deferred || m.charged+n > m.limit:
		return false
	case !m.shared.TryTake(int64(n)):
		c := new(claim)
		m.claim, c.Claim = c, m.shared.Wait(int64(n), func() {
			c.granted.Store(true)
			m.host.Poke()
		})
		return false
	}
	m.charged += n
	m.awaited += n
	return true
}

func (a *account) cancelClaim() {
	if a.claim != nil {
		a.shared.Cancel(a.claim.Claim)
		a.claim = nil
	}
}

// Release gives back what a delivered message held.
func (m *Mux) Release(r transports.Receipt) {
	m.settle(r)
	if r.Budget > 0 {
		m.Resume()
	}
}

func (m *Mux) settle(r transports.Receipt) {
	if m.closed != nil || r.Window == 0 {
		return
	}
	m.loans.end(r)
	m.freeCredit(int(r.Credit & creditMask))
	if r.Budget > 0 {
		m.charged -= int(r.Budget)
		m.shared.Return(int64(r.Budget))
	}
	if s := m.streams.Get(r.Stream); s != nil && !s.deaf {
		if s.freed += int(r.Window); s.freed >= streamWindow/4 {
			m.queueControl(frame{kind: frameWindow, value: uint32(s.freed), stream: s.id})
			s.taken, s.freed = s.taken-s.freed, 0
		}
	}
}

func (m *Mux) freeCredit(n int) {
	if m.creditFreed += n; m.creditDue() {
		m.link.Wake()
	}
}

// creditDue reports whether the peer may be stuck for want of credit that is
// free: a quarter of the window is more than any one frame takes.
func (a *account) creditDue() bool {
	return a.creditFreed > 0 && creditWindow-a.creditTaken < creditWindow/4
}

// offerCredit is called when a record leaves anyway.
func (m *Mux) offerCredit() {
	if (m.creditDue() || m.creditFreed >= creditWindow/8) && m.control.Len() < controlBacklog {
		m.control.Push(frame{kind: frameCredit, value: uint32(m.creditFreed)})
		m.creditTaken, m.creditFreed = m.creditTaken-m.creditFreed, 0
	}
}

func (a *account) closeAccount() {
	a.cancelClaim()
	a.shared.Return(int64(a.charged))
	a.charged, a.awaited = 0, 0
}
