package sim

import (
	"encoding/binary"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// backlogPackets is how many may wait in each lane of a host. The fabric has not accepted those that find it full.
const backlogPackets = 16

var loadScenario = &Scenario{
	Name: "load", Summary: "Bare packets in a pattern, and how much of that load the fabric accepts",
	flags: "traffic load weights hot-share shift", ignores: "cc recovery transport model ack-loss ecn-min ecn-max ecn-chance host window tuning",
	adjust: func(c *Config) {
		c.Topology, c.Hosts, c.Rate, c.Delay, c.Duration = "dragonfly", 64, 100*Gbps, 100*time.Nanosecond, 500*time.Microsecond
		c.Fabric, c.Routing, c.PortBuffer, c.Controller = "credit", "minimal", 96e3, "none"
		c.Pattern, c.Load, c.HotShare = "uniform", 1, 0.25
	},
	check: func(c *Config) error {
		return errors.Join(oneOf("traffic", c.Pattern), within("hot-share", c.HotShare, 0, 1), within("shift", c.Shift, 0, maxHosts),
			within("weights, in number,", len(c.Weights), 0, fabric.MaxLanes))
	},
	hosts:        func(*Config) int { return 2 },
	needsPackets: true,
	traffic:      (*world).inject,
}

// An injection is the model of the scenario load. It runs no engines.
type injection struct {
	w *world
	// Packets are offered from began to end, and those that arrive from middle on are measured.
	began, middle, end cc.Time
	// A packet has size bytes in its datagram.
	size    int32
	classes int
	// A host offers a packet in each slot, of so many nanoseconds, by this chance.
	slot, chance float64
	// senders counts the hosts that send, and victims those of them that are not a hotspot's.
	senders, victims int
	// tallies are by partition.
	tallies []*tally
}

// A source is a host of an injection.
type source struct {
	*injection
	host   *fabric.Host
	tally  *tally
	random *rand.Rand
	target
	// due is the time of its next packet, in nanoseconds since the injection began.
	due float64
}

func (w *world) inject() iter.Seq[flow] {
	c, hosts, began := w.cfg, w.net.Hosts(), w.net.Now()
	in := &injection{
		w: w, began: began, middle: began.Add(c.Duration / 2), end: began.Add(c.Duration),
		size: int32(c.MTU + simhost.HeaderSize), classes: max(len(c.Weights), 1), chance: c.Load / math.Ceil(c.Load),
	}
	in.slot = in.packetTime() / math.Ceil(c.Load)
	for range w.net.Partitions() {
		in.tallies = append(in.tallies, &tally{classes: make([]int64, in.classes)})
	}
	targets, err := w.targets()
	if !w.check(err) {
		return noFlows
	}
	for i, h := range hosts {
		s := &source{injection: in, host: h, tally: in.tallies[h.Partition().Index()], target: targets[i]}
		h.Attach(s)
		if s.count == 0 {
			continue
		}
		in.senders++
		if !s.hot {
			in.victims++
		}
		s.random = rand.New(rand.NewPCG(c.Seed, firstHostStream+uint64(i)))
		s.due = -in.slot * s.random.Float64()
		s.await()
	}
	w.model = in
	return noFlows
}

// packetTime is the nanoseconds that a packet takes of a host's link.
func (in *injection) packetTime() float64 {
	return float64(in.size+fabric.Overhead) / float64(in.w.cfg.Rate) * float64(time.Second)
}

// await skips to the next slot in which the host has a packet.
func (s *source) await() {
	s.due += s.slot * (1 + math.Floor(s.random.ExpFloat64()/-math.Log1p(-s.chance)))
	if s.due < float64(s.end-s.began) {
		s.host.Partition().At(s.began.Add(time.Duration(s.due)), s)
	}
}

// Fire offers a packet, which carries its class, whether it is a hotspot's, and the time.
func (s *source) Fire() {
	p, class, hot := s.host.NewPacket(), 0, byte(1)
	if !s.hot {
		class, hot = s.random.IntN(s.classes), 0
	}
	p.To, p.Size = s.draw(p.From, s.random), s.size
	p.Data = binary.BigEndian.AppendUint64(append(p.Data, byte(class), hot), uint64(s.host.Partition().Now()))
	s.host.Offer(p, class, backlogPackets*cc.Bytes(s.size+fabric.Overhead))
	s.await()
}

// Receive implements fabric.Endpoint.
func (s *source) Receive(p *fabric.Packet) {
	s.tally.arrived++
	now := s.host.Partition().Now()
	if now <= s.middle {
		return
	}
	latency := now.Sub(cc.Time(binary.BigEndian.Uint64(p.Data[2:])))
	s.tally.all.add(latency)
	if p.Data[1] == 0 {
		s.tally.victims.add(latency)
		s.tally.classes[p.Data[0]]++
	}
}

// Idle implements fabric.Endpoint.
func (*source) Idle() {}

func (*injection) open(*flow, fabric.Path)           {}
func (*injection) headway() (mark uint64, hope bool) { return 0, false }
func (in *injection) advance(until time.Duration)    { in.w.net.RunUntil(in.began.Add(until)) }

func (in *injection) settle() {
	in.w.landedBy[0] = 0
	for _, t := range in.tallies {
		in.w.landedBy[0] += t.arrived * int64(in.w.cfg.MTU)
	}
}
