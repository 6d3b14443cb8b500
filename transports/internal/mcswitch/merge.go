package mcswitch

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/switchpath"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// halfLife is how fast a receiver's congestion is forgotten.
const halfLife = time.Millisecond

// merger is what a route keeps to speak for all its receivers.
type merger struct {
	// refused is the NAK that the sender has had for its oldest packet, and has not
	// yet acted on, or 0. Receivers that lost the same packet cost one resend.
	refused roce.Syndrome
	// repeat says that the sender resent what all have, and so missed an ACK.
	repeat bool
	agedAt cc.Time
}

// acknowledged records a receiver's ACK or NAK, and reports whether it made sense.
func (r *Route) acknowledged(l *leaf, psn roce.PSN, h roce.AETH) bool {
	r.owner.pass(switchpath.Acknowledgement)
	// An ACK names the last packet that arrived, a NAK the first that did not.
	refusal := h.Syndrome
	if refusal.IsACK() {
		psn, refusal = psn.Add(1), 0
	} else if !refusal.IsNAK() && !refusal.IsRNR() {
		return r.owner.drop(switchpath.BadSyndrome)
	}
	if psn.Sub(r.unseen) > 0 {
		return r.owner.drop(switchpath.Premature)
	}
	l.allowance = maxUnanswered
	switch ahead := psn.Sub(l.next); {
	case ahead > 0:
		l.next, l.msn, l.refusal = psn, h.MSN, refusal
	case ahead == 0:
		l.refusal = graver(l.refusal, refusal)
	}
	return r.owner.accept()
}

// report tells the sender what holds for every receiver. A NAK acknowledges all
// that precedes it, so only those of the slowest receivers can be passed on.
func (r *Route) report(now cc.Time) {
	slowest := &r.leaves[0]
	for i := range r.leaves {
		if r.leaves[i].next.Sub(slowest.next) < 0 {
			slowest = &r.leaves[i]
		}
	}
	var refusal roce.Syndrome
	for i := range r.leaves {
		if l := &r.leaves[i]; l.next == slowest.next {
			refusal = graver(refusal, l.refusal)
			if !fatal(l.refusal) {
				l.refusal = 0
			}
		}
	}
	advanced := slowest.next != r.reported
	if advanced {
		r.reported, r.refused = slowest.next, 0
	}
	switch {
	case graver(r.refused, refusal) != r.refused:
		r.refused = refusal
		r.answer(now, r.reported, roce.AETH{Syndrome: refusal, MSN: slowest.msn})
	case advanced || r.repeat:
		r.answer(now, r.reported.Add(1<<24-1), roce.AETH{Syndrome: roce.ACK, MSN: slowest.msn})
	}
	r.repeat = false
}

func (r *Route) answer(now cc.Time, psn roce.PSN, h roce.AETH) {
	var packet [roce.BTHSize + roce.AETHSize + roce.ICRCSize]byte
	h.Append(roce.BTH{Opcode: roce.Acknowledge, PSN: psn}.Append(packet[:0]))
	r.feedBack(now, packet[:])
}

func (r *Route) feedBack(now cc.Time, packet []byte) {
	const ect0 = 0b10
	r.owner.out.add(now, &r.root, packet, r.class&^softroce.CongestionExperienced|ect0)
}

// fatal reports whether a receiver that sent this has stopped for good.
func fatal(s roce.Syndrome) bool { return s.IsNAK() && s != roce.NAKSequence }

// graver picks, of two verdicts on one packet, the one whose remedy serves for
// both: giving up, then the longest wait, then resending at once. It prefers a.
func graver(a, b roce.Syndrome) roce.Syndrome {
	weight := func(s roce.Syndrome) time.Duration {
		switch {
		case fatal(s):
			return time.Hour
		case s.IsRNR():
			return s.RNRWait()
		case s.IsNAK():
			return 1
		}
		return 0
	}
	if weight(b) > weight(a) {
		return b
	}
	return a
}

// notified passes on a CNP if it is from the most congested receiver. The sum of
// them all would slow the sender below what any one of them needs.
func (r *Route) notified(now cc.Time, l *leaf, raw []byte) {
	halvings := now.Sub(r.agedAt) / halfLife
	if halvings > 0 {
		r.agedAt = now
	}
	var most uint32
	for i := range r.leaves {
		other := &r.leaves[i]
		other.notifications >>= min(halvings, 32)
		if other != l {
			most = max(most, other.notifications)
		}
	}
	l.notifications++
	if l.notifications > most {
		r.feedBack(now, raw)
		r.owner.end(r.root.peer.Address, switchpath.Notification, switchpath.Accepted)
	} else {
		r.owner.end(r.root.peer.Address, switchpath.Notification, switchpath.LessCongested, switchpath.NotCopied)
	}
}
