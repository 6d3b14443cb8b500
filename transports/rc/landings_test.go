package rc

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/protocoltest"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

func TestFirstChunkNeedsNoRoundTrip(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	client, _ := w.Connect("", nil, "")
	for range 3 {
		client.SendChunk(make([]byte, 1000))
		client.SendChunk(make([]byte, 1000))
		w.Adapters[0].Flush(w.Now())
		if n := client.Endpoint.InLink(); n != 1 {
			t.Errorf("%d chunks left before the peer was heard, want the one that it keeps a receive for", n)
		}
		w.Deliver(time.Second)
		w.Pass(time.Millisecond)
	}
}

// The receive that is posted ahead has completed, and so the device will not flush it.
func TestCloseWithAChunkAheadOfItsRecord(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	client, server := w.Connect("", nil, "")
	client.Doom()
	client.Endpoint.SendUnannounced([]byte("early"))
	if !w.Run(time.Second, func() bool { return server.Link.(*link).early != nil }) {
		t.Fatal("the chunk did not land")
	}
	server.Link.Fail(transports.ErrClosed)
	if !w.Run(drainLimit/10, func() bool { return server.Cause != nil }) {
		t.Error("the link waits for a completion that it has had")
	}
}

// With no memory to spare, one landing has the link's stage and the next waits for it.
func TestDivertOnHardware(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	client, server := w.Connect("", nil, "")
	for b := w.Adapters[1].Memory.Spare(mem.PageSize); b != nil; b = w.Adapters[1].Memory.Spare(mem.PageSize) {
		defer b.Release()
	}
	var landings [][]byte
	server.Endpoint.SetLandings(func(size int) ([]byte, *mem.Buffer) {
		landings = append(landings, make([]byte, size))
		return landings[len(landings)-1], nil
	})
	client.Doom()
	for range 3 {
		client.Endpoint.Announce(4)
	}
	w.Pass(time.Millisecond)
	if len(landings) != 2 {
		t.Fatalf("%d landings were taken", len(landings))
	}
	server.Link.Divert(0)
	server.Link.Divert(1)
	for range 3 {
		client.Endpoint.SendUnannounced([]byte("data"))
	}
	w.Pass(time.Millisecond)
	if got := bytes.Join(landings, nil); string(got) != "\x00\x00\x00\x00\x00\x00\x00\x00data" || server.Cause != nil {
		t.Errorf("the landings hold %q: %v", got, server.Cause)
	}
}

// Credits for chunks travel as records, under credits of their own. Whatever the two ends'
// sizes and the mix, neither may wait for the other, nor send without a receive.
func TestCreditsNeverRunOut(t *testing.T) {
	defer func(first sizes) { tiers[0] = first }(tiers[0])
	seed := protocoltest.Seed(t)
	for _, tiers[0] = range []sizes{tiers[0], tiers[1], tiers[2]} {
		random, source := rand.New(rand.NewPCG(seed, 2)), protocoltest.NewSource(seed)
		w := protocoltest.NewFakeWorld(t, protocol{}, 256*mib)
		client, server := w.Connect("", nil, "")
		server.Endpoint.SetLandings(func(size int) ([]byte, *mem.Buffer) {
			b := server.Link.Alloc(size)
			return b.Bytes()[:size], b
		})
		for range 300 {
			from := []*protocoltest.End{client, server}[random.IntN(2)]
			record, chunk := from.Endpoint.Sizes()
			for range random.IntN(40) {
				if random.IntN(2) == 0 {
					from.Send(source.Body(random.IntN(record))...)
				} else {
					from.SendChunk(source.Body(random.IntN([]int{2, 2000, chunk}[random.IntN(3)]))...)
				}
			}
			w.Pass(time.Duration(random.IntN(20)) * time.Microsecond)
		}
		w.Deliver(time.Second)
		for _, fake := range w.Fakes {
			if n := fake.Counters(); n.QueueFull+n.NotReady > 0 {
				t.Errorf("with %+v, %d posts were refused and %d found no receive", tiers[0], n.QueueFull, n.NotReady)
			}
		}
	}
}
