package recovery

// GoBackN is "gbn", the recovery of standard RoCE: the receiver discards what
// follows a gap, and the sender resends everything from the gap on.
var GoBackN = Scheme{Name: "gbn", New: func() Policy { return goBackN{} }}

type goBackN struct{}

func (goBackN) OnFeedback(b *Scoreboard, f Feedback) {
	if !f.Gap || b.Oldest() == b.Next() {
		return
	}
	// A report this soon after a rewind was caused by the flight before it.
	if p := b.Packet(b.Oldest()); p.Resent && f.Now.Sub(p.SentAt) < b.RTT/2 {
		return
	}
	b.MarkAllLost()
}

func (goBackN) OnTrim(*Scoreboard, Seq) {}

func (goBackN) OnTimeout(b *Scoreboard) { b.MarkAllLost() }
