package recovery_test

import (
	"fmt"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
)

// patient resends a packet once one that left a millisecond after it has arrived.
type patient struct{}

func (patient) OnFeedback(b *recovery.Scoreboard, _ recovery.Feedback) {
	b.MarkOvertaken(time.Millisecond)
}
func (patient) OnTrim(b *recovery.Scoreboard, seq recovery.Seq) { b.MarkLost(seq) }
func (patient) OnTimeout(b *recovery.Scoreboard)                { b.MarkAllLost() }

// A test of a policy plays the sender's part.
func ExamplePolicy() {
	var board recovery.Scoreboard
	now := cc.Time(time.Second)
	for seq := range recovery.Seq(3) {
		now = now.Add(600 * time.Microsecond)
		board.Sent(now, seq, 1000, false)
	}
	for _, seq := range []recovery.Seq{1, 2} {
		if p, news := board.Deliver(seq); news {
			board.Confirm(p)
		}
		patient{}.OnFeedback(&board, recovery.Feedback{Now: now, Gap: true})
		fmt.Printf("packet %d arrived; %d to resend\n", seq, board.Lost())
	}
	// Output:
	// packet 1 arrived; 0 to resend
	// packet 2 arrived; 1 to resend
}

// Once both ends have run this, a target can say recovery=patient.
func ExampleRegister() {
	recovery.Register(recovery.Scheme{Name: "patient", Selective: true, New: func() recovery.Policy { return patient{} }})
	fmt.Println(recovery.Names())
	// Output: [dcp gbn irn patient rack]
}
