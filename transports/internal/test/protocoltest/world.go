package protocoltest

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/linktest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// beforeWrap is a few packets short of the end of any sequence space.
const beforeWrap = math.MaxUint32 - 10

// PeerTimeout is that of a world's connections.
const PeerTimeout = 20 * time.Second

// A World is two devices on a virtual network.
type World struct {
	t        testing.TB
	protocol rdma.Protocol
	network  *vnet.Network
	faults   *netem.Injector
	// trace digests when each batch left and each message arrived.
	trace uint64
	// spy, if set, sees each batch.
	spy func(*softroce.Batch)

	Adapters [2]*rdma.Adapter
	// Fakes are the adapters' devices in a world of fake NICs.
	Fakes [2]*verbstest.FakeDevice
	ends  []*End
	// SetUpRTT is the round trip that set-up has measured.
	SetUpRTT time.Duration
	// Resumes tells each end that the other is on Soft-RoCE.
	Resumes bool

	// path is what links are told of theirs. An MTU of 0 stands for the devices' own.
	path  cc.Path
	hosts [2]*vnet.Host
}

// NewWorld joins two soft devices by a 10 Gb/s path that suffers from damage.
func NewWorld(t testing.TB, p rdma.Protocol, damage netem.Faults) *World {
	w := newWorld(t, p, damage)
	for i := range w.Adapters {
		w.hosts[i] = w.network.AddHost(vnet.Link{Rate: cc.RateOf(1250, time.Microsecond), Delay: 5 * time.Microsecond})
		var wire softroce.Wire = w.hosts[i]
		if i == 0 {
			wire = w.faults.Wrap(wire)
		}
		w.plug(i, softroce.New(tracingWire{wire, w, i}, rand.NewPCG(damage.Seed, uint64(i))), math.MaxInt64)
	}
	return w
}

// NewFakeWorld joins two fake NICs, each of which may register memlock bytes.
func NewFakeWorld(t testing.TB, p rdma.Protocol, memlock int64) *World {
	return NewWorldOf(t, p, verbstest.FakeConfig{Memlock: memlock})
}

// NewWorldOf joins two fake NICs of one kind.
func NewWorldOf(t testing.TB, p rdma.Protocol, config verbstest.FakeConfig) *World {
	fabric := verbstest.NewFabric(Seed(t))
	t.Cleanup(func() { fabric.Check(t) })
	w := newWorld(t, p, netem.Faults{})
	for i := range w.Adapters {
		w.Fakes[i] = fabric.NewDevice(config)
		w.plug(i, w.Fakes[i], cmp.Or(config.Memlock, math.MaxInt64))
	}
	return w
}

func newWorld(t testing.TB, p rdma.Protocol, damage netem.Faults) *World {
	w := &World{t: t, protocol: p, network: vnet.New(damage.Seed), faults: netem.New(damage)}
	w.path = cc.Path{RTT: 30 * time.Microsecond, MaxWindow: 1 << 20}
	held := mem.Held()
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		w.Disconnect(w.ends...)
		if err := errors.Join(w.Adapters[0].Close(), w.Adapters[1].Close()); err != nil {
			t.Error(err)
		}
		if mem.Held() > held {
			t.Errorf("%d bytes of pool buffers leaked", mem.Held()-held)
		}
	})
	return w
}

func (w *World) plug(i int, device verbs.Device, memlock int64) {
	w.Adapters[i] = rdma.NewAdapter(device, memlock)
	w.Adapters[i].FirstSequence = func() uint32 { return beforeWrap }
}

type tracingWire struct {
	softroce.Wire
	world *World
	index int
}

func (w tracingWire) Send(now cc.Time, b *softroce.Batch) error {
	w.world.record(w.index, b.Size)
	if w.world.spy != nil {
		w.world.spy(b)
	}
	return w.Wire.Send(now, b)
}

func (w *World) record(who, size int) {
	for _, n := range [...]uint64{uint64(w.Now()), uint64(who), uint64(size)} {
		w.trace = (w.trace ^ n) * 0x100000001b3 // FNV's prime
	}
}

// Now is the virtual time.
func (w *World) Now() cc.Time { return w.network.Now() }

