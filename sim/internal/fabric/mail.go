package fabric

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
)

// sortSpan is how many nanoseconds of a window there may be for each event, for it to pay to sort them.
const sortSpan = 16

// sortedMail is the events that a window starts with, in the order of their firing. Nearly all are
// packets, so this tells which packets to fetch from memory next.
type sortedMail struct {
	due []timedEvent
	// fired counts those that have been.
	fired int
	// places is where the sort counts the events of each nanosecond.
	places [horizon]int32
}

func (m *sortedMail) nextMail() cc.Time {
	if m.fired == len(m.due) {
		return cc.Never
	}
	return m.due[m.fired].at
}

func (m *sortedMail) takeMail() Event {
	if m.fired%warmTogether == 0 {
		warmNext(m.due[m.fired:])
	}
	m.fired++
	return m.due[m.fired-1].event
}

// inbox is what a partition sent to p in the last window.
func (p *Partition) inbox(from *Partition) *[]timedEvent { return &from.mail[1-p.window%2][p.index] }

// takeIn sorts the mail that is due from start to end, and posts the rest again. Events of one
// time keep their order.
func (p *Partition) takeIn(start, end cc.Time) {
	events := 0
	for _, from := range p.net.partitions {
		events += len(*p.inbox(from))
	}
	p.warmPorts(events)
	places := p.places[:min(end-start+1, horizon)]
	if events*sortSpan < len(places) {
		places = nil
	}
	clear(places)
	for _, from := range p.net.partitions {
		for _, e := range *p.inbox(from) {
			if i := uint64(e.at - start); i < uint64(len(places)) {
				places[i]++
			}
		}
	}
	var count int32
	for i, n := range places {
		places[i], count = count, count+n
	}
	due := slices.Grow(p.due[:0], int(count))[:count]
	for _, from := range p.net.partitions {
		box := p.inbox(from)
		if len(*box) == 0 {
			continue
		}
		for _, e := range *box {
			if i := uint64(e.at - start); i < uint64(len(places)) {
				due[places[i]] = e
				places[i]++
			} else {
				p.post(p, e.at, e.event)
			}
		}
		*box = (*box)[:0]
	}
	p.due, p.fired = due, 0
}
