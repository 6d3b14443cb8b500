package verbstest

import (
	"bytes"
	"errors"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

func (r *rig) datagramEnd(d verbs.Device) *end {
	r.Helper()
	return r.newEnd(d, verbs.UD, usualLimits)
}

// mustRoute skips the test on a device that has no address handles.
func (r *rig) mustRoute(err error) {
	r.Helper()
	if errors.Is(err, errors.ErrUnsupported) {
		r.Skip(err)
	}
	r.must(err)
}

// address returns s as a datagram from e to peer.
func (e *end) address(s verbs.Send, peer *end, class verbs.Class) verbs.Send {
	e.rig.Helper()
	route, err := e.device.NewRoute(peer.device.Info().Address, class)
	e.rig.mustRoute(err)
	s.Route, s.RemoteQP = route, peer.Num()
	return s
}

// deliver posts a signalled datagram, checks that it arrives as want, and
// returns its prefix.
func (e *end) deliver(to *end, s verbs.Send, want []byte) []byte {
	e.rig.Helper()
	into := to.memory(verbs.PrefixSize + e.rig.mtu())
	to.recv(1, into)
	e.send(s)
	if c := to.expectMessage(1, into, verbs.PrefixSize, want); !(&verbs.Datagram{SourceQP: c.SourceQP}).From(e.Num()) ||
		to.device.Info().Soft && c.SourceQP != e.Num() {
		e.rig.Fatalf("a datagram from queue pair %d came from %d", e.Num(), c.SourceQP)
	}
	e.expectSent(s.ID)
	e.rig.must(s.Route.Close())
	return into.Data[:verbs.PrefixSize]
}

func (e *end) transferDatagram(to *end, n int, class verbs.Class) (prefix []byte) {
	e.rig.Helper()
	message := e.memory(n)
	return e.deliver(to, e.address(signalled(2, message), to, class), message.Data)
}

func testDatagramSizes(r *rig) {
	x, y := r.datagramEnd(r.a), r.datagramEnd(r.b)
	for _, n := range []int{0, 1, 2, 3, 4, r.mtu() - 1, r.mtu()} {
		x.transferDatagram(y, n, verbs.Class{})
		y.transferDatagram(x, n, verbs.Class{})
	}
	r.expectQuiet()
}

func testDatagramPrefix(r *rig) {
	if r.a.Info().InfiniBand {
		r.Skip("an InfiniBand datagram within a subnet has no network header")
	}
	const dscp, ect0, congested = 26 << 2, 0b10, 0b11
	prefix := r.datagramEnd(r.a).transferDatagram(r.datagramEnd(r.b), 100, verbs.Class{Traffic: dscp})

	want := r.a.Info().Address.GID.WithZone("")
	version, wantVersion := prefix[0]>>4, byte(6)
	traffic, source := prefix[0]<<4|prefix[1]>>4, netip.AddrFrom16([16]byte(prefix[8:]))
	if want.Is4() {
		version, wantVersion = prefix[20]>>4, 4
		traffic, source = prefix[21], netip.AddrFrom4([4]byte(prefix[32:]))
	}
	if version != wantVersion || source != want {
		r.Errorf("the prefix says IPv%d from %v, want IPv%d from %v", version, source, wantVersion, want)
	}
	if traffic != dscp|ect0 && traffic != dscp|congested {
		r.Errorf("the prefix has traffic class %#x, want %#x: the route's class, ECN-capable", traffic, dscp|ect0)
	}
}

func testDatagramGatherAndInline(r *rig) {
	x, y := r.datagramEnd(r.a), r.datagramEnd(r.b)
	gather, message := x.scatter([]int{1, 100, 3, 17, 50})
	x.deliver(y, x.address(verbs.Send{ID: 2, Gather: gather, Signaled: true}, y, verbs.Class{}), message)

	if n := min(x.Limits().Inline, r.mtu()); n > 0 {
		message, into := r.bytes(n), y.memory(verbs.PrefixSize+n)
		want := bytes.Clone(message)
		y.recv(1, into)
		x.send(x.address(verbs.Send{ID: 2, Gather: []verbs.SGE{{Data: message}}, Inline: true}, y, verbs.Class{}))
		clear(message)
		y.expectMessage(1, into, verbs.PrefixSize, want)
		r.expectQuiet()
	}
}

// One batch reaches several queue pairs, and one queue pair hears from several.
func testDatagramPeers(r *rig) {
	adapter := r.datagramEnd(r.a)
	peers := []*end{r.datagramEnd(r.b), r.datagramEnd(r.b), r.datagramEnd(r.b)}
	var batch []verbs.Send
	var buffers []verbs.SGE
	for i, peer := range peers {
		buffers = append(buffers, peer.memory(verbs.PrefixSize+100))
		peer.recv(1, buffers[i])
		batch = append(batch, adapter.address(signalled(uint64(i), adapter.memory(100)), peer, verbs.Class{}))
	}
	adapter.send(batch...)
	for i, peer := range peers {
		peer.expectMessage(1, buffers[i], verbs.PrefixSize, batch[i].Gather[0].Data)
		adapter.expectSent(uint64(i))
	}
	for _, peer := range peers {
		peer.transferDatagram(adapter, 50, verbs.Class{})
	}
}

// Datagrams that nobody awaits are lost, and neither end is the worse for it.
func testDatagramWithoutReceive(r *rig) {
	x, y, gone := r.datagramEnd(r.a), r.datagramEnd(r.b), r.datagramEnd(r.b)
	message := x.memory(10)
	x.send(x.address(signalled(1, message), y, verbs.Class{}))
	x.expectSent(1)
	toNobody := x.address(signalled(2, message), gone, verbs.Class{})
	r.must(gone.Close())
	x.send(toNobody)
	x.expectSent(2)
	r.expectQuiet()

	// After a stall the first datagram may yet be on its way, so send its like.
	x.deliver(y, x.address(signalled(3, message), y, verbs.Class{}), message.Data)
}

// The sender is told, by PostSend or by the completion.
func testDatagramOversize(r *rig) {
	x, y := r.datagramEnd(r.a), r.datagramEnd(r.b)
	size := r.a.Info().MTU + 1
	y.recv(1, y.memory(verbs.PrefixSize+size))
	if _, err := x.PostSend([]verbs.Send{x.address(signalled(2, x.memory(size)), y, verbs.Class{})}); err == nil {
		x.expect(2, verbs.LocalLength)
	}
	r.expectQuiet()
}

// The datagram is dropped or its receive fails; it is never cut short.
func testDatagramShortReceive(r *rig) {
	x, y := r.datagramEnd(r.a), r.datagramEnd(r.b)
	const room = verbs.PrefixSize + 99
	into := y.memory(room + 1)
	guard := into.Data[room]
	y.recv(1, part(into, 0, room))
	x.send(x.address(signalled(2, x.memory(100)), y, verbs.Class{}))
	x.expectSent(2)
	repeatFor(quietTime, r.step)
	r.must(y.Abort())
	if c := y.take(1)[0]; c.Status == verbs.Success || into.Data[room] != guard {
		r.Fatalf("a buffer one byte short was overrun, or completed well: %+v", c)
	}
}

func testDatagramAbort(r *rig) {
	x, y := r.datagramEnd(r.a), r.datagramEnd(r.b)
	x.recv(1, x.memory(100))
	x.recv(2, x.memory(100))
	r.must(x.Abort())
	x.expectFlushed(nil, []uint64{1, 2})
	x.expectErrorState(x.address(verbs.Send{}, y, verbs.Class{}))
	r.must(x.Close())
}
