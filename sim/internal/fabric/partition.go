package fabric

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/cc"
)

// A Partition is switches and hosts that run on one thread at a time.
type Partition struct {
	// Other threads read index for each letter, so nothing that changes shares its cache line.
	index int
	_     [56]byte

	clock
	net      *Network
	random   *rand.Rand
	counters Counters
	tap      Tap
	pool     pool
	// usable is where a switch lists the ports that avoid a cut link.
	usable []*Port

	// The calendar is that of the thread which runs it, and takes the events up to until. Later
	// ones go by mail, even its own.
	until  cc.Time
	window uint
	// mail is what it has sent to each partition, in this window and the last. None of this
	// window's is due before mailAt.
	mail   [2][][]timedEvent
	outbox [][]timedEvent
	mailAt cc.Time
	// claimed is the last window in which a thread took it.
	claimed atomic.Uint64

	// ports are those of its switches and hosts.
	ports []*Port
}

type timedEvent struct {
	at    cc.Time
	event Event
}

// Index is its place in Network.Partitions.
func (p *Partition) Index() int { return p.index }

// Window changes whenever other partitions may have run.
func (p *Partition) Window() uint { return p.window }

// At has e fired at the given time, or now if that has passed.
func (p *Partition) At(at cc.Time, e Event) { p.post(p, max(at, p.now), e) }

// post has e fired in the partition to.
func (p *Partition) post(to *Partition, at cc.Time, e Event) {
	if to == p && (at <= p.until || at-p.now >= horizon) {
		p.schedule(at, e)
		return
	}
	p.outbox[to.index] = append(p.outbox[to.index], timedEvent{at, e})
	p.mailAt = min(p.mailAt, at)
}

// run takes in the last window's mail, and runs through this one.
func (p *Partition) run(c *calendar, window uint, start, end cc.Time) {
	p.calendar, p.window, p.now, p.until = c, window, start, end
	p.outbox, p.mailAt = p.mail[window%2], cc.Never
	p.takeIn(start, end)
	p.runUntil(end)
	p.calendar, p.until = nil, 0
}