// Connect makes a connection from the first adapter to the second, as set-up over TCP
// would. Empty names are the defaults.
func (w *World) Connect(controller string, params cc.Params, scheme string) (client, server *End) {
	w.t.Helper()
	check := func(err error) {
		w.t.Helper()
		if err != nil {
			w.t.Fatal(err)
		}
	}
	kind := rdma.Kind{Soft: w.Adapters[0].Info.Soft}
	plan, err := w.protocol.Abilities(kind, kind).Plan(controller, params, scheme)
	check(err)
	ends := [2]*End{}
	for i, adapter := range w.Adapters {
		e := &End{world: w}
		e.Link, err = w.protocol.NewLink(adapter, w.SetUpRTT, func(f func()) { f() })
		check(err)
		e.Endpoint = linktest.New(w.t, e.Link, (*receiver)(e))
		e.Link.Attach(e.Endpoint)
		e.Offer, err = e.Link.Open(plan, rdma.Events{
			Stalled: func(cc.Time, string) { e.Stalls++ }, Broken: func() bool { e.Breaks++; return true }, Closed: e.Endpoint.Closed,
		})
		check(err)
		e.Offer.Resumes = e.Offer.Resumes || w.Resumes
		ends[i] = e
	}
	for i, e := range ends {
		e.peer = ends[1-i]
		path, at := w.path, w.Adapters[1-i].Info.Address
		path.MTU = cmp.Or(path.MTU, cc.Bytes(w.Adapters[i].Info.MTU))
		if soft, ok := w.Adapters[i].Device.(*softroce.Device); ok {
			at.Token = uint64(len(w.ends)+1) ^ -uint64(i) // each end's is the other's complement
			soft.NewPeer(at.Token, netip.AddrPortFrom(at.GID, at.UDPPort), nil)
		}
		check(e.Link.Connect(rdma.Agreement{Offer: e.peer.Offer, Address: at, Kind: kind, PeerTimeout: PeerTimeout, Path: path}))
	}
	w.ends = append(w.ends, ends[:]...)
	return ends[0], ends[1]
}

// Dry takes all that the pool of an adapter has or can get, until the test ends.
func (w *World) Dry(i int) {
	memory := &w.Adapters[i].Memory
	for {
		memory.Spare(mem.PageSize).Release() // which has it grow
		b := memory.Needed(mem.PageSize)
		if b == nil {
			return
		}
		w.t.Cleanup(b.Release)
	}
}

// Disconnect closes ends without a word to their peers.
func (w *World) Disconnect(ends ...*End) {
	w.t.Helper()
	for _, e := range ends {
		e.closing = true
		e.Link.Fail(transports.ErrClosed)
		if !w.Run(2*time.Second, func() bool { return e.Cause != nil }) {
			w.t.Fatal("a link did not close")
		}
	}
}

// Run turns the adapters until done returns true, or else for limit.
func (w *World) Run(limit time.Duration, done func() bool) bool {
	for end := w.Now().Add(limit); ; {
		now, deadline := w.Now(), end
		for _, adapter := range w.Adapters {
			active := adapter.Receive(now)
			adapter.Flush(now)
			if active {
				deadline = now
			}
		}
		if done() || now >= end {
			return done()
		}
		for _, adapter := range w.Adapters {
			// What one fake NIC has just sent is a completion at the other.
			if adapter.Receive(now) {
				deadline = now
			}
			deadline = min(deadline, adapter.Deadline())
		}
		// A turn takes time, as it does on a processor.
		w.network.Advance(max(deadline, now.Add(time.Microsecond)))
	}
}

// Pass runs for d.
func (w *World) Pass(d time.Duration) { w.Run(d, func() bool { return false }) }

// Deliver runs until all that was sent has arrived and has been notified.
func (w *World) Deliver(limit time.Duration) {
	w.t.Helper()
	if !w.Run(limit, func() bool { return w.outstanding() == 0 || w.t.Failed() }) || w.t.Failed() {
		w.t.Fatalf("%d arrivals and notifications are missing at %v", w.outstanding(), w.Now().Sub(vnet.Start))
	}
}

func (w *World) outstanding() (n int) {
	for _, e := range w.ends {
		if !e.closing {
			n += e.outstanding()
		}
	}
	return n
}
