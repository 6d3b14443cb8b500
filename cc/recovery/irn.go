package recovery

// irn is selective repeat, after "Revisiting Network Support for RDMA": a
// packet is lost once a later one has arrived. It compares transmissions, where
// the paper compares sequence numbers, so a lost retransmission does not have
// to wait for the timer.
type irn struct{}

func (irn) OnFeedback(b *Scoreboard, _ Feedback) { b.MarkOvertaken(0) }

func (irn) OnTrim(*Scoreboard, Seq) {}

func (irn) OnTimeout(b *Scoreboard) { b.MarkAllLost() }
