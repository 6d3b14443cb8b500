package ud

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/protocoltest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A peer goes on sending to a session whose number, queue pair and sequence
// numbers have all been given to another (eRPC 41).
func TestStalePacketsAreDropped(t *testing.T) {
	w := protocoltest.NewWorld(t, protocol{}, netem.Faults{})
	stale, gone := w.Connect("", nil, "")
	stale.Doom()
	w.Disconnect(gone)
	gone.Link.(*session).endpoint.lastID = 0
	client, server := w.Connect("", nil, "")
	if server.Offer.Session != gone.Offer.Session || client.Offer.PSN != stale.Offer.PSN {
		t.Fatal("the numbers were not used again")
	}
	stale.Send([]byte("from an earlier life"))
	w.Pass(time.Second)
	client.Send([]byte("from this one"))
	w.Deliver(time.Second)
	if server.Link.Stats().Dropped == 0 {
		t.Error("no packet was counted as dropped")
	}
}

// Sessions times credits exceed the receive ring (eRPC 115).
func TestManySessionsShareFewReceives(t *testing.T) {
	w, source := protocoltest.NewFakeWorld(t, protocol{}, 8<<20), protocoltest.NewSource(1)
	var offered []int
	var slots, total int
	for range 64 {
		client, server := w.Connect("", nil, "")
		client.Send(source.Body(200 << 10)...)
		offered, total = append(offered, server.Offer.Credits), total+server.Offer.Credits
		slots = server.Link.(*session).endpoint.slots.Receives()
	}
	if total <= slots || offered[0] > slots || slices.Min(offered) != sharedCredits {
		t.Errorf("%d receives were offered as %v", slots, offered)
	}
	w.Deliver(10 * time.Second)
	if n := w.Fakes[0].Counters().QueueFull + w.Fakes[1].Counters().QueueFull; n > 0 {
		t.Errorf("%d posts found their queue full", n)
	}
}

func TestRefusedPostsAreNotAwaited(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8<<20)
	client, _ := w.Connect("", nil, "")
	client.Doom()
	w.Fakes[0].Fail(verbstest.OpPostSend, 1)
	client.Send()
	if !w.Run(drainLimit/10, func() bool { return client.Cause != nil }) {
		t.Error("the session waits for a completion that cannot come")
	}
}

func TestHeaderRoundTrip(t *testing.T) {
	want := header{kindTrim, flagLast, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
	var b [headerSize]byte
	var got header
	want.put(b[:])
	if !got.parse(b[:]) || got != want || got.parse(b[1:]) {
		t.Errorf("%+v came back as %+v, or was parsed from too few bytes", want, got)
	}
}

// FuzzPacket gives packets from the right peer to a session in mid-transfer. Each
// is a byte of options, a header with numbers that count from the session's first,
// and a payload. The session may fail, but must close without a leak, and its
// neighbour must not notice.
func FuzzPacket(f *testing.F) {
	const full, trimmed, marked, lengthShift = 1, 2, 4, 3
	packet := func(options byte, h header) []byte {
		b := make([]byte, 1+headerSize+int(options>>lengthShift)*8)
		b[0] = options
		h.put(b[1:])
		return b
	}
	f.Add(packet(2<<lengthShift, header{kind: kindRecord, seq: 3, number: 3}), uint8(1))
	f.Add(slices.Concat(packet(full, header{kind: kindChunk, seq: 5, piece: 2}), packet(0, header{kind: kindChunk, flags: flagLast, seq: 6})), uint8(2))
	f.Add(packet(1<<lengthShift, header{kind: kindAck, flags: flagGap | flagNotify, expected: 2}), uint8(0))
	f.Add(slices.Concat(packet(trimmed|marked, header{kind: kindRecord}), packet(0, header{kind: kindTrim, seq: 1})), uint8(2))
	controllers := cc.Names()
	hops := packet(8<<lengthShift, header{kind: kindAck, flags: flagTelemetry, expected: 2, echo: 2})
	hops[1+headerSize] = 2
	for i := range controllers {
		f.Add(slices.Concat(hops, packet(0, header{kind: kindRequest, seq: 40, held: 1000}), packet(0, header{kind: kindGrant, seq: 20})), uint8(3*i+1))
	}
	body := make([]byte, 2*protocoltest.Small)
	f.Fuzz(func(t *testing.T, data []byte, plan uint8) {
		w := protocoltest.NewWorld(t, protocol{}, netem.Faults{})
		client, server := w.Connect(controllers[int(plan/3)%len(controllers)], nil, []string{"gbn", "irn", "dcp"}[plan%3])
		client.Doom()
		s := server.Link.(*session)
		client.Send(body)
		w.Run(time.Second, func() bool { return s.landings.Len() > 0 })
		server.Send(body)
		w.Run(time.Second, func() bool { return s.chunks.Len() > 0 })
		for len(data) > headerSize {
			options := data[0]
			size := min(len(data)-1, headerSize+int(options>>lengthShift)*8)
			b := slices.Clone(data[1 : 1+size])
			data = data[1+size:]
			if options&full != 0 {
				b = append(b, make([]byte, headerSize+s.payload-size)...)
			}
			le := binary.LittleEndian
			le.PutUint32(b[4:], s.id)
			le.PutUint32(b[8:], s.epoch)
			first := s.firstReceived
			if kind(b[0]) == kindTrim || kind(b[0]) == kindGrant {
				first = s.firstSent
			}
			le.PutUint32(b[12:], le.Uint32(b[12:])+first)
			le.PutUint32(b[28:], le.Uint32(b[28:])+s.firstSent)
			s.endpoint.route(w.Now(), verbs.Datagram{Payload: b, SourceQP: s.peerQP, Trimmed: options&trimmed != 0, Marked: options&marked != 0})
			w.Pass(time.Microsecond)
			if len(s.early) >= recordWindow || len(s.trims) > maxCredits {
				t.Fatalf("%d records and %d trim notices are held", len(s.early), len(s.trims))
			}
		}
		neighbour, _ := w.Connect("", nil, "")
		neighbour.Send(body[:protocoltest.Small+1])
		w.Deliver(time.Second)
	})
}

// Soft-RoCE stops the queue pair of all the sessions at the first datagram that it cannot send.
func TestSessionsOutlastTheirInterface(t *testing.T) {
	w := protocoltest.NewWorldOf(t, protocol{}, verbstest.FakeConfig{Emulated: true})
	source := protocoltest.NewSource(protocoltest.Seed(t))
	for range 3 {
		client, server := w.Connect("", nil, "")
		client.Send(source.Body(1 << 20)...)
		server.Send(source.Body(1 << 20)...)
	}
	w.Pass(10 * time.Microsecond)
	w.Fakes[0].SetDown(true)
	w.Pass(3 * time.Second)
	w.Fakes[0].SetDown(false)
	w.Deliver(time.Second)
}

// A NIC has few address handles, and the last sends of another session may never be signalled.
func TestAbandonedSetUpsKeepNoRoute(t *testing.T) {
	w := protocoltest.NewFakeWorld(t, protocol{}, 8<<20)
	client, _ := w.Connect("", nil, "")
	client.Send([]byte("unsignalled"))
	w.Deliver(time.Second)
	for range 10 {
		w.Disconnect(w.Connect("", nil, ""))
	}
	if n := w.Fakes[0].Objects().Routes; n != 1 {
		t.Errorf("one session has %d routes", n)
	}
}
