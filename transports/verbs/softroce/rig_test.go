package softroce_test

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

var seeds = flag.Uint64("seeds", 8, "how many seeds each randomized test tries")

const (
	testMTU = 1024
	depth   = 64
	// startPSN makes every connection's numbers wrap.
	startPSN = 1<<24 - 40
	// patience bounds a wait, in virtual time.
	patience = time.Minute
)

// usualLink gives a round trip of 40 µs at 10 Gb/s.
var usualLink = vnet.Link{Rate: 1.25e9, Delay: 10 * time.Microsecond}

// A mode is one way for two soft devices to talk.
type mode struct {
	name, scheme   string
	echo, softPeer bool
}

var (
	standard = mode{name: "standard", scheme: "gbn"}
	gbn      = mode{name: "gbn", scheme: "gbn", softPeer: true}
	gbnEcho  = mode{name: "gbn+echo", scheme: "gbn", echo: true, softPeer: true}
	irn      = mode{name: "irn", scheme: "irn", softPeer: true}
	dcp      = mode{name: "dcp", scheme: "dcp", softPeer: true}
	modes    = []mode{standard, gbn, gbnEcho, irn, dcp}
)

func (m mode) extended() bool { return m.echo || m.scheme != "gbn" }

func inEachMode(t *testing.T, test func(*testing.T, mode)) {
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) { test(t, m) })
	}
}

// A rig is soft devices on a virtual network. Faults apply to the wire of a.
type rig struct {
	testing.TB
	seed    uint64
	random  *rand.Rand
	network *vnet.Network
	faults  *netem.Injector
	nodes   []*node
	a, b    *node
	// sockets says that the wires are real, and so that the network cannot know
	// when the next packet arrives.
	sockets bool
}

func newRig(t testing.TB, seed uint64) *rig {
	r := &rig{
		TB: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)),
		network: vnet.New(seed), faults: netem.New(netem.Faults{Seed: seed}),
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d, at %v: %+v", seed, r.elapsed(), r.faults.Counts())
		}
	})
	r.a, r.b = r.addNode(), r.addNode()
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) elapsed() time.Duration { return r.network.Now().Sub(vnet.Start) }

// turn gives each device one round of its user's loop, and returns the next deadline.
func (r *rig) turn() cc.Time {
	now, deadline := r.network.Now(), cc.Never
	for _, n := range r.nodes {
		n.Receive(now)
		for _, e := range n.ends {
			e.poll()
		}
		n.Flush(now)
		for _, e := range n.ends {
			e.poll()
		}
		deadline = min(deadline, n.Deadline())
	}
	if r.sockets {
		return now.Add(5 * time.Microsecond)
	}
	return deadline
}

func (r *rig) until(what string, done func() bool) {
	r.Helper()
	limit := r.network.Now().Add(patience)
	for spins := 0; ; spins++ {
		before := r.network.Now()
		deadline := r.turn()
		switch {
		case done():
			return
		case !r.network.Advance(deadline):
			r.Fatalf("everything is idle, and still no %s", what)
		case r.network.Now() > limit:
			r.Fatalf("waited %v for %s", patience, what)
		case r.network.Now() > before:
			spins = 0
		case spins > 10_000:
			r.Fatalf("a deadline stays in the past while waiting for %s", what)
		}
	}
}

func (r *rig) runFor(d time.Duration) {
	for end := r.network.Now().Add(d); r.network.Now() < end; {
		r.network.Advance(min(r.turn(), end))
	}
	r.turn()
}

// A node is a device, and a filter between it and its wire.
type node struct {
	*softroce.Device
	rig    *rig
	host   *vnet.Host
	filter *filter
	ends   []*end
}

func (r *rig) addNode() *node {
	n := &node{rig: r, host: r.network.AddHost(usualLink)}
	n.filter = &filter{Wire: n.host}
	if len(r.nodes) == 0 {
		n.filter.Wire = r.faults.Wrap(n.host)
	}
	n.Device = softroce.New(n.filter, rand.NewPCG(r.seed, uint64(len(r.nodes))))
	r.nodes = append(r.nodes, n)
	r.Cleanup(func() { r.must(n.Close()) })
	return n
}

// A filter shows a test each packet that a device sends, and lets it slip packets in.
type filter struct {
	softroce.Wire
	// pass, if set, says whether a packet goes on.
	pass func(packet []byte) bool
	// widest, unless 0, refuses a whole batch for one larger packet, as a kernel that knows the path does.
	widest   int
	injected []softroce.Datagrams
}

