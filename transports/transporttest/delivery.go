package transporttest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/verbatim-rpc/verbatim/internal/conntest"
	"github.com/verbatim-rpc/verbatim/transports"
)

func info(r *rig) {
	r.PeerOptions.Limits.MaxMessage = 12345
	p := r.connect()
	client, server := p.client.Info(), p.server.Info()
	if name := r.Transport.Name(); client.Transport != name || server.Transport != name {
		r.Errorf("the transport %s calls itself %q and %q", name, client.Transport, server.Transport)
	}
	if client.PeerLimits.MaxMessage != 12345 || server.PeerLimits.MaxMessage != transports.DefaultMaxMessage {
		r.Errorf("the peers' limits are %+v and %+v", client.PeerLimits, server.PeerLimits)
	}
	if client.Device != server.PeerDevice || client.PeerDevice != server.Device || client.MTU != server.MTU ||
		client.Controller != server.Controller || client.Recovery != server.Recovery {
		r.Errorf("the ends disagree: %v, and %v", client, server)
	}
	for _, end := range []transports.Info{client, server} {
		if end.Sealed != r.Sealed || (end.TLS != nil) != r.Sealed {
			r.Errorf("with Sealed %v, an end is %v", r.Sealed, end)
		}
	}
	if client.Local == nil || client.Peer == nil || server.Local == nil || server.Peer == nil {
		r.Error("an address is missing")
	}
}

// sizes goes by powers of two, since that is where transports change their ways.
func sizes(r *rig) {
	p := r.connect()
	all := []int{0}
	for size := 4; size <= 512*kib; size *= 2 {
		all = append(all, size-1, size, size+1)
	}
	// A transport's own headers move its boundaries down.
	for _, size := range []int{kib, 4 * kib, 8 * kib, 16 * kib} {
		for less := 8; less <= 72; less += 8 {
			all = append(all, size-less)
		}
	}
	stream := p.open()
	p.bothWays(func(from, to *conntest.End) {
		for i, size := range all {
			sent := from.Put(stream, 0, conntest.Pattern(i, size))
			to.Expect(stream, conntest.Pattern(i, size))
			if err := sent.Outcome(); err != nil {
				r.Fatalf("%d bytes arrived, and their notifier heard %v", size, err)
			}
		}
		p.quiet(to, stream)
	})
	p.call(r.Largest)
}

func pieces(r *rig) {
	p := r.connect()
	random := rand.New(rand.NewPCG(1, 1))
	stream := p.open()
	for i, c := range []struct{ size, longest int }{
		{100, 1}, {5000, 3}, {30 * kib, 700}, {40 * kib, 8}, {600 * kib, 5000}, {mib, 200 * kib},
	} {
		body := conntest.Pattern(i, c.size)
		cut := [][]byte{nil}
		for rest := body; len(rest) > 0; {
			n := min(len(rest), random.IntN(c.longest+1))
			cut, rest = append(cut, rest[:n]), rest[n:]
		}
		cut = append(cut, nil)
		before := slices.Clone(cut)
		p.bothWays(func(from, to *conntest.End) {
			sent := from.Put(stream, 0, cut...)
			to.Expect(stream, body)
			if err := sent.Outcome(); err != nil || !slices.EqualFunc(cut, before, bytes.Equal) {
				r.Fatalf("the list of %d pieces was changed, or failed: %v", len(cut), err)
			}
		})
	}
}

func headers(r *rig) {
	p := r.connect()
	stream := p.open()
	p.bothWays(func(from, to *conntest.End) {
		for i, size := range []int{0, 1, 7, 8, 9, 4095, 20 * kib, transports.MaxHeader} {
			for _, bodySize := range []int{0, 13, 32 * kib, 40 * kib} {
				header, body := conntest.Pattern(i, size), conntest.Pattern(i+1, bodySize)
				from.Post(transports.Outgoing{Stream: stream, Header: header, Body: [][]byte{body}})
				m := to.Take(stream)
				if !bytes.Equal(m.Header, header) || !bytes.Equal(m.Body, body) {
					r.Fatalf("a header of %d bytes and a body of %d came as %d and %d, or changed",
						size, bodySize, len(m.Header), len(m.Body))
				}
				to.Free(m)
			}
		}
	})
}

