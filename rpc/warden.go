package rpc

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/mem"
)

const (
	// Memory is stalled if, at its pace over one wardenRound, it would be held for more
	// than stallRounds.
	wardenRound = time.Second
	stallRounds = 64
)

// A warden ends the connections of clients that hold up a server's memory by not
// sending what they announced, or not taking their replies. A client may be merely
// paused, so it acts only while other connections wait for a budget that is stalled
// as a whole, or a client's replies exceed all of one. It runs only in a shortage.
type warden struct {
	server *Server
	// alarms counts shortages since it last slept.
	alarms atomic.Int64
}

func (w *warden) wake() {
	if w.alarms.Add(1) == 1 {
		go w.watch()
	}
}

func (w *warden) watch() {
	s := w.server
	requests, replies := budgetWatch{budget: s.cfg.Budget}, budgetWatch{budget: s.replies}
	// Accounts cost a lock each, and so are taken only after a bad round.
	for suspicious := false; ; {
		alarms := w.alarms.Load()
		var before map[*serverConn]account
		if suspicious {
			before = w.accounts()
		}
		requests.begin()
		replies.begin()
		if !w.sleep() {
			return
		}
		requests.end(s.cfg.maxMemory)
		replies.end(s.cfg.maxMemory)
		suspicious = requests.stalls+replies.stalls > 0
		short := requests.short || replies.short
		conns := w.conns()
		w.lapseBookings(conns)
		for _, c := range conns {
			suspicious, short = suspicious || w.overflows(c), short || c.replies.claims.Load() > 0
		}
		if suspicious && before != nil {
			w.judge(before, w.accounts(), &requests, &replies)
		}
		if !short && w.alarms.CompareAndSwap(alarms, 0) {
			return
		}
	}
}

// sleep returns after a round, or false if the server stops. A round starts again if this
// process is held up, so that its own pause is not blamed on its clients.
func (w *warden) sleep() bool {
	const steps, late = 20, wardenRound / 4
	for step, total := 0, 0; step < steps && total < 10*steps; step, total = step+1, total+1 {
		began := time.Now()
		select {
		case <-time.After(wardenRound / steps):
		case <-w.server.stopped:
			return false
		}
		if time.Since(began) > late {
			step = 0
		}
	}
	return true
}

// A budgetWatch follows a budget from round to round.
type budgetWatch struct {
	budget         *mem.Budget
	returned, used int64
	short          bool
	// stalls counts the latest rounds in which it was short and stalled.
	stalls int
}

func (b *budgetWatch) begin() { b.returned, _ = b.budget.Turnover() }

func (b *budgetWatch) end(limit int64) {
	returned, short := b.budget.Turnover()
	if b.short, b.stalls = short, b.stalls+1; !short || returned-b.returned >= limit/stallRounds {
		b.stalls = 0
	}
	b.used = b.budget.Used()
}

// blames reports whether to end connections for it, when the stalled ones hold so much.
func (b *budgetWatch) blames(held int64) bool {
	return b.stalls > 0 && held >= b.used/blameShares || b.stalls > stallRounds
}

func (w *warden) conns() []*serverConn {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	return slices.Collect(maps.Keys(w.server.conns))
}

func (w *warden) lapseBookings(conns []*serverConn) {
	lapsed := false
	for _, c := range conns {
		lapsed = c.replies.lapse() || lapsed
	}
	if lapsed && !w.server.fullOfReplies() {
		for _, r := range *w.server.routes.Load() {
			r.replies.doubt()
		}
	}
}

func (w *warden) accounts() map[*serverConn]account {
	accounts := make(map[*serverConn]account)
	for _, c := range w.conns() {
		accounts[c] = c.account()
	}
	return accounts
}
