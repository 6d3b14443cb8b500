package rc

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/transports/internal/test/protocoltest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// The copy of a chunk overlaps the round trip of its credit.
func TestChunksAreStagedAheadOfTheirCredits(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	client, _ := w.Connect("", nil, "")
	for range 3 {
		client.SendChunk(make([]byte, 1000))
	}
	for range 3 {
		w.Adapters[0].Flush(w.Now())
	}
	if taken, posted := client.Endpoint.InLink(), client.Link.(*link).postedChunks; taken != 3 || posted != 0 {
		t.Errorf("before the peer was heard, %d chunks were taken and %d posted", taken, posted)
	}
	w.Deliver(time.Second)
}

// With no memory to spare, one landing has the last resort and the next waits for it.
func TestDivertOnHardware(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	client, server := w.Connect("", nil, "")
	w.Dry(1)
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
	for i, z := range slices.Repeat(tiers, 2) {
		tiers[0] = z
		random, source := rand.New(rand.NewPCG(seed, 2)), protocoltest.NewSource(seed)
		w := protocoltest.NewWorldOf(t, protocol{}, verbstest.FakeConfig{Memlock: 256 * mib, NoSRQ: i%2 == 1})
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
