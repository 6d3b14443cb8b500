package sim

import (
	"math"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

const (
	// endless is the size of a long flow.
	endless = math.MaxInt64
	// A transfer is posted in chunks, and its progress shows as each lands. Those of a
	// long flow are small, to show its rate.
	largestChunk = 256 << 10
	endlessChunk = 64 << 10
)

// A transfer is a flow: one message, or a stream without end, on a connection of its
// own. Connecting takes no time.
type transfer struct {
	world    *world
	from, to *machine
	conn     simhost.Flow
	// index is its place in world.flows.
	index int
	began cc.Time

	size, delivered int64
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
	t := w.addFlow(from, to, size)
	conn, err := simhost.Connect(w.plan, simhost.Transfer{
		From: t.from.engine, To: t.to.engine, Path: t.path(),
		Size: size, Source: w.source[:t.chunkSize()], Sink: w.sink, Landed: t.landed, Failed: w.fail,
	})
	if w.check(err) {
		t.conn = conn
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
	addStats(&w.closed, t.conn.Stats())
	last := w.flows[len(w.flows)-1]
	last.index, w.flows[t.index] = t.index, last
	w.flows = w.flows[:len(w.flows)-1]
	t.conn.Close()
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
