package verbstest

import (
	"bytes"
	"errors"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

func testSizes(r *rig) {
	x, y := r.pair()
	mtu := r.mtu()
	for _, n := range []int{0, 1, 2, 3, 4, 5, mtu - 1, mtu, mtu + 1, 2 * mtu, 3*mtu + 1, 0, 70*mtu - 3} {
		x.transfer(y, n)
	}
	y.recv(1, verbs.SGE{})
	x.send(signalled(2, verbs.SGE{}))
	x.expectSent(2)
	y.expect(1, verbs.Success)
	r.expectQuiet()
}

func testHead(r *rig) {
	const headSize = 16
	if !r.b.Info().Soft {
		return // hardware has no heads
	}
	x, y := r.pair()
	for i, n := range []int{1, headSize, headSize + 1, r.mtu(), 3*r.mtu() + 5} {
		id, message, head, into := uint64(i), x.memory(n), y.memory(headSize), y.memory(max(n-headSize, 1))
		_, err := y.PostRecv([]verbs.Recv{{ID: id, Head: head, Into: into}})
		r.must(err)
		x.send(signalled(id, message))
		x.expectSent(id)
		if c := y.expect(id, verbs.Success); c.Length != n || !bytes.Equal(slices.Concat(head.Data, into.Data)[:n], message.Data) {
			r.Errorf("a message of %d bytes arrived changed, with %d", n, c.Length)
		}
	}
}

func testOrderBothWays(r *rig) {
	const count, firstSend = 48, 1000
	x, y := r.pair()
	size := func(i int) int { return 1 + i*i*37%(3*r.mtu()) }
	messages, buffers := map[*end][]verbs.SGE{}, map[*end][]verbs.SGE{}
	for _, e := range r.ends {
		for i := range count {
			messages[e] = append(messages[e], e.memory(size(i)))
			buffers[e] = append(buffers[e], e.memory(size(i)))
			e.recv(uint64(i), buffers[e][i])
		}
	}
	for _, e := range r.ends {
		var batch []verbs.Send
		for i, message := range messages[e] {
			batch = append(batch, signalled(uint64(firstSend+i), message))
		}
		e.send(batch...)
	}
	for _, ends := range [][2]*end{{x, y}, {y, x}} {
		e, peer := ends[0], ends[1]
		// There is no order between the two queues, so take them apart.
		e.done = e.take(2 * count)
		slices.SortStableFunc(e.done, func(p, q verbs.Completion) int { return int(p.ID/firstSend) - int(q.ID/firstSend) })
		for i := range count {
			e.expectMessage(uint64(i), buffers[e][i], 0, messages[peer][i].Data)
		}
		for i := range count {
			e.expectSent(uint64(firstSend + i))
		}
	}
}

func testSmallMTU(r *rig) {
	x, y := r.pair(func(c *verbs.Connection) { c.MTU = 256 })
	for _, n := range []int{256, 257, 10000} {
		x.transfer(y, n)
	}
}

// Both buffers fit under the common memlock limit of 8 MiB.
func testLarge(r *rig) {
	x, y := r.pair()
	x.transfer(y, 3<<20+1)
}

// scatter returns pieces of the given sizes from regions of their own, and the
// message that they make.
func (e *end) scatter(sizes []int) (gather []verbs.SGE, message []byte) {
	e.rig.Helper()
	for i, n := range sizes[:min(len(sizes), e.Limits().SendSGEs)] {
		piece := part(e.memory(i+n), i, i+n) // at every alignment
		gather, message = append(gather, piece), append(message, piece.Data...)
	}
	return gather, message
}

func testGather(r *rig) {
	x, y := r.pair()
	mtu := r.mtu()
	gather, message := x.scatter([]int{1, mtu - 1, 2*mtu + 5, 3, mtu, 7, 1, 500})
	into := y.memory(len(message))
	y.recv(1, into)
	batch := []verbs.Send{{ID: 2, Gather: gather, Signaled: true}}
	x.send(batch...)
	// The request and its list are the caller's again; only the memory is not.
	clear(gather)
	clear(batch)
	y.expectMessage(1, into, 0, message)
	x.expectSent(2)
}

func testInline(r *rig) {
	x, y := r.pair()
	limits := x.Limits()
	if limits.Inline < 2 {
		r.Skip("the device has no inline sends")
	}
	for _, n := range []int{2, min(limits.Inline, 1<<16)} {
		message, into := r.bytes(n), y.memory(n)
		want := bytes.Clone(message)
		gather := []verbs.SGE{{Data: message}}
		if limits.SendSGEs > 1 {
			gather = []verbs.SGE{{Data: message[:1]}, {Data: message[1:]}}
		}
		y.recv(1, into)
		x.send(verbs.Send{ID: 2, Gather: gather, Inline: true, Signaled: true})
		clear(message)
		y.expectMessage(1, into, 0, want)
		x.expectSent(2)
	}
}

// One completion frees the slots of all the unsignalled sends before it.
func testSelectiveSignalling(r *rig) {
	x, y := r.pair()
	depth := usualLimits.SendDepth
	messages, buffers := x.memory(depth), y.memory(depth)
	for round := range 2 * x.Limits().SendDepth / depth {
		batch := make([]verbs.Send, depth)
		for i := range batch {
			y.recv(uint64(i), part(buffers, i, i+1))
			batch[i] = signalled(uint64(round*depth+i), part(messages, i, i+1))
			batch[i].Signaled = i == depth-1
		}
		x.send(batch...)
		for i := range batch {
			y.expectMessage(uint64(i), part(buffers, i, i+1), 0, messages.Data[i:i+1])
		}
		x.expectSent(batch[depth-1].ID)
		clear(buffers.Data)
	}
	r.expectQuiet()
}

// The numbers wrap between messages one way, and inside a message the other.
func testPSNWrap(r *rig) {
	x, y := r.pair(func(c *verbs.Connection) { c.SendPSN, c.RecvPSN = psnMask-2, psnMask-2 })
	for range 6 {
		x.transfer(y, 10)
	}
	y.transfer(x, 8*r.mtu())
	y.transfer(x, 10)
}

// Queue pairs on one completion queue keep their traffic and their fate apart.
func testSharedCQ(r *rig) {
	x1, y1 := r.pair()
	x2 := r.newEndOn(r.a, verbs.QPConfig{Type: verbs.RC, CQ: x1.cq, Limits: usualLimits})
	y2 := r.newEndOn(r.b, verbs.QPConfig{Type: verbs.RC, CQ: y1.cq, Limits: usualLimits})
	x2.connect(y2)
	y2.connect(x2)

	y1.recv(7, y1.memory(100))
	x2.transfer(y2, 100)
	r.must(y1.Abort())
	y1.expect(7, verbs.Flushed)
	r.must(y1.Close())
	x2.transfer(y2, 100)
	r.expectQuiet()
}

// Queue pairs take the receives of a shared queue in turn, and one that ends takes none along.
func testSharedReceives(r *rig) {
	const depth = 3
	cq, err := r.b.NewCQ(256)
	r.must(err)
	srq, err := r.b.NewSRQ(cq, depth)
	if errors.Is(err, errors.ErrUnsupported) {
		return
	}
	r.must(err)
	var senders, receivers [2]*end
	for i := range senders {
		senders[i] = r.newEnd(r.a, verbs.RC, usualLimits)
		receivers[i] = r.newEndOn(r.b, verbs.QPConfig{Type: verbs.RC, CQ: cq, SRQ: srq, Limits: usualLimits})
		senders[i].connect(receivers[i], func(c *verbs.Connection) { c.RNRRetries = verbs.Forever })
		receivers[i].connect(senders[i])
	}
	var recvs []verbs.Recv
	for id := range uint64(depth + 1) {
		recvs = append(recvs, verbs.Recv{ID: id << 40, Into: receivers[0].memory(3 * r.mtu())})
	}
	if n, err := srq.PostRecv(recvs); n != depth || !errors.Is(err, verbs.ErrQueueFull) {
		r.Fatalf("PostRecv to a shared queue of depth %d = %d, %v", depth, n, err)
	}
	for i, from := range []int{1, 0, 1, 1} {
		message := senders[from].memory(2*r.mtu() + i)
		senders[from].send(signalled(9, message))
		if i == depth {
			r.expectQuiet()
			_, err := srq.PostRecv(recvs[depth:])
			r.must(err)
		}
		receivers[from].expectMessage(recvs[i].ID, recvs[i].Into, 0, message.Data)
		senders[from].expectSent(9)
		if from == 0 {
			r.must(errors.Join(receivers[0].Abort(), receivers[0].Close()))
		}
	}
	r.must(errors.Join(receivers[1].Close(), srq.Close()))
}

func testDetach(r *rig) {
	x, y := r.pair(func(c *verbs.Connection) { c.RNRRetries = verbs.Forever })
	gather, want := x.scatter([]int{10, 5 * r.mtu()})
	// Without a receive the send stays pending, and must be read again.
	x.send(verbs.Send{ID: 2, Gather: gather, Signaled: true})
	r.step()
	x.Detach(99)
	x.Detach(2)
	if r.a.Info().Soft {
		for _, piece := range gather {
			clear(piece.Data)
		}
	}
	into := y.memory(len(want))
	y.recv(1, into)
	y.expectMessage(1, into, 0, want)
	x.expectSent(2)
}
