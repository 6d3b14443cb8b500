package flow

import (
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
)

// notifyEvery is the least time between congestion notifications, DCQCN's τ.
const notifyEvery = 50 * time.Microsecond

// A Receiver records which packets of a flow arrived, and when to say so. The
// zero value expects packet 0.
type Receiver struct {
	// Timing is Software if nil.
	Timing *Timing

	// Invariant: expected <= frontier <= expected+MaxSpan. Packets from frontier
	// on have not arrived.
	expected, frontier Seq
	// arrived has those between the two. It is made when the first packet comes
	// out of order.
	arrived *bitset

	// refused is the last packet that go-back-N discarded, while inGap.
	refused   Seq
	inGap     bool
	reportGap bool

	echo       uint32
	echoedAt   cc.Time
	marks      uint16
	duplicates uint64

	reported Seq
	owed     bool
	dueAt    cc.Time
	// A mark that comes before notifyAt is deferred until the first packet after it.
	notify, deferred bool
	notifyAt         cc.Time
}

// Expected is the first packet that has not arrived.
func (r *Receiver) Expected() Seq { return r.expected }

// Has reports whether seq has arrived.
func (r *Receiver) Has(seq Seq) bool {
	return seq < r.expected || seq < r.frontier && r.arrived.has(seq)
}

// InSpan reports whether a well-behaved sender could have sent seq by now.
func (r *Receiver) InSpan(seq Seq) bool { return seq < r.expected+MaxSpan }

// Accept records the arrival of seq, which must be InSpan and new.
func (r *Receiver) Accept(now cc.Time, seq Seq, t Transmission) {
	r.note(now, t)
	r.inGap, r.reportGap = false, false
	if seq == r.expected && r.frontier == r.expected {
		r.expected++
		r.frontier++
		return
	}
	r.dueAt = now // opening or filling a gap is news that the sender waits for
	if r.arrived == nil {
		r.arrived = new(bitset)
	}
	r.arrived.set(seq)
	r.frontier = max(r.frontier, seq+1)
	for r.expected < r.frontier && r.Has(r.expected) {
		r.arrived.clear(r.expected)
		r.expected++
	}
}

// Duplicate records a packet that had arrived before: an acknowledgement may
// have been lost.
func (r *Receiver) Duplicate(now cc.Time, t Transmission) {
	r.duplicates++
	r.note(now, t)
}

// Duplicates counts them.
func (r *Receiver) Duplicates() uint64 { return r.duplicates }

// Refuse records that go-back-N discarded seq, which is beyond Expected. A gap
// is reported once, and again when the sender has gone back and missed it anew.
func (r *Receiver) Refuse(now cc.Time, seq Seq) {
	if !r.inGap || seq <= r.refused {
		r.reportGap, r.owed, r.dueAt = true, true, now
	}
	r.inGap, r.refused = true, seq
	r.notifyLate(now)
}

// Silence keeps the packets after Expected from being reported as a gap, when
// the sender has been told in another way to go back.
func (r *Receiver) Silence() { r.inGap, r.refused, r.reportGap = true, r.expected, false }

// Marked records an ECN mark.
func (r *Receiver) Marked(now cc.Time) {
	r.marks++
	r.deferred = now < r.notifyAt
	if !r.deferred {
		r.notify, r.notifyAt = true, now.Add(notifyEvery)
	}
}

// notifyLate raises the notification for a deferred mark, and has it leave at once.
func (r *Receiver) notifyLate(now cc.Time) {
	if r.deferred && now >= r.notifyAt {
		r.notify, r.deferred, r.notifyAt = true, false, now.Add(notifyEvery)
		r.owed, r.dueAt = true, now
	}
}

// TakeNotification reports whether a congestion notification is to be sent.
func (r *Receiver) TakeNotification() bool {
	notify := r.notify
	r.notify = false
	return notify
}

// Owed reports whether there is anything to acknowledge.
func (r *Receiver) Owed() bool { return r.owed }

// Ripe reports whether enough is owed, or for long enough, to be worth a cheap
// chance to acknowledge it.
func (r *Receiver) Ripe(now cc.Time) bool {
	const packets = 12
	return r.owed && (r.expected-r.reported >= packets || r.dueAt.Sub(now) < r.ackDelay()/4)
}

// Disordered reports whether an acknowledgement has more to say than Expected.
func (r *Receiver) Disordered() bool { return r.reportGap || r.frontier > r.expected }

// Deadline is when an acknowledgement must leave, even alone.
func (r *Receiver) Deadline() cc.Time {
	if !r.owed {
		return cc.Never
	}
	return r.dueAt
}

// Report returns the acknowledgement to send, and counts it as sent. It writes
// Ack.Selective into as much of scratch as it needs, cutting it short if need be.
func (r *Receiver) Report(now cc.Time, scratch []byte) Ack {
	n := min(int(r.frontier-r.expected), 8*len(scratch))
	selective := scratch[:(n+7)/8]
	for i := range selective {
		selective[i] = r.arrived.eight(r.expected + Seq(8*i))
	}
	ack := Ack{
		Expected: r.expected, Gap: r.Disordered(), Selective: selective,
		Echo: r.echo, Held: now.Sub(r.echoedAt), Marks: r.marks,
	}
	r.reported, r.owed, r.reportGap = r.expected, false, false
	return ack
}

func (r *Receiver) note(now cc.Time, t Transmission) {
	if int32(t.Stamp-r.echo) > 0 {
		r.echo, r.echoedAt = t.Stamp, now
	}
	if t.Prompt {
		r.dueAt = now
	} else if !r.owed {
		r.dueAt = now.Add(r.ackDelay())
	}
	r.owed = true
	r.notifyLate(now)
}

func (r *Receiver) ackDelay() time.Duration {
	if r.Timing == nil {
		return Software.AckDelay
	}
	return r.Timing.AckDelay
}
