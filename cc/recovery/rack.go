package recovery

// rack is selective repeat for a path that may reorder or stall, after RFC 8985 and RFC 9002.
// A packet is lost once one has arrived that left later by more than the path was seen to
// reorder. A timeout proves no loss, so it resends one packet, whose arrival shows the rest.
type rack struct{}

func (rack) OnFeedback(b *Scoreboard, _ Feedback) { b.MarkOvertaken(b.Reordering) }

func (rack) OnTrim(*Scoreboard, Seq) {}

func (rack) OnTimeout(*Scoreboard) {}
