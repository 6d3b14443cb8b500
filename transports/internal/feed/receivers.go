package feed

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A receiverSet merges the reports of a group's receivers into that of one receiver
// who has what all of them have, and is as late as the latest.
type receiverSet struct {
	listeners []receiverState
	byToken   map[uint32]*receiverState
	// marks grows as the count of the most marked receiverState does.
	marks  uint16
	bitmap []byte
}

// A receiverState is one receiver's latest report.
type receiverState struct {
	Endpoint
	expected flow.Seq
	bitmap   []byte
	gap      bool
	// echo is the highest stamp that it has seen, and echoedAt when a report of that
	// would have come here, had it left at once.
	echo     uint32
	echoedAt cc.Time
	// Of its marks, the count up to merged has been passed on.
	marks, merged uint16
}

// register reports whether the endpoints can be told apart.
func (a *receiverSet) register(endpoints []Endpoint) bool {
	a.listeners, a.byToken = make([]receiverState, len(endpoints)), make(map[uint32]*receiverState)
	for i, s := range endpoints {
		a.listeners[i].Endpoint, a.byToken[s.Token] = s, &a.listeners[i]
	}
	return len(a.byToken) == len(endpoints)
}

// sent reports whether a datagram is from this endpoint.
func (s *Endpoint) sent(d *verbs.Datagram) bool {
	return d.From(s.QP) && (!d.Source.IsValid() || d.Source == s.Address.GID)
}

// update takes a report, unless a later one has overtaken it.
func (l *receiverState) update(now cc.Time, expected flow.Seq, r *report, bitmap []byte) bool {
	if expected < l.expected || int32(r.echo-l.echo) < 0 {
		return false
	}
	if r.echo != l.echo {
		l.echo, l.echoedAt = r.echo, now.Add(-r.held)
	}
	l.expected, l.gap, l.marks, l.bitmap = expected, r.gap, r.marks, append(l.bitmap[:0], bitmap...)
	return true
}

func (l *receiverState) has(seq flow.Seq) bool {
	i := seq - l.expected
	return seq < l.expected || i < flow.Seq(8*len(l.bitmap)) && l.bitmap[i/8]&(1<<(i%8)) != 0
}

func (a *receiverSet) mostMarked() *receiverState {
	most := &a.listeners[0]
	for i := range a.listeners {
		if l := &a.listeners[i]; int16(l.marks-l.merged) > int16(most.marks-most.merged) {
			most = l
		}
	}
	return most
}

// merge returns the report of all, which is valid until the next call.
func (a *receiverSet) merge(now cc.Time) flow.Ack {
	marked := a.mostMarked()
	a.marks += uint16(max(0, int16(marked.marks-marked.merged)))
	slowest, latest, reach := marked, marked, ^flow.Seq(0)
	for i := range a.listeners {
		l := &a.listeners[i]
		l.merged, reach = l.marks, min(reach, l.expected+flow.Seq(8*len(l.bitmap)))
		if l.expected < slowest.expected || l.expected == slowest.expected && l.gap {
			slowest = l
		}
		if ahead := int32(l.echo - latest.echo); ahead < 0 || ahead == 0 && l.echoedAt > latest.echoedAt {
			latest = l
		}
	}
	// Some receiverState has nothing from reach on, which is within the bitmap of the slowest.
	a.bitmap = append(a.bitmap[:0], slowest.bitmap[:(reach-slowest.expected+7)/8]...)
	for i := range flow.Seq(8 * len(a.bitmap)) {
		for j := 0; j < len(a.listeners) && a.bitmap[i/8]&(1<<(i%8)) != 0; j++ {
			if !a.listeners[j].has(slowest.expected + i) {
				a.bitmap[i/8] &^= 1 << (i % 8)
			}
		}
	}
	return flow.Ack{
		Expected: slowest.expected, Gap: slowest.gap, Selective: a.bitmap,
		Echo: latest.echo, Held: now.Sub(latest.echoedAt), Marks: a.marks,
	}
}
