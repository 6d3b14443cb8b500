package feed

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A receiverSet merges the reports of a group's receivers into that of one receiver
// who has what all of them have, and is as late as the latest.
type receiverSet struct {
	states  []receiverState
	byToken map[uint32]*receiverState
	// marks grows as the count of the most marked receiver does.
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
func (set *receiverSet) register(endpoints []Endpoint) bool {
	set.states, set.byToken = make([]receiverState, len(endpoints)), make(map[uint32]*receiverState)
	for i, e := range endpoints {
		set.states[i].Endpoint, set.byToken[e.Token] = e, &set.states[i]
	}
	return len(set.byToken) == len(endpoints)
}

// sent reports whether a datagram is from this endpoint.
func (e *Endpoint) sent(d *verbs.Datagram) bool {
	return d.From(e.QP) && (!d.Source.IsValid() || d.Source == e.Address.GID)
}

// update takes a report, unless a later one has overtaken it.
func (state *receiverState) update(now cc.Time, expected flow.Seq, r *report, bitmap []byte) bool {
	if expected < state.expected || int32(r.echo-state.echo) < 0 {
		return false
	}
	if r.echo != state.echo {
		state.echo, state.echoedAt = r.echo, now.Add(-r.held)
	}
	state.expected, state.gap, state.marks, state.bitmap = expected, r.gap, r.marks, append(state.bitmap[:0], bitmap...)
	return true
}

func (state *receiverState) has(seq flow.Seq) bool {
	i := seq - state.expected
	return seq < state.expected || i < flow.Seq(8*len(state.bitmap)) && state.bitmap[i/8]&(1<<(i%8)) != 0
}

func (set *receiverSet) mostMarked() *receiverState {
	most := &set.states[0]
	for i := range set.states {
		if state := &set.states[i]; int16(state.marks-state.merged) > int16(most.marks-most.merged) {
			most = state
		}
	}
	return most
}

// merge returns the report of all, which is valid until the next call.
func (set *receiverSet) merge(now cc.Time) flow.Ack {
	marked := set.mostMarked()
	set.marks += uint16(max(0, int16(marked.marks-marked.merged)))
	slowest, latest, reach := marked, marked, ^flow.Seq(0)
	for i := range set.states {
		state := &set.states[i]
		state.merged, reach = state.marks, min(reach, state.expected+flow.Seq(8*len(state.bitmap)))
		if state.expected < slowest.expected || state.expected == slowest.expected && state.gap {
			slowest = state
		}
		if ahead := int32(state.echo - latest.echo); ahead < 0 || ahead == 0 && state.echoedAt > latest.echoedAt {
			latest = state
		}
	}
	// Some receiver has nothing from reach on, which is within the bitmap of the slowest.
	set.bitmap = append(set.bitmap[:0], slowest.bitmap[:(reach-slowest.expected+7)/8]...)
	for i := range flow.Seq(8 * len(set.bitmap)) {
		for j := 0; j < len(set.states) && set.bitmap[i/8]&(1<<(i%8)) != 0; j++ {
			if !set.states[j].has(slowest.expected + i) {
				set.bitmap[i/8] &^= 1 << (i % 8)
			}
		}
	}
	return flow.Ack{
		Expected: slowest.expected, Gap: slowest.gap, Selective: set.bitmap,
		Echo: latest.echo, Held: now.Sub(latest.echoedAt), Marks: set.marks,
	}
}
