package vnet

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// backlog is how much a host keeps for Receive, as a socket's buffer does.
const backlog = 8 << 20

// A Link joins a host to the switch. Its zero value is instant and lossless.
// Sizes are those of UDP payloads.
type Link struct {
	// Rate is that of each direction, or 0 for no limit.
	Rate cc.Rate
	// Delay is one way, between the host and the switch: a round trip between
	// two hosts takes four of these.
	Delay time.Duration
	// Jitter is the most by which the way from the switch is longer still. It is drawn
	// anew every 5 ms, and keeps packets in order.
	Jitter time.Duration
	// MTU, unless 0, is the largest packet that the switch passes to the host.
	MTU int
	// Loss is the chance that it drops a packet for no reason, and Late that it holds
	// one back for a millisecond.
	Loss, Late float64

	// Queue bounds what waits in the switch for this link, or is 0 for no bound.
	// A packet that does not fit is dropped.
	Queue cc.Bytes
	// Trim makes the switch trim such a packet if it can, and send all that are
	// no longer than a trimmed one ahead of the queue.
	Trim bool
	// The chance of an ECN mark rises from 0 when MarkMin bytes wait to 1 when
	// MarkMax do. Make them equal for a step; a MarkMax of 0 marks nothing.
	MarkMin, MarkMax cc.Bytes
}

func (l *Link) timeFor(p *packet) time.Duration {
	if l.Rate == 0 {
		return 0
	}
	return l.Rate.TimeFor(cc.Bytes(len(p.data)))
}

// Stats describe the switch's queue for one host.
type Stats struct {
	// Packets and Bytes were forwarded.
	Packets uint64
	Bytes   cc.Bytes

	Dropped, Trimmed, Marked uint64
	// MaxQueue and MeanQueue are of what arriving packets found waiting.
	MaxQueue, MeanQueue cc.Bytes
}

// A Host is a [softroce.Wire]. What it sends faster than its link waits without
// bound, as if the sender were pushed back.
type Host struct {
	network *Network
	addr    netip.AddrPort
	link    Link
	// The link is busy until these times, to the switch and from it.
	upUntil, downUntil cc.Time
	// jitter holds until drawAt, and the last packet that kept its order comes at lastAt.
	jitter         time.Duration
	drawAt, lastAt cc.Time

	inbox   ring.Queue[*packet]
	waiting int
	// lent is the packet that Receive returned last.
	lent *packet

	stats              Stats
	arrivals, queueSum cc.Bytes
}

var _ softroce.Wire = (*Host)(nil)

// SetLink changes the link for the packets that are yet to enter it.
func (h *Host) SetLink(link Link) { h.link = link }

// Queue is what waits in the switch for the host now.
func (h *Host) Queue() cc.Bytes { return h.link.Rate.BytesIn(max(0, h.downUntil.Sub(h.network.now))) }

// Stats covers the time since the last ResetStats.
func (h *Host) Stats() Stats {
	stats := h.stats
	stats.MeanQueue = h.queueSum / max(h.arrivals, 1)
	return stats
}

// ResetStats lets a test leave out its warm-up.
func (h *Host) ResetStats() { h.stats, h.arrivals, h.queueSum = Stats{}, 0, 0 }

// Send implements [softroce.Wire]. Packets for an unknown address vanish.
func (h *Host) Send(_ cc.Time, b *softroce.Batch) error {
	n := h.network
	if n.hosts[h.addr] != h {
		return net.ErrClosed
	}
	n.joined = b.Join(n.joined[:0])
	for data := range slices.Chunk(n.joined, b.Segment) {
		p := n.newPacket(h.addr, b, data)
		h.upUntil = max(h.upUntil, n.now).Add(h.link.timeFor(p))
		n.schedule(p, h.upUntil.Add(h.link.Delay))
	}
	return nil
}

