package feed

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

var group = netip.MustParseAddrPort("239.192.0.1:4792")

// A speaker sends each batch to all its listeners, as the network would.
type speaker struct {
	softroce.Wire
	listeners *[]netip.AddrPort
}

func (s speaker) Send(now cc.Time, b *softroce.Batch) error {
	for _, to := range *s.listeners {
		copied := *b
		copied.To = to
		must(0, s.Wire.Send(now, &copied))
	}
	return nil
}

type ear struct{ softroce.Wire }

func (e ear) Receive(now cc.Time) (softroce.Datagrams, bool) {
	d, ok := e.Wire.Receive(now)
	d.To = group
	return d, ok
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A world is a multicast feed in virtual time, whose numbers wrap at once.
type world struct {
	network   *vnet.Network
	hosts     []*vnet.Host // the sender's first
	adapters  []*rdma.Adapter
	sender    Sender
	receivers []Receiver
	got       []bytes.Buffer
}

func newWorld(t testing.TB, seed uint64, receivers int, damage netem.Faults) *world {
	damage.Seed = seed
	w := &world{network: vnet.New(seed), got: make([]bytes.Buffer, receivers)}
	random, injector, fail := rand.New(rand.NewPCG(seed, 0)), netem.New(damage), func(err error) { t.Fatal(err) }
	link := func() softroce.Wire {
		w.hosts = append(w.hosts, w.network.AddHost(vnet.Link{Delay: time.Duration(1+random.IntN(50)) * time.Microsecond}))
		return w.hosts[len(w.hosts)-1]
	}
	newAdapter := func(wire softroce.Wire) *rdma.Adapter {
		adapter := rdma.NewAdapter(softroce.New(wire, random), math.MaxInt64)
		t.Cleanup(func() { must(0, adapter.Close()) }) // its wire may be holding a packet back
		w.adapters = append(w.adapters, adapter)
		return adapter
	}
	terms := Terms{First: 1<<32 - 50, MTU: 1024, Group: verbs.Address{GID: group.Addr(), UDPPort: group.Port()}}
	var addresses []netip.AddrPort
	var endpoints []Endpoint
	w.sender = must(NewMulticastSender(newAdapter(speaker{link(), &addresses})))
	t.Cleanup(w.sender.Close)
	own := must(w.sender.Open(fail))
	for i := range receivers {
		wire := injector.Wrap(ear{link()})
		r := must(NewMulticastReceiver(newAdapter(wire), uint32(i)))
		t.Cleanup(r.Close)
		w.receivers, addresses, endpoints = append(w.receivers, r), append(addresses, wire.Addr()), append(endpoints, must(r.Open(fail)))
		must(0, r.Connect(terms, own, func(b []byte) error {
			_, err := w.got[i].Write(b)
			return err
		}))
	}
	must(0, w.sender.Connect(terms, endpoints, must(MulticastAbilities().Plan("", nil, ""))))
	return w
}

func (w *world) write(data []byte) {
	b := mem.Get(len(data))
	copy(b.Bytes(), data)
	w.sender.Write(b)
}

// step reports whether anything more can happen.
func (w *world) step() bool {
	deadline := cc.Never
	for _, adapter := range w.adapters {
		adapter.Receive(w.network.Now())
		adapter.Flush(w.network.Now())
		deadline = min(deadline, adapter.Deadline())
	}
	return w.network.Advance(deadline)
}

func TestSeededMulticast(t *testing.T) {
	held := mem.Held()
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			damage, receivers := netem.Faults{Loss: 0.02}, 3+4*int(seed/2%2)
			if seed%2 == 1 {
				damage = netem.Faults{Loss: 0.05, Duplicate: 0.02, Reorder: 0.05, Corrupt: 0.002, Mark: 0.05}
			}
			w, random, stream := newWorld(t, seed, receivers, damage), rand.New(rand.NewPCG(seed, 1)), make([]byte, 1<<20)
			must(rand.NewChaCha8([32]byte{byte(seed)}).Read(stream))
			for rest, delivered := stream, int64(0); delivered < int64(len(stream)); {
				if n := min(len(rest), 1+random.IntN(1<<random.IntN(17))); n > 0 {
					w.write(rest[:n])
					rest = rest[n:]
				}
				if !w.step() && len(rest) == 0 || w.network.Now().Sub(vnet.Start) > time.Minute {
					_, delivered = w.sender.Progress()
					if delivered < int64(len(stream)) {
						t.Fatalf("stuck after %d bytes", delivered)
					}
				}
				_, delivered = w.sender.Progress()
				for i := range w.got {
					if int64(w.got[i].Len()) < delivered {
						t.Fatalf("the sender let go of %d bytes, and receiver %d has %d", delivered, i, w.got[i].Len())
					}
				}
			}
			for i := range w.got {
				if !bytes.Equal(w.got[i].Bytes(), stream) {
					t.Errorf("receiver %d has other bytes", i)
				}
			}
			// One repair serves all who lost a packet, and little else is resent.
			stats, lostBySome := w.sender.Stats(), 1-math.Pow(1-damage.Loss, float64(receivers))
			if share := float64(stats.Retransmissions) / float64(stats.Packets); seed%2 == 0 && (share == 0 || share > 1.5*lostBySome) {
				t.Errorf("%.3f of the packets were repairs, and %.3f were lost somewhere", share, lostBySome)
			}
		})
	}
	if mem.Held() != held {
		t.Errorf("%d bytes of the pool were not released", mem.Held()-held)
	}
}

