package recovery

// A packet that vanished untrimmed is given up on after this many round trips:
// far more than paths differ by.
const dcpWaitRTTs = 4

// dcp follows "Revisiting RDMA Reliability for Lossy Fabrics": switches trim
// packets instead of dropping them, and each header that comes back names a
// packet to resend. Order says nothing, so packets may be sprayed over paths.
type dcp struct{}

func (dcp) OnFeedback(b *Scoreboard, _ Feedback) {
	b.MarkOvertaken(max(dcpWaitRTTs*b.RTT, b.Jitter))
}

func (dcp) OnTrim(b *Scoreboard, seq Seq) { b.MarkLost(seq) }

func (dcp) OnTimeout(b *Scoreboard) { b.MarkAllLost() }
