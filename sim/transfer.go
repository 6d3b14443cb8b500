package sim

import (
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

const (
	// endless is the size of a long flow.
	endless = math.MaxInt64
	// A transfer is posted in chunks, and its progress shows as each lands. Those of a
	// long flow are small, to show its rate.
	largestChunk = 256 << 10
	endlessChunk = 64 << 10
)

// A connection carries one transfer.
type connection interface {
	stats() cc.Stats
	close()
}

// A transfer is a flow: one message, or a stream without end, on a connection of its
// own. Connecting takes no time.
type transfer struct {
	world    *world
	from, to *machine
	conn     connection
	// index is its place in world.flows.
	index int
	began cc.Time

	// Invariant: delivered <= posted <= size.
	size, posted, delivered int64
}

// A Message is a transfer that has ended.
type Message struct {
	Size    int64
	Latency time.Duration
	// Slowdown is its latency over that in an idle network.
	Slowdown float64
}

func (w *world) addFlow(from, to fabric.Address, size int64) *transfer {
	t := &transfer{world: w, from: w.machine(from), to: w.machine(to), index: len(w.flows), began: w.net.Now(), size: size}
	w.flows = append(w.flows, t)
	return t
}

func (w *world) startFlow(from, to fabric.Address, size int64) *transfer {
	t, connect := w.addFlow(from, to, size), connectRC
	if w.cfg.Transport == "ud" {
		connect = connectUD
	}
	var err error
	if t.conn, err = connect(t); w.check(err) {
		t.from.turn()
	}
	return t
}

func (t *transfer) path() cc.Path {
	c := t.world.cfg
	return cc.Path{MTU: cc.Bytes(c.MTU), RTT: roundTrip(t.world.net, t.from.address, t.to.address, c.MTU), MaxWindow: c.Window}
}

func (t *transfer) chunkSize() int64 {
	if t.size == endless {
		return endlessChunk
	}
	return min(t.size, largestChunk)
}

// depth is how many chunks are kept posted: enough that only the window holds them back.
func (t *transfer) depth() int {
	return int(min((t.size-1)/t.chunkSize()+1, int64(t.world.cfg.Window)/t.chunkSize()+2))
}

// nextChunk returns what to post next, which is empty at the end.
func (t *transfer) nextChunk() []byte {
	n := min(t.chunkSize(), t.size-t.posted)
	t.posted += n
	return t.world.source[:n]
}

// landed is told of each chunk as the receiver's application would be.
func (t *transfer) landed(n int) {
	w := t.world
	w.delivered += int64(n)
	t.delivered += int64(n)
	if t.delivered == t.size {
		w.net.At(w.net.Now(), fabric.Func(t.finish)) // the engines are in use now
	}
}

func (t *transfer) finish() {
	w := t.world
	w.messages = append(w.messages, t.message())
	addStats(&w.closed, t.conn.stats())
	last := w.flows[len(w.flows)-1]
	last.index, w.flows[t.index] = t.index, last
	w.flows = w.flows[:len(w.flows)-1]
	t.conn.close()
	t.from.turn()
	t.to.turn()
}

// message describes the transfer as if it ended now.
func (t *transfer) message() Message {
	w := t.world
	latency := w.net.Now().Sub(t.began)
	ideal := idealTime(w.net, t.from.address, t.to.address, t.size, w.cfg.MTU)
	return Message{t.size, latency, float64(latency) / float64(max(ideal, 1))}
}

func addStats(sum *cc.Stats, s cc.Stats) {
	sum.Packets += s.Packets
	sum.Retransmissions += s.Retransmissions
	sum.Timeouts += s.Timeouts
}