// forward takes a packet for the host that has reached the switch.
func (h *Host) forward(p *packet) {
	n, link, queue := h.network, &h.link, h.Queue()
	h.arrivals++
	h.queueSum += queue
	h.stats.MaxQueue = max(h.stats.MaxQueue, queue)

	if link.MTU > 0 && len(p.data) > link.MTU || link.Loss > 0 && n.random.Float64() < link.Loss {
		h.stats.Dropped++
		return
	}
	urgent := link.Trim && len(p.data) <= roce.TrimmedSize
	if !urgent && link.Queue > 0 && queue+cc.Bytes(len(p.data)) > link.Queue {
		if link.Trim {
			p.data, urgent = roce.Trim(p.data)
		}
		if !urgent {
			h.stats.Dropped++
			return
		}
		h.stats.Trimmed++
	}
	if p.class&softroce.CongestionExperienced != 0 && h.marks(queue) {
		p.class |= softroce.CongestionExperienced
		h.stats.Marked++
	}
	h.stats.Packets++
	h.stats.Bytes += cc.Bytes(len(p.data))

	h.downUntil = max(h.downUntil, n.now).Add(link.timeFor(p))
	leaves := h.downUntil
	if urgent {
		leaves = n.now.Add(link.timeFor(p))
	}
	p.switched = true
	n.schedule(p, h.disturb(leaves.Add(link.Delay)))
}

// disturb returns when a packet arrives that is due at the given time.
func (h *Host) disturb(at cc.Time) cc.Time {
	n, link := h.network, &h.link
	if link.Jitter > 0 {
		if n.now >= h.drawAt {
			h.jitter, h.drawAt = time.Duration(n.random.Int64N(int64(link.Jitter))), n.now.Add(5*time.Millisecond)
		}
		h.lastAt = max(h.lastAt, at.Add(h.jitter))
		at = h.lastAt
	}
	if link.Late > 0 && n.random.Float64() < link.Late {
		return at.Add(time.Millisecond)
	}
	return at
}

func (h *Host) marks(queue cc.Bytes) bool {
	low, high := h.link.MarkMin, h.link.MarkMax
	if high == 0 || queue <= low {
		return false
	}
	return queue >= high || low+cc.Bytes(h.network.random.Int64N(int64(high-low))) < queue
}

func (h *Host) deliver(p *packet) {
	if h.waiting+len(p.data) > backlog {
		h.stats.Dropped++
		return
	}
	h.waiting += len(p.data)
	h.inbox.Push(p)
}

// Receive implements [softroce.Wire], one packet at a time.
func (h *Host) Receive(cc.Time) (softroce.Datagrams, bool) {
	if h.inbox.Len() == 0 {
		return softroce.Datagrams{}, false
	}
	p := h.inbox.Pop()
	h.waiting -= len(p.data)
	if h.lent != nil {
		h.network.spare = append(h.network.spare, h.lent)
	}
	h.lent = p
	return softroce.Datagrams{From: p.from, Class: p.class, Data: p.data, Segment: len(p.data)}, true
}

// Deadline implements [softroce.Wire]. It leaves out packets that are on their
// way, since [Network.Advance] stops for those.
func (h *Host) Deadline() cc.Time {
	if h.inbox.Len() == 0 {
		return cc.Never
	}
	return h.network.now
}

// Addr implements [softroce.Wire].
func (h *Host) Addr() netip.AddrPort { return h.addr }

// MaxSegments implements [softroce.Wire], as a socket with offload does.
func (h *Host) MaxSegments() int { return 64 }

// Backlog implements [softroce.Wire].
func (h *Host) Backlog() cc.Bytes { return backlog }

// Descriptors implements [softroce.Wire]. There are none.
func (h *Host) Descriptors() []int { return nil }

// Close implements [softroce.Wire]. Packets for the host vanish from now on.
func (h *Host) Close() error {
	delete(h.network.hosts, h.addr)
	return nil
}
