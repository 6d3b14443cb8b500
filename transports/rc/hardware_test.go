package rc

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/linktest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/protocoltest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

func held(w *protocoltest.World) int {
	return w.Adapters[0].Stats(cc.Stats{}).RegisteredHeld + w.Adapters[1].Stats(cc.Stats{}).RegisteredHeld
}

func TestIdleLinksHoldNoMemoryAndNoTimer(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	w.Connect("", nil, "")
	before := held(w)
	for range 100 {
		client, server := w.Connect("", nil, "")
		for range 3 {
			client.Send(make([]byte, 100<<10))
			server.Send(make([]byte, 1000))
			w.Deliver(time.Second)
		}
	}
	w.Pass(time.Second)
	if now := held(w); now != before || min(w.Adapters[0].Deadline(), w.Adapters[1].Deadline()) != cc.Never {
		t.Errorf("100 idle links hold %d bytes, or have a deadline", now-before)
	}
}

func TestManyLinksShareFewBuffers(t *testing.T) {
	w, source := protocoltest.NewFakeWorld(t, protocol{}, 8*mib), protocoltest.NewSource(protocoltest.Seed(t))
	for range 40 {
		client, server := w.Connect("", nil, "")
		for range 8 {
			client.Send(source.Body(5000)...)
		}
		client.Send(source.Body(200 << 10)...)
		server.Send(source.Body(200 << 10)...)
	}
	w.Dry(0)
	w.Dry(1)
	w.Deliver(time.Second)
}

// A peer announces a chunk and never sends it.
func TestHoldingTheLastBufferEndsALink(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	silent, holder := w.Connect("", nil, "")
	client, _ := w.Connect("", nil, "")
	w.Dry(1)
	silent.Doom()
	silent.Endpoint.Announce(1000)
	w.Pass(2 * holdLimit)
	if holder.Cause != nil {
		t.Fatalf("while nobody else needed memory, it ended: %v", holder.Cause)
	}
	client.SendChunk(make([]byte, 1000))
	w.Deliver(time.Second)
	if holder.Cause == nil || !strings.Contains(holder.Cause.Error(), "without progress") {
		t.Errorf("the cause is %v", holder.Cause)
	}
}

func TestLinkOutlastsAnOutage(t *testing.T) {
	for _, outage := range []time.Duration{3 * time.Second, protocoltest.PeerTimeout} {
		w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
		client, server := w.Connect("", nil, "")
		client.Send(make([]byte, 4*mib))
		w.Run(time.Second, func() bool { return client.Link.(*link).postedChunks > 0 })
		w.Fakes[0].SetDark(true)
		server.Send([]byte("small"))
		w.Pass(outage)
		w.Fakes[0].SetDark(false)
		w.Deliver(5 * time.Second)
		if want := int((outage-time.Second)/rdma.MaxTimeout) - 1; server.Stalls < want {
			t.Errorf("in %v there were %d reports of a stall, want %d", outage, server.Stalls, want)
		}
	}
}

// The NIC's timer is seconds long, for the sake of outages.
func TestLostLastRecordIsProbedFor(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	client, _ := w.Connect("", nil, "")
	w.Fakes[1].SetDark(true)
	client.Send([]byte("lost"))
	w.Pass(time.Millisecond)
	w.Fakes[1].SetDark(false)
	w.Deliver(2 * minProbe)
}

func TestWindowFollowsRateAndRoundTrip(t *testing.T) {
	const gigabit cc.Rate = 1e9 / 8
	for _, c := range []struct {
		rate cc.Rate
		rtt  time.Duration
	}{{25 * gigabit, 0}, {400 * gigabit, 0}, {25 * gigabit, time.Millisecond}} {
		w := protocoltest.NewWorldOf(t, protocol{}, verbstest.FakeConfig{Rate: c.rate})
		w.SetUpRTT = c.rtt
		client, _ := w.Connect("", nil, "")
		client.Send(make([]byte, 12*mib))
		for range 100 {
			client.Link.Wake() // as a credit would, once the pool has grown
			w.Adapters[0].Flush(w.Now())
		}
		want := max(int(c.rate.BytesIn(2*max(c.rtt, minRTT))), mib)
		if got := client.Link.(*link).sendingSize; got < want || got > 2*want {
			t.Errorf("%+v: the window is %d bytes, want %d or up to twice that", c, got, want)
		}
		w.Deliver(time.Second)
	}
}

