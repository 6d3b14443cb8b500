package verbstest

import (
	"errors"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// impatient is for tests in which no acknowledgement will come.
func impatient(c *verbs.Connection) { c.Timeout, c.Retries = 4*time.Millisecond, 2 }

// A slot stays taken after its message has arrived, until a completion is polled.
func testSendQueueFull(r *rig) {
	x := r.newEnd(r.a, verbs.RC, verbs.Limits{SendDepth: 5, RecvDepth: 1})
	depth := x.Limits().SendDepth
	y := r.newEnd(r.b, verbs.RC, verbs.Limits{SendDepth: 1, RecvDepth: depth})
	x.connect(y)
	y.connect(x)
	message, into := x.memory(8), y.memory(8)
	batch := make([]verbs.Send, depth+2)
	for i := range batch {
		batch[i] = signalled(uint64(i), message)
		batch[i].Signaled = i >= depth-1
	}
	for i := range depth {
		y.recv(uint64(i), into)
	}
	if n, err := x.PostSend(batch); n != depth || !errors.Is(err, verbs.ErrQueueFull) {
		r.Fatalf("PostSend to a queue of depth %d = %d, %v", depth, n, err)
	}
	r.ends = []*end{y}
	y.take(depth)
	repeatFor(quietTime, r.step)
	if n, err := x.PostSend(batch[depth:]); n != 0 || !errors.Is(err, verbs.ErrQueueFull) {
		r.Fatalf("PostSend before any completion was polled = %d, %v", n, err)
	}
	r.ends = append(r.ends, x)
	x.expectSent(uint64(depth - 1))
	x.transfer(y, 8)
}

func testRecvQueueFull(r *rig) {
	x := r.newEnd(r.a, verbs.RC, usualLimits)
	y := r.newEnd(r.b, verbs.RC, verbs.Limits{SendDepth: 1, RecvDepth: 5})
	depth := y.Limits().RecvDepth
	message, into := x.memory(8), y.memory(8)
	batch := make([]verbs.Recv, depth+1)
	for i := range batch {
		batch[i] = verbs.Recv{ID: uint64(i), Into: into}
	}
	if n, err := y.PostRecv(batch); n != depth || !errors.Is(err, verbs.ErrQueueFull) {
		r.Fatalf("PostRecv to a queue of depth %d = %d, %v", depth, n, err)
	}
	x.connect(y)
	y.connect(x)
	x.send(signalled(1, message))
	y.expectMessage(0, into, 0, message.Data)
	y.recv(uint64(depth), into)
}

// A bad request is refused, those before it are taken, and no harm is done.
func testBadSend(r *rig) {
	x, y := r.newEnd(r.a, verbs.RC, usualLimits), r.newEnd(r.b, verbs.RC, usualLimits)
	message, into := x.memory(8), y.memory(8)
	if n, err := x.PostSend([]verbs.Send{signalled(1, message)}); n != 0 || err == nil {
		r.Fatalf("PostSend before Connect = %d, %v", n, err)
	}
	x.connect(y)
	y.connect(x)
	for _, bad := range []verbs.Send{
		{Gather: slices.Repeat([]verbs.SGE{message}, x.Limits().SendSGEs+1)},
		{Gather: []verbs.SGE{{Data: r.bytes(x.Limits().Inline + 1)}}, Inline: true},
	} {
		y.recv(1, into)
		n, err := x.PostSend([]verbs.Send{signalled(2, message), bad, signalled(3, message)})
		if n != 1 || err == nil || errors.Is(err, verbs.ErrQueueFull) {
			r.Fatalf("PostSend of %d SGEs, inline %t, after a good request = %d, %v", len(bad.Gather), bad.Inline, n, err)
		}
		y.expectMessage(1, into, 0, message.Data)
		x.expectSent(2)
	}
	r.expectQuiet()
}

func testWrongKey(r *rig) {
	if r.a.Info().Soft {
		r.Skip("soft devices ignore keys")
	}
	x, y := r.pair()
	y.recv(1, y.memory(100))
	x.send(signalled(2, verbs.SGE{Data: r.bytes(100), Key: x.memory(100).Key}))
	// Soft-RoCE in Linux 6.12 flushes the request that failed, like the rest.
	if c := x.take(1)[0]; c.ID != 2 || c.Status != verbs.LocalProtection && c.Status != verbs.Flushed {
		r.Fatalf("the send completed as %+v, want %q", c, verbs.LocalProtection)
	}
	r.expectQuiet()
}

// expectErrorState checks that new requests of both kinds are flushed.
func (e *end) expectErrorState(send verbs.Send) {
	e.rig.Helper()
	send.ID, send.Signaled = 901, false
	e.send(send)
	e.expect(901, verbs.Flushed)
	e.recv(902, e.memory(100))
	e.expect(902, verbs.Flushed)
}

func testTooLong(r *rig) {
	for _, room := range []int{100, 2*r.mtu() + 100} {
		x, y := r.pair()
		into := y.memory(room + 1)
		guard := into.Data[room]
		y.recv(1, part(into, 0, room))
		x.send(signalled(2, x.memory(room+1)))
		// Soft-RoCE in Linux 6.1 reports both ends with vaguer codes.
		const localQPOperation verbs.Status = 2
		if c := y.take(1)[0]; c.ID != 1 || c.Status != verbs.LocalLength && c.Status != localQPOperation {
			r.Fatalf("the receive completed as %+v, want %q", c, verbs.LocalLength)
		}
		if c := x.take(1)[0]; c.ID != 2 || c.Status != verbs.RemoteInvalid && c.Status != verbs.RemoteOperation {
			r.Fatalf("the send completed as %+v, want %q", c, verbs.RemoteInvalid)
		}
		if into.Data[room] != guard {
			r.Error("the message was written past its buffer")
		}
		x.expectErrorState(verbs.Send{})
		y.expectErrorState(verbs.Send{})
	}
}

// A failure completes even an unsignalled send, and flushes those after it.
func testRNRWithoutRetries(r *rig) {
	x, _ := r.pair()
	gather := []verbs.SGE{x.memory(8)}
	x.send(verbs.Send{ID: 1, Gather: gather}, verbs.Send{ID: 2, Gather: gather})
	x.expect(1, verbs.RNRRetryExceeded)
	x.expect(2, verbs.Flushed)
	x.expectErrorState(verbs.Send{})
}

func testRNRRetriesRunOut(r *rig) {
	x, _ := r.pair(func(c *verbs.Connection) { c.RNRRetries = 3 })
	x.send(signalled(1, x.memory(8)))
	x.expect(1, verbs.RNRRetryExceeded)
}

func testRNRForever(r *rig) {
	x, y := r.pair(func(c *verbs.Connection) { c.RNRRetries = verbs.Forever })
	messages := []verbs.SGE{x.memory(3 * r.mtu()), x.memory(8)}
	x.send(signalled(0, messages[0]), signalled(1, messages[1]))
	for i, message := range messages {
		r.expectQuiet()
		into := y.memory(len(message.Data))
		y.recv(uint64(i), into)
		y.expectMessage(uint64(i), into, 0, message.Data)
		x.expectSent(uint64(i))
	}
}

// What is sent before the peer has connected is lost, and so sent again.
func testLateConnect(r *rig) {
	x, y := r.newEnd(r.a, verbs.RC, usualLimits), r.newEnd(r.b, verbs.RC, usualLimits)
	message, into := x.memory(2*r.mtu()), y.memory(2*r.mtu())
	y.recv(1, into)
	x.connect(y, func(c *verbs.Connection) { c.Timeout = 500 * time.Millisecond })
	x.send(signalled(2, message))
	r.expectQuiet()
	y.connect(x)
	y.expectMessage(1, into, 0, message.Data)
	x.expectSent(2)
}

func testVanishedPeer(r *rig) {
	x, y := r.pair(impatient)
	r.must(y.Close())
	message := x.memory(8)
	x.send(signalled(1, message), signalled(2, message))
	x.expect(1, verbs.RetryExceeded)
	x.expect(2, verbs.Flushed)
	x.expectErrorState(verbs.Send{})
}

// expectFlushed takes the completions of both queues, in any interleaving.
func (e *end) expectFlushed(sends, recvs []uint64) {
	e.rig.Helper()
	for _, c := range e.take(len(sends) + len(recvs)) {
		switch {
		case c.Status != verbs.Flushed:
			e.rig.Fatalf("request %d completed with %q, want %q", c.ID, c.Status, verbs.Flushed)
		case len(sends) > 0 && c.ID == sends[0]:
			sends = sends[1:]
		case len(recvs) > 0 && c.ID == recvs[0]:
			recvs = recvs[1:]
		default:
			e.rig.Fatalf("request %d was flushed, want the first of %v or of %v", c.ID, sends, recvs)
		}
	}
}

func testAbort(r *rig) {
	x, y := r.pair(func(c *verbs.Connection) { c.RNRRetries = verbs.Forever })
	message, into := x.memory(8), y.memory(8)
	gather := []verbs.SGE{message}
	y.recv(1, into)
	y.recv(2, into)
	x.send(verbs.Send{ID: 1, Gather: gather}, signalled(2, message))
	y.take(2)
	x.expectSent(2)

	x.send(verbs.Send{ID: 3, Gather: gather}, signalled(4, message), verbs.Send{ID: 5, Gather: gather})
	x.recv(11, x.memory(8))
	x.recv(12, x.memory(8))
	r.step()
	r.must(x.Abort())
	x.expectFlushed([]uint64{3, 4, 5}, []uint64{11, 12})
	x.expectErrorState(verbs.Send{Gather: gather})
	r.must(x.Abort())
	r.expectQuiet()
	r.must(x.Close())
}

// A set-up that fails halfway gets its receive buffers back.
func testAbortBeforeConnect(r *rig) {
	x := r.newEnd(r.a, verbs.RC, usualLimits)
	x.recv(1, x.memory(8))
	x.recv(2, x.memory(8))
	r.must(x.Abort())
	x.expectFlushed(nil, []uint64{1, 2})
	r.must(x.Close())
}
