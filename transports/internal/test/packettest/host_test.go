package packettest

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/recording"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	_ "github.com/verbatim-rpc/verbatim/transports/rc" // for rdma.Protocols
	_ "github.com/verbatim-rpc/verbatim/transports/ud"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	// tick is the time between a host's turns, and that which a packet takes.
	tick = 10 * time.Microsecond
	mtu  = 4096
)

var (
	addresses = map[string]netip.AddrPort{client: netip.MustParseAddrPort("10.0.0.1:50001"), server: netip.MustParseAddrPort("10.0.0.2:50002")}
	peerOf    = map[string]string{client: server, server: client}
	request   = stripes(40000, 3000)
)

// A wire keeps what its device sends, and gives it what the test has put there.
type wire struct {
	softroce.Wire // nil
	t             *testing.T
	end           string
	inbox         []softroce.Datagrams
	outbox        [][]byte
}

func (w *wire) Addr() netip.AddrPort { return addresses[w.end] }
func (*wire) MaxSegments() int       { return 64 }
func (*wire) Backlog() cc.Bytes      { return 1 << 20 }
func (*wire) Descriptors() []int     { return nil }
func (*wire) Deadline() cc.Time      { return cc.Never }
func (*wire) Close() error           { return nil }

func (w *wire) Send(_ cc.Time, b *softroce.Batch) error {
	for place, packet := range slices.Collect(slices.Chunk(b.Join(nil), b.Segment)) {
		w.outbox = append(w.outbox, packet)
		if !intact(packet, w.Addr(), b.To, place) || b.To != addresses[peerOf[w.end]] {
			w.t.Errorf("version 2 would not get, or would find corrupt, %s", recording.Spell(packet))
		}
	}
	return nil
}

func (w *wire) Receive(cc.Time) (d softroce.Datagrams, ok bool) {
	ok = len(w.inbox) > 0
	if ok {
		d, w.inbox = w.inbox[0], w.inbox[1:]
	}
	return d, ok
}

// What befalls a packet on its way.
const delivered, lost, marked, trimmed = "delivered", "lost", "marked", "trimmed"

func (w *wire) put(packet []byte, fate string) {
	d := softroce.Datagrams{From: addresses[peerOf[w.end]], Data: slices.Clone(packet)}
	roce.RecordHop(d.Data, roce.Hop{Port: 3, Time: 1000, Sent: 1600, Queue: 200, Rate: 1.25e9})
	switch fate {
	case lost:
		return
	case marked:
		d.Class = softroce.CongestionExperienced
	case trimmed:
		d.Data, _ = roce.Trim(d.Data)
	}
	d.Segment = len(d.Data)
	w.inbox = append(w.inbox, d)
}

// A host is one end of a connection, on a soft device in virtual time. The client
// sends a record and a chunk, and the server answers the chunk with a record.
type host struct {
	*wire
	adapter *rdma.Adapter
	link    rdma.Link
	offer   rdma.Offer
	ticks   int
	// record and chunk are yet to be sent, and heard is what has arrived.
	record, chunk []byte
	heard         [][]byte
	landing       []byte
	chunkUnsent   bool
}

func newHost(t *testing.T, end string, c connection) *host {
	s := &host{wire: &wire{t: t, end: end}}
	seed := uint32(end[0])
	s.adapter = rdma.NewAdapter(softroce.New(s.wire, rand.NewPCG(uint64(seed), 0)), math.MaxInt64)
	s.adapter.FirstSequence, s.adapter.Epoch = func() uint32 { return seed << 16 }, func() uint32 { return seed * 0x01010101 }
	protocol, soft := rdma.Protocols[c.transport], rdma.Kind{Soft: true}
	s.link = must(protocol.NewLink(s.adapter, 0, func(f func()) { f() }))
	s.link.Attach(s)
	events := rdma.Events{Stalled: func(cc.Time, string) {}, Closed: s.Closed}
	s.offer = must(s.link.Open(must(protocol.Abilities(soft, soft).Plan(c.controller, c.params, c.scheme)), events))
	t.Cleanup(func() {
		s.link.Fail(transports.ErrClosed)
		s.turn()
		s.turn()
		want(t, s.adapter.Close(), nil)
	})
	return s
}

func (s *host) connect(c connection, peer rdma.Offer) {
	at := addresses[peerOf[s.end]]
	want(s.t, s.link.Connect(rdma.Agreement{
		Offer: peer, Address: verbs.Address{GID: at.Addr(), UDPPort: at.Port(), Translated: c.translated}, Kind: rdma.Kind{Soft: true},
		Path: cc.Path{MTU: mtu, RTT: 4 * tick, MaxWindow: 512 << 10},
	}), nil)
	if s.end == client {
		s.record, s.chunk, s.chunkUnsent = []byte("request"), request, true
		s.link.Wake()
	}
}

// turn returns the packets that the host sends in its next tick.
func (s *host) turn() (packets [][]byte) {
	s.ticks++
	now := cc.Time(time.Second + time.Duration(s.ticks)*tick)
	for s.adapter.Receive(now) {
	}
	s.adapter.Flush(now)
	packets, s.outbox = s.outbox, nil
	return packets
}

func (s *host) Pending() (p transports.Pending) {
	if s.record != nil {
		p |= transports.Records
	}
	if s.chunk != nil {
		p |= transports.Chunks
	}
	return p
}

func (s *host) NextRecord() (record *mem.Buffer) {
	if s.record != nil {
		record = mem.Get(len(s.record))
		copy(record.Bytes(), s.record)
		s.record = nil
	}
	return record
}

func (s *host) NextChunk(pieces [][]byte) ([][]byte, bool) {
	if s.chunk == nil {
		return pieces, false
	}
	pieces, s.chunk = append(pieces, s.chunk), nil
	return pieces, true
}

func (s *host) Receive(record []byte) error {
	s.heard = append(s.heard, slices.Clone(record))
	return nil
}

func (s *host) NextLanding() ([]byte, *mem.Buffer) {
	s.landing = make([]byte, len(request))
	return s.landing, nil
}

func (s *host) Landed(n int) error {
	s.heard, s.record = append(s.heard, s.landing[:n]), []byte("reply")
	s.link.Wake()
	return nil
}

func (s *host) ChunkSent() { s.chunkUnsent = false }
func (*host) Closed(error) {}

// check says whether the host has sent and heard all, and dropped nothing.
func (s *host) check() {
	want(s.t, s.heard, map[string][][]byte{client: {[]byte("reply")}, server: {[]byte("request"), request}}[s.end])
	if dropped := s.link.Stats().Dropped; s.chunkUnsent || dropped > 0 {
		s.t.Errorf("the %s dropped %d packets, and its chunk is unsent: %t", s.end, dropped, s.chunkUnsent)
	}
}
