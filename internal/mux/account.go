package mux

import (
	"cmp"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// minBudget keeps a small limit on messages from throttling many small calls.
const minBudget = 16 << 20

// account bounds the memory of received messages.
//
// Small messages are covered by the connection's credit, which needs no lock.
// Large ones are charged to the budgets, as are small ones while half the credit
// is held, so that slow handlers stall a connection only when a budget is full.
type account struct {
	maxMessage int
	shared     *mem.Budget
	// charged is what the connection has taken of its own limit and of shared.
	charged, limit int
	claim          *claim

	// creditTaken is what the peer has used of the credit, and creditFreed the
	// part of that which it has yet to be told it may use again.
	creditTaken, creditFreed int
	// unreleased counts receipts.
	unreleased int
}

// A claim waits in the shared budget's queue for the oldest unreserved message.
type claim struct {
	*mem.Claim
	granted atomic.Bool
}

func (a *account) initAccount(options transports.Options) {
	a.maxMessage = cmp.Or(options.Limits.MaxMessage, transports.DefaultMaxMessage)
	a.shared, a.limit = options.Budget, max(2*a.maxMessage, minBudget)
}

func (m *Mux) issueReceipt(f frame) transports.Receipt {
	m.unreleased++
	if m.creditDue() {
		m.link.Wake()
	}
	return transports.Receipt{Stream: f.stream, Window: uint32(f.window()), Credit: uint32(f.credit())}
}

// spareCredit moves what a message holds of the credit to the budgets, if credit
// is short and they have room.
func (m *Mux) spareCredit(r *transports.Receipt) {
	if n := int(r.Credit); m.creditTaken-m.creditFreed > creditWindow/2 && m.charged+n <= m.limit && m.shared.TryTake(int64(n)) {
		m.charged += n
		r.Budget, r.Credit = r.Budget+r.Credit, 0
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
	case m.charged+n > m.limit:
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
	m.unreleased--
	m.freeCredit(int(r.Credit))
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
	if m.creditDue() || m.creditFreed >= creditWindow/8 {
		m.control.Push(frame{kind: frameCredit, value: uint32(m.creditFreed)})
		m.creditTaken, m.creditFreed = m.creditTaken-m.creditFreed, 0
	}
}

func (a *account) closeAccount() {
	a.cancelClaim()
	a.shared.Return(int64(a.charged))
	a.charged = 0
}
