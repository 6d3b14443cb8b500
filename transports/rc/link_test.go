package rc

import (
	"strings"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/protocoltest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const (
	mib = 1 << 20
	// soon is ample for a link to close.
	soon = 100 * time.Millisecond
)

// Whichever of credits and send slots is scarcer must stop the sender (brpc 3132).
func TestCreditsAndSlotsAreSeparate(t *testing.T) {
	defer func(credits int) { tiers[0].credits = credits }(tiers[0].credits)
	for _, tiers[0].credits = range []int{minCredits, 4 * fewRecords} {
		w := protocoltest.NewFakeWorld(t, protocol{}, verbs.AmpleMemlock)
		client, _ := w.Connect("", nil, "")
		for range 8 * fewRecords {
			client.Send()
			w.Adapters[0].Timers.Run(w.Now()) // a SEND each, and nothing completes
		}
		if n, want := client.Link.(*link).inFlight.Len(), min(tiers[0].credits, fewRecords-1)-1; n != want {
			t.Errorf("%d SENDs were posted, want %d and room for one that returns credits", n, want)
		}
		w.Deliver(time.Second)
		if full, rnr := w.Fakes[0].Counters().QueueFull, w.Fakes[1].Counters().NotReady; full+rnr > 0 {
			t.Errorf("with %d credits, %d posts were refused and %d found no receive", tiers[0].credits, full, rnr)
		}
	}
}

// Mooncake 2427. The fake objects if a queue pair goes with completions of shared receives.
func TestClosingUnderTrafficLosesNoMemory(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	client, server := w.Connect("", nil, "")
	held := w.Adapters[1].Stats(cc.Stats{}).RegisteredHeld
	for range 10 {
		doomed, accepted := w.Connect("", nil, "")
		l := accepted.Link.(*link)
		accepted.Send(make([]byte, mib))
		doomed.Send(make([]byte, mib))
		if !w.Run(time.Second, func() bool { return l.postedChunks > 0 && l.landing.Len() > 0 }) {
			t.Fatal("no chunk was ever in flight")
		}
		doomed.Doom()
		for range 8 {
			doomed.Send()
			w.Adapters[0].Flush(w.Now())
		}
		l.Fail(transports.ErrClosed)
		w.Adapters[1].Flush(w.Now())
		w.Disconnect(doomed, accepted)
	}
	if qps, now := w.Fakes[1].Objects().QPs, w.Adapters[1].Stats(cc.Stats{}).RegisteredHeld; qps != 2 || now != held {
		t.Errorf("%d queue pairs are left, and %d bytes are held where %d were", qps, now, held)
	}
	client.Send(make([]byte, mib))
	server.Send(make([]byte, mib))
	w.Deliver(time.Second)
}

func TestRefusedPostsAreNotAwaited(t *testing.T) {
	for _, op := range []verbstest.Op{verbstest.OpPostSend, verbstest.OpPostRecv} {
		w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
		client, server := w.Connect("", nil, "")
		client.Doom()
		w.Fakes[0].Fail(op, 1)
		client.Send(make([]byte, mib))
		server.Send(make([]byte, mib)) // which uses up receives
		if !w.Run(soon, func() bool { return client.Cause != nil }) {
			t.Errorf("after a failed %s, the link waits for completions", op)
		}
	}
}

func TestDeadDeviceIsNotAwaitedForEver(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
	client, _ := w.Connect("", nil, "")
	client.Doom()
	w.Fakes[0].Raise(verbs.Event{Kind: verbs.DeviceFailed, Cause: "it was unplugged"})
	if !w.Run(soon, func() bool { return client.Cause != nil }) || !strings.Contains(client.Cause.Error(), "unplugged") {
		t.Errorf("the cause is %v", client.Cause)
	}
}

func TestControllerPacesChunksOnHardware(t *testing.T) {
	const size = 4 * mib
	send := func(controller string, params cc.Params) (took time.Duration, mostChunks int) {
		w := protocoltest.NewFakeWorld(t, protocol{}, 8*mib)
		client, _ := w.Connect(controller, params, "")
		start, l := w.Now(), client.Link.(*link)
		client.Send(make([]byte, size))
		w.Run(time.Minute, func() bool {
			mostChunks = max(mostChunks, l.postedChunks)
			return l.chunksDone == size/pacedChunk
		})
		w.Deliver(time.Second)
		return w.Now().Sub(start), mostChunks
	}
	const ideal = size * 8 * time.Second / 100e6
	if took, most := send("none", nil); took > ideal/10 || most <= 2 {
		t.Errorf("unpaced, it took %v with %d chunks in flight", took, most)
	}
	if took, _ := send("timely", cc.Params{"line_rate": "100Mbps"}); took < ideal*9/10 || took > 2*ideal {
		t.Errorf("at 100 Mb/s it took %v, want about %v", took, ideal)
	}
	if _, most := send("swift", cc.Params{"max_window": "128KiB", "initial_window": "128KiB"}); most > 2 {
		t.Errorf("a window of two chunks let %d be in flight", most)
	}
}

func TestBadOffers(t *testing.T) {
	for name, spoil := range map[string]func(*rdma.Offer){
		"one queue pair": func(o *rdma.Offer) { o.QPs = o.QPs[:1] },
		"a long PSN":     func(o *rdma.Offer) { o.PSN = psnSpace },
		"no credits":     func(o *rdma.Offer) { o.Credits = 0 },
		"tiny records":   func(o *rdma.Offer) { o.RecordSize = transports.MinSize },
		"negative chunk": func(o *rdma.Offer) { o.ChunkSize = -1 },
	} {
		client, server := protocoltest.NewWorld(t, protocol{}, netem.Faults{}).Connect("", nil, "")
		spoil(&server.Offer)
		if err := client.Link.Connect(rdma.Agreement{Offer: server.Offer}); err == nil || !strings.Contains(err.Error(), "the peer") {
			t.Errorf("an offer with %s gave %v", name, err)
		}
	}
}
