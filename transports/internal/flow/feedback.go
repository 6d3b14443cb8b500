package flow

import (
	"math/bits"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

// An Ack is a receiver's report.
type Ack struct {
	// Expected is the first packet that has not arrived.
	Expected Seq
	// Gap says that a later one has.
	Gap bool
	// Selective has bit i%8 of byte i/8 set if packet Expected+i has arrived.
	Selective []byte

	// The rest is valid if Config.Echoes is set.

	// Echo is the highest stamp that arrived, and Held is how long ago.
	Echo uint32
	Held time.Duration
	// Marks counts, modulo 2^16, the packets that ever arrived with an ECN mark.
	Marks uint16
}

// delivery sums up the packets that one report delivers.
type delivery struct {
	bytes   cc.Bytes
	packets int
	newest  recovery.Packet // of those whose latest transmission surely arrived
	// unsure says that one may have arrived by an earlier transmission.
	unsure bool
}

// Acknowledge applies a report. It returns false, and does nothing, if the
// report covers packets that were never sent.
func (s *Sender) Acknowledge(now cc.Time, ack *Ack) bool {
	if ack.Expected > s.board.Next() {
		return false
	}
	inFlight, oldest := s.board.InFlight(), s.board.Oldest()
	var d delivery
	for seq := oldest; seq < ack.Expected; seq++ {
		s.deliver(now, seq, ack, &d)
	}
	if len(ack.Selective) > 0 {
		s.deliverSelected(now, ack, &d)
	}
	for seq := oldest; s.reported != nil && seq < s.board.Oldest(); seq++ {
		s.reported.clear(seq)
	}
	if s.board.Oldest() > oldest {
		s.stuckFrom = now
	}
	if d.packets > 0 {
		s.progress(now, ack, &d, inFlight, oldest < s.limitedThrough)
	}

	// A report that was overtaken speaks of a gap that has since closed.
	gap := ack.Gap && ack.Expected == s.board.Oldest()
	if d.packets > 0 || gap {
		before := s.board.InFlight()
		lost := s.board.Lost()
		s.policy.OnFeedback(&s.board, recovery.Feedback{Now: now, Gap: gap})
		if s.board.Lost() > lost {
			s.reportLoss(now, before-s.board.InFlight())
		}
	}
	return true
}

// deliverSelected applies a bitmap, most of which repeats the last.
func (s *Sender) deliverSelected(now cc.Time, ack *Ack, d *delivery) {
	if s.reported == nil {
		s.reported = new(bitset)
	}
	for i, set := range ack.Selective {
		first := ack.Expected + Seq(8*i)
		for set &^= s.reported.eight(first); set != 0; set &= set - 1 {
			seq := first + Seq(bits.TrailingZeros8(set))
			if seq >= s.board.Oldest() && seq < s.board.Next() {
				s.reported.set(seq)
				s.deliver(now, seq, ack, d)
			}
		}
	}
}

func (s *Sender) deliver(now cc.Time, seq Seq, ack *Ack, d *delivery) {
	p, news := s.board.Deliver(seq)
	if !news {
		return
	}
	d.bytes += cc.Bytes(p.Size)
	d.packets++
	certain := !p.Resent || s.cfg.Echoes && int32(ack.Echo-uint32(p.Order)) >= 0
	d.unsure = d.unsure || !certain
	if certain && p.Order > d.newest.Order {
		d.newest = p
	}
	if !certain || p.Order < s.board.Newest().Order {
		s.noteOvertaken(now, p, certain)
	}
	if s.steerer != nil && !p.Resent {
		s.steerer.OnDelivery(p.Path, max(now.Sub(p.SentAt)-ack.Held, 1))
	}
}

// progress tells the estimators, the timer and the controller of a delivery.
func (s *Sender) progress(now cc.Time, ack *Ack, d *delivery, inFlight cc.Bytes, limited bool) {
	s.board.Confirm(d.newest)
	sample := s.sample(now, ack, d.newest)
	if sample > 0 {
		s.rtt.add(sample)
		s.board.RTT, s.patience = s.rtt.smoothed, 0
	} else if d.unsure {
		s.doubtTimers(now)
	}
	if s.reordering.late > 0 || s.steerer != nil {
		s.allowForReordering(now)
	}
	if s.cfg.Scheme.BoundedByBDP && s.rate.add(now, d.bytes, s.rtt.smoothed) {
		s.setSpan()
	}
	if s.board.Oldest() == s.board.Next() {
		s.timer.stop()
		s.unprompted = 0
	} else {
		s.timer.restart(now)
	}

	var marked cc.Bytes
	if marks := int16(ack.Marks - uint16(s.stats.Marks)); s.cfg.Echoes && marks > 0 {
		s.stats.Marks += uint64(marks)
		marked = min(d.bytes, d.bytes*cc.Bytes(marks)/cc.Bytes(d.packets))
	}
	if s.cfg.Controller != nil {
		s.cfg.Controller.OnAck(cc.Ack{
			Now: now, SentAt: s.board.Newest().SentAt, RTT: sample,
			Bytes: d.bytes, Marked: marked, InFlight: inFlight, Limited: limited,
		})
	}
}

// sample returns the round trip of p, or 0 if the report was held for an
// unknown time.
func (s *Sender) sample(now cc.Time, ack *Ack, p recovery.Packet) time.Duration {
	elapsed := now.Sub(p.SentAt)
	switch {
	case p.Order == 0:
		return 0
	case s.cfg.Echoes && ack.Echo == uint32(p.Order):
		return max(0, elapsed-ack.Held)
	case !s.cfg.Echoes && (p.Prompt || !s.rtt.measured): // better than a guess
		return elapsed
	}
	return 0
}

// reportLoss counts as lost all that will be resent. After a go-back-N rewind that
// is the whole flight, which is what the loss costs the path.
func (s *Sender) reportLoss(now cc.Time, marked cc.Bytes) {
	s.promptBudget = promptAfterLoss
	s.reordering.judged, s.timer.lossSeen, s.patience = true, true, 0
	p := s.board.Packet(s.board.FirstLost())
	s.signal(cc.Signal{Now: now, Kind: cc.Loss, SentAt: p.SentAt, Bytes: marked})
}

// Trimmed reports that the transmission of seq with this stamp lost its payload.
func (s *Sender) Trimmed(now cc.Time, seq Seq, stamp uint32) {
	if seq < s.board.Oldest() || seq >= s.board.Next() {
		return
	}
	p := s.board.Packet(seq)
	if p.State != recovery.InFlight || uint32(p.Order) != stamp {
		return // a duplicate, or about an earlier transmission
	}
	s.stats.Trims++
	s.timer.restart(now)
	s.policy.OnTrim(&s.board, seq)
	s.signal(cc.Signal{Now: now, Kind: cc.Trim, SentAt: p.SentAt, Bytes: cc.Bytes(p.Size)})
}

// Notified reports a congestion notification.
func (s *Sender) Notified(now cc.Time) {
	if !s.cfg.Echoes { // otherwise the marks behind it are counted
		s.stats.Marks++
	}
	s.signal(cc.Signal{Now: now, Kind: cc.CNP, SentAt: now})
}

func (s *Sender) signal(signal cc.Signal) {
	if s.cfg.Controller != nil {
		s.cfg.Controller.OnCongestion(signal)
	}
}