func TestMulticastFillsALongPath(t *testing.T) {
	const rate, half = cc.Rate(50e6 / 8), 1500 * time.Millisecond
	w := newWorld(t, 1, 3, netem.Faults{})
	for i, host := range w.hosts[1:] {
		host.SetLink(vnet.Link{
			Rate: rate, Queue: 200e3, Delay: time.Duration(2+4*i) * time.Millisecond, Jitter: 3 * time.Millisecond, Loss: 0.005,
		})
	}
	w.write(make([]byte, rate.BytesIn(2*half)))
	var delivered [2]int64
	for i := range delivered {
		for end := w.network.Now().Add(half); w.network.Now() < end && w.step(); {
			_, delivered[i] = w.sender.Progress()
		}
	}
	share, stats := cc.RateOf(cc.Bytes(delivered[1]-delivered[0]), half)/rate, w.sender.Stats()
	var dropped uint64
	for _, host := range w.hosts {
		dropped += host.Stats().Dropped
	}
	t.Logf("%.2f of the path, with %d packets dropped; %+v", share, dropped, stats)
	if share < 0.7 || stats.Retransmissions > dropped+stats.Packets/50 {
		t.Fail()
	}
}

func TestMergedReport(t *testing.T) {
	var a receiverSet
	a.register([]Endpoint{{Token: 1}, {Token: 2}, {Token: 3}})
	a.byToken[1].update(100, 10, &report{gap: true, echo: 22, marks: 2}, []byte{0b1111_0110, 0b1111})  // lacks 10 and 13
	a.byToken[2].update(110, 12, &report{gap: true, echo: 20, held: 5, marks: 7}, []byte{0b1111_1010}) // lacks 12 and 14
	a.byToken[3].update(120, 19, &report{echo: 20, held: 30}, nil)
	if a.byToken[3].update(130, 18, &report{echo: 19}, nil) {
		t.Error("an overtaken report was taken")
	}
	want := flow.Ack{Expected: 10, Gap: true, Selective: []byte{0b1110_0010, 0b1}, Echo: 20, Held: 95, Marks: 7}
	if got := a.merge(200); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// FuzzMulticast gives both ends of a feed in mid-transfer the same datagrams, each of
// which follows a byte with its size. They pass the checks of address and token, and
// must still do no harm.
func FuzzMulticast(f *testing.F) {
	const (
		nak    = "\x16\x5b\x04\x00\x00\x00\x00\x00\x00\xcf\xff\xff\xff\x05\x00\x00\x00\x00\x00\x00\x00\xfe\xff"
		ack    = "\x14\x5b\x08\x02\x00\x00\x00\x00\x00\xd2\xff\xff\xff\x07\x00\x00\x00\x10\x00\x00\x00"
		early  = "\x10\x5a\x01\x00\x00\xcf\xff\xff\xff\x02\x00\x00\x00late"
		filler = "\x10\x5a\x00\x00\x00\xce\xff\xff\xff\x01\x00\x00\x00data"
	)
	f.Add([]byte(nak+ack+nak), uint8(3))
	f.Add([]byte(early+early+filler), uint8(0))
	f.Fuzz(func(t *testing.T, script []byte, steps uint8) {
		held := mem.Held()
		t.Cleanup(func() {
			if mem.Held() > held {
				t.Errorf("%d bytes leaked", mem.Held()-held)
			}
		})
		w := newWorld(t, 1, 2, netem.Faults{})
		w.write(make([]byte, 8<<10))
		s, r := w.sender.(*multicastSender), w.receivers[0].(*multicastReceiver)
		for i := range 32 {
			w.step()
			if i < int(steps%8) || len(script) == 0 {
				continue
			}
			datagram := script[1:min(1+int(script[0]), len(script))]
			script = script[1+len(datagram):]
			s.receive(w.network.Now(), verbs.Datagram{Payload: datagram, SourceQP: s.receivers.states[0].QP})
			r.receive(w.network.Now(), verbs.Datagram{Payload: datagram, SourceQP: r.peer.QP, Marked: steps&8 != 0})
			if written, delivered := s.Progress(); delivered > written || len(r.early) > int(r.span) {
				t.Fatalf("%d bytes of %d were delivered, and %d packets are held", delivered, written, len(r.early))
			}
		}
	})
}