// mixedSize is mostly small, and now and then large.
func mixedSize(i int) int {
	if i%16 == 5 {
		return 33*kib + i*997%(100*kib)
	}
	return i * 131 % 3000
}

func order(r *rig) {
	p := r.connect()
	const count = 300
	stream := p.open()
	p.bothWays(func(from, _ *conntest.End) {
		for i := range count {
			from.Put(stream, 0, conntest.Pattern(i, mixedSize(i)))
		}
	})
	p.bothWays(func(_, to *conntest.End) {
		for i := range count {
			to.Expect(stream, conntest.Pattern(i, mixedSize(i)))
		}
		p.quiet(to, stream)
	})
}

func manyStreams(r *rig) {
	p := r.connect()
	const callers, each = 16, 64
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			first := caller*each + 1
			for i := first; i < first+each; i++ {
				p.client.Put(transports.StreamID(i), transports.Open, conntest.Pattern(i, mixedSize(i)/2))
			}
			for i := first; i < first+each; i++ {
				p.server.Expect(transports.StreamID(i), conntest.Pattern(i, mixedSize(i)/2))
				p.server.Put(transports.StreamID(i), transports.Close, conntest.Pattern(i, i))
			}
			for i := first; i < first+each; i++ {
				p.client.Expect(transports.StreamID(i), conntest.Pattern(i, i))
			}
		})
	}
	running.Wait()
	p.bothWays(func(_, to *conntest.End) {
		if heard := to.Heard(); len(heard.Messages) != callers*each || len(heard.Resets) > 0 {
			r.Errorf("%d streams brought %d messages and %d resets", callers*each, len(heard.Messages), len(heard.Resets))
		}
	})
}

func beforeStart(r *rig) {
	dialled, accepted := r.dial()
	client := conntest.Start(r, dialled)
	err := errors.Join(
		client.Put(1, transports.Open, []byte("first")).Outcome(),
		client.Put(1, 0, []byte("second")).Outcome(),
	)
	server := conntest.Start(r, accepted)
	if err != nil {
		r.Fatal(err)
	}
	server.Expect(1, []byte("first"))
	server.Expect(1, []byte("second"))
}

// refusals are a sender's own mistakes, which must not reach the peer.
func refusals(r *rig) {
	p := r.connect()
	stream := p.open()
	for what, sent := range map[string]*conntest.Sending{
		"a header that is too long":  p.client.Post(transports.Outgoing{Stream: stream, Header: make([]byte, transports.MaxHeader+1)}),
		"a second Open":              p.client.Put(stream, transports.Open),
		"an Open by the other end":   p.server.Put(p.newStream(), transports.Open),
		"a stream that was not open": p.client.Put(p.newStream(), 0),
	} {
		if sent.Outcome() == nil {
			r.Errorf("%s was sent", what)
		}
	}
	p.client.Reset(p.newStream())
	p.client.Put(stream, 0, []byte("still open"))
	p.server.Expect(stream, []byte("still open"))
	if heard := p.server.Heard(); len(heard.Messages) != 2 || len(heard.Resets) > 0 {
		r.Errorf("the peer heard %+v", heard)
	}
}

func overtaking(r *rig) {
	p := r.connect()
	large, small := p.open(), p.open()
	body := conntest.Pattern(0, r.Largest)
	// A test that loses the processor may send too late, and so tries again. A
	// transport that queues in order fails every time.
	const tries = 10
	for range tries {
		p.client.Put(large, 0, body)
		p.client.Put(small, 0, []byte("small"))
		p.server.Expect(small, []byte("small"))
		p.server.Expect(large, body)
		if heard := p.server.Heard().Messages; heard[len(heard)-1] == large {
			return
		}
	}
	r.Errorf("small messages waited for one of %d bytes, %d times in a row", r.Largest, tries)
}