// The peer's queue pairs stand for those of a soft device that is not reading its socket.
func TestNICKeepsWithinASoftPeersBacklog(t *testing.T) {
	const backlog = 208 << 10
	w, s := protocoltest.NewFakeWorld(t, protocol{}, 256*mib), &stranger{t: t}
	plan, err := protocol{}.Abilities(rdma.Kind{}, rdma.Kind{Soft: true}).Plan("none", nil, "")
	s.check(err)
	l, err := protocol{}.NewLink(w.Adapters[0], 0, func(f func()) { f() })
	s.check(err)
	end := linktest.New(t, l, s)
	l.Attach(end)
	offer, err := l.Open(plan, rdma.Events{Stalled: s.Stalled, Closed: end.Closed})
	s.check(err)
	s.check(l.Connect(rdma.Agreement{
		Offer:   rdma.Offer{QPs: []verbs.QPN{1, 2}, RecordSize: offer.RecordSize, ChunkSize: offer.ChunkSize},
		Address: w.Adapters[1].Info.Address, Kind: rdma.Kind{Soft: true}, Path: cc.Path{MTU: 4096}, Backlog: backlog,
	}))
	record, chunk := end.Sizes()
	for range 50 {
		end.SendChunk(make([]byte, chunk))
	}
	for range 50 {
		end.SendRecord(make([]byte, record))
	}
	w.Pass(time.Millisecond)
	if posted := l.(*link).unacked + l.(*link).sendingSize; posted > backlog/2 || posted < backlog/4 {
		t.Errorf("%d bytes are in flight to a backlog of %d", posted, backlog)
	}
	l.Fail(transports.ErrClosed)
	w.Run(soon, func() bool { return s.closed })
}

// A link that has waited for memory, and has gone, is no reason to end another.
func TestHolderOutlastsALinkThatWaited(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	paused, _ := w.Connect("", nil, "")
	client, server := w.Connect("", nil, "")
	w.Dry(1)
	paused.Endpoint.Announce(1000)
	w.Pass(time.Millisecond)
	client.SendChunk(make([]byte, 1000))
	w.Pass(time.Millisecond)
	w.Disconnect(client, server)
	w.Pass(2 * holdLimit)
}

func TestFailedSetUpsLeaveNothing(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 16<<10)
	for range 20 {
		if _, err := (protocol{}).NewLink(w.Adapters[0], 0, func(f func()) { f() }); err == nil {
			t.Fatal("a link fitted")
		}
	}
	if objects := w.Fakes[0].Objects(); objects.CQs > 1 || objects.SRQs > 0 {
		t.Errorf("the device has %+v", objects)
	}
}

func TestSendsWaitForThePort(t *testing.T) {
	const outage = 3 * time.Second
	w := protocoltest.NewWorldOf(t, protocol{}, verbstest.FakeConfig{Emulated: true})
	client, _ := w.Connect("", nil, "")
	w.Fakes[0].SetDown(true)
	client.Send([]byte("small"))
	client.Send(make([]byte, mib))
	w.Pass(outage)
	w.Fakes[0].SetDown(false)
	w.Deliver(2 * rdma.MaxTimeout)
	if want := int(outage / rdma.MaxTimeout); client.Stalls < want {
		t.Errorf("there were %d reports of a stall, want %d", client.Stalls, want)
	}
}

func TestLostLastChunkIsProbedFor(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	client, _ := w.Connect("", nil, "")
	for range 3 {
		client.Endpoint.Announce(1000)
		w.Pass(time.Millisecond)
		w.Fakes[1].SetDark(true)
		client.SendAnnounced(make([]byte, 1000))
		w.Pass(time.Millisecond)
		w.Fakes[1].SetDark(false)
		w.Deliver(2 * minProbe)
	}
}

// A sender that is slow with its chunks draws probes, each of which must find its own receive.
func TestProbesTakeNoLanding(t *testing.T) {
	seed := protocoltest.Seed(t)
	w, source, random := protocoltest.NewFakeWorld(t, protocol{}, 8*mib), protocoltest.NewSource(seed), rand.New(rand.NewPCG(seed, 3))
	client, _ := w.Connect("", nil, "")
	announced := 0
	for range 300 {
		for range random.IntN(fewChunks) {
			client.Endpoint.Announce(1000)
			announced++
		}
		w.Pass(time.Duration(random.Int64N(int64(3 * minProbe))))
		for range random.IntN(announced + 1) {
			client.SendAnnounced(source.Body(1000)...)
			announced--
		}
	}
	w.Deliver(time.Second)
	for _, fake := range w.Fakes {
		if n := fake.Counters(); n.QueueFull+n.NotReady > 0 {
			t.Errorf("%d posts were refused and %d found no receive", n.QueueFull, n.NotReady)
		}
	}
}