func (w *filter) Send(now cc.Time, b *softroce.Batch) error {
	if w.widest > 0 && b.Segment > w.widest {
		return syscall.EMSGSIZE
	}
	if w.pass == nil {
		return w.Wire.Send(now, b)
	}
	for packet := range slices.Chunk(b.Join(nil), b.Segment) {
		if w.pass(packet) {
			one := softroce.Batch{To: b.To, Class: b.Class, Pieces: [][]byte{packet}, Segment: len(packet), Size: len(packet)}
			if err := w.Wire.Send(now, &one); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *filter) Receive(now cc.Time) (softroce.Datagrams, bool) {
	if len(w.injected) == 0 {
		return w.Wire.Receive(now)
	}
	d := w.injected[0]
	w.injected = w.injected[1:]
	return d, true
}

// inject has the node receive one packet now.
func (n *node) inject(from netip.AddrPort, packet []byte) {
	n.filter.injected = append(n.filter.injected, softroce.Datagrams{From: from, Data: packet, Segment: len(packet)})
	n.Receive(n.rig.network.Now())
}

// forge returns a packet with a valid ICRC.
func forge(from, to netip.AddrPort, h roce.BTH, body []byte) []byte {
	h.Pad = roce.PadFor(len(body))
	packet := slices.Concat(h.Append(nil), body, make([]byte, int(h.Pad)+roce.ICRCSize))
	new(roce.ICRC).Seal(&roce.Envelope{Source: from, Destination: to}, packet)
	return packet
}

// An end is a queue pair and what it has completed.
type end struct {
	verbs.QP
	node *node
	cq   verbs.CQ
	done []verbs.Completion
	// onDone, if set, takes completions in place of done.
	onDone func(verbs.Completion)
	polled [1]verbs.Completion
}

func (n *node) newEnd(kind verbs.QPType) *end {
	cq, err := n.NewCQ(2 * depth)
	n.rig.must(err)
	limits := verbs.Limits{SendDepth: depth, RecvDepth: depth, SendSGEs: 4, Inline: 64}
	qp, err := n.NewQP(verbs.QPConfig{Type: kind, CQ: cq, Limits: limits})
	n.rig.must(err)
	e := &end{QP: qp, node: n, cq: cq}
	n.ends = append(n.ends, e)
	return e
}

// A tweak changes the usual connection.
type tweak func(*verbs.Connection)

func connection(t testing.TB, m mode, to verbs.Device, qp verbs.QPN, tweaks ...tweak) verbs.Connection {
	scheme, err := recovery.Lookup(m.scheme)
	if err != nil {
		t.Fatal(err)
	}
	c := verbs.Connection{
		Remote: to.Info().Address, RemoteQP: qp, SendPSN: startPSN, RecvPSN: startPSN, MTU: testMTU, Retries: verbs.Forever,
		Flow: verbs.Flow{Recovery: scheme, Echo: m.echo, SoftPeer: m.softPeer, Path: cc.Path{RTT: 200 * time.Microsecond}},
	}
	for _, change := range tweaks {
		change(&c)
	}
	return c
}

func (r *rig) pair(m mode, tweaks ...tweak) (x, y *end) { return r.connect(r.a, r.b, m, tweaks...) }

func (r *rig) connect(a, b *node, m mode, tweaks ...tweak) (x, y *end) {
	x, y = a.newEnd(verbs.RC), b.newEnd(verbs.RC)
	r.must(x.Connect(connection(r, m, b, y.Num(), tweaks...)))
	r.must(y.Connect(connection(r, m, a, x.Num(), tweaks...)))
	return x, y
}

func (e *end) poll() {
	for batch := e.polled[:]; ; {
		if n, _ := e.cq.Poll(batch); n == 0 { // a soft queue never fails
			return
		}
		if e.onDone != nil {
			e.onDone(batch[0])
		} else {
			e.done = append(e.done, batch[0])
		}
	}
}

func (e *end) send(id uint64, pieces ...[]byte) {
	wr := verbs.Send{ID: id, Signaled: true}
	for _, piece := range pieces {
		if len(piece) > 0 {
			wr.Gather = append(wr.Gather, verbs.SGE{Data: piece})
		}
	}
	_, err := e.PostSend([]verbs.Send{wr})
	e.node.rig.must(err)
}

func (e *end) recv(id uint64, size int) []byte {
	into := make([]byte, size)
	_, err := e.PostRecv([]verbs.Recv{{ID: id, Into: verbs.SGE{Data: into}}})
	e.node.rig.must(err)
	return into
}

// expect waits for the next completion.
func (e *end) expect(id uint64, status verbs.Status) verbs.Completion {
	r := e.node.rig
	r.Helper()
	r.until("completion", func() bool { return len(e.done) > 0 })
	c := e.done[0]
	e.done = e.done[1:]
	if c.ID != id || c.Status != status {
		r.Fatalf("request %d completed with %q, want request %d with %q", c.ID, c.Status, id, status)
	}
	return c
}

// noise is what messages are cut from.
var noise = func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}()

func (r *rig) bytes(n int) []byte { return noise[r.random.IntN(len(noise)-n+1):][:n] }

// transfer sends one message and checks that it arrives.
func (e *end) transfer(to *end, size int) {
	r := e.node.rig
	r.Helper()
	message, into := r.bytes(size), to.recv(1, size)
	e.send(2, message)
	if c := to.expect(1, verbs.Success); !bytes.Equal(into[:c.Length], message) {
		r.Fatalf("%d bytes were sent, and %d others arrived", size, c.Length)
	}
	e.expect(2, verbs.Success)
}

// A stream keeps a queue pair busy with messages, and checks that each arrives
// intact, once and in order.
type stream struct {
	rig                     *rig
	from, to                *end
	messages, inboxes       [][]byte
	posted, acked, received int
}

func (r *rig) newStream(from, to *end, count int, size func() int) *stream {
	s := &stream{rig: r, from: from, to: to}
	for range count {
		s.messages = append(s.messages, r.bytes(size()))
	}
	handle := func(e *end, received bool, handler func(verbs.Completion)) {
		other := e.onDone
		e.onDone = func(c verbs.Completion) {
			switch {
			case c.Status != verbs.Success, c.Received != received && other == nil:
				r.Fatalf("unexpected completion %+v: %v", c, c.Status)
			case c.Received == received:
				handler(c)
			default:
				other(c)
			}
		}
	}
	handle(from, false, s.onSent)
	handle(to, true, s.onReceived)
	for range depth {
		s.postRecv()
	}
	for range depth / 2 {
		s.postSend()
	}
	return s
}

// postRecv goes on past the last message, so that a repeated one would show.
func (s *stream) postRecv() {
	size := testMTU
	if id := len(s.inboxes); id < len(s.messages) {
		size = len(s.messages[id])
	}
	s.inboxes = append(s.inboxes, s.to.recv(uint64(len(s.inboxes)), size))
}

func (s *stream) postSend() {
	if s.posted < len(s.messages) {
		message := s.messages[s.posted]
		cut := s.rig.random.IntN(len(message) + 1)
		s.from.send(uint64(s.posted), message[:cut], message[cut:])
		s.posted++
	}
}

func (s *stream) onSent(c verbs.Completion) {
	if int(c.ID) != s.acked || s.acked >= s.received {
		s.rig.Fatalf("send %d completed after %d others, when %d had arrived", c.ID, s.acked, s.received)
	}
	s.acked++
	s.postSend()
}

func (s *stream) onReceived(c verbs.Completion) {
	id := s.received
	if int(c.ID) != id || id >= s.posted || !bytes.Equal(s.inboxes[id][:c.Length], s.messages[id]) {
		s.rig.Fatalf("receive %d, of %d bytes, is not message %d", c.ID, c.Length, id)
	}
	s.inboxes[id] = nil
	s.received++
	s.postRecv()
}

func (s *stream) finished() bool { return s.acked == len(s.messages) }

func always(size int) func() int { return func() int { return size } }

// A recorder is a controller with fixed limits that keeps what it is told.
type recorder struct {
	window        cc.Bytes
	rate          cc.Rate
	acked, marked cc.Bytes
	signals       map[cc.Kind]int
}

func newRecorder(window cc.Bytes, rate cc.Rate) *recorder {
	return &recorder{window: window, rate: rate, signals: make(map[cc.Kind]int)}
}

func (c *recorder) OnAck(a cc.Ack)                    { c.acked, c.marked = c.acked+a.Bytes, c.marked+a.Marked }
func (c *recorder) OnCongestion(s cc.Signal)          { c.signals[s.Kind]++ }
func (c *recorder) Limit(cc.Time) (cc.Bytes, cc.Rate) { return c.window, c.rate }
func (c *recorder) install(conn *verbs.Connection)    { conn.Flow.Controller = c }
