// Package simhost runs the product's own protocol engines on the hosts of a simulated
// network. The simulator supplies the wires and the clock. Nothing here does I/O, starts
// a goroutine or takes a lock, so each host belongs to one thread at a time.
package simhost

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/mcswitch"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A Wire is a host's link to the network.
type Wire interface {
	softroce.Wire
	// Idle reports whether a packet that is sent now would leave at once.
	Idle() bool
}

// A Config describes a host.
type Config struct {
	Wire   Wire
	Random *rand.Rand
	// NIC makes it acknowledge every packet, keep time exactly, and take one packet from
	// each flow in turn. Its loss timers stay the product's own.
	NIC bool
	// FrameTime is how long the largest packet takes to leave a NIC.
	FrameTime time.Duration
	// SkipICRC saves the time of computing and checking each packet's CRC. All hosts must
	// agree on it, and a replicating switch cannot do without.
	SkipICRC bool
}

// An engine is a device or a replicating switch.
type engine interface {
	Receive(now cc.Time) bool
	Flush(now cc.Time)
	Deadline() cc.Time
}

// A Host runs an engine on a wire, as a poller does on a socket.
type Host struct {
	// lines are what Warm fetches, and warmed counts its calls.
	lines  heap.Lines
	warmed uint

	wire   timedWire
	engine engine
	random *rand.Rand
	// A host has either an adapter or a replicator.
	adapter    *rdma.Adapter
	device     *softroce.Device
	replicator *mcswitch.Switch
	// burst is what wire.timing.Burst is while the link is free.
	burst int
	// datagrams says that the host receives a multicast feed. An acknowledgement looks like data
	// there, and is told from it by leaving while no data may.
	datagrams bool
	// hasLinks says that it has those of ud.
	hasLinks bool
	// ports has the source port of each connection, by what its packets name at the other end.
	ports idmap.Map[uint32, uint16]
}

type timedWire struct {
	Wire
	skipICRC bool
	timing   flow.Timing
}

// Simulated is what a soft device asks of its wire.
func (w *timedWire) Simulated() (softroce.Wire, *flow.Timing, bool) {
	return w.Wire, &w.timing, w.skipICRC
}

func newHost(c Config) *Host {
	t := flow.Software
	if c.NIC {
		t.AckDelay, t.AckAllowance, t.PacerQuantum, t.PromptBytes, t.Burst = 0, 0, 0, 1, 1
		t.PacerSlack = max(2*c.FrameTime, 2*time.Nanosecond)
	}
	return &Host{wire: timedWire{c.Wire, c.SkipICRC, t}, random: c.Random, burst: t.Burst}
}

// New returns a host that has a soft device.
func New(c Config) *Host {
	h := newHost(c)
	h.device = softroce.New(&h.wire, h.random)
	h.adapter = rdma.NewAdapter(h.device, 0)
	h.adapter.FirstSequence, h.adapter.Epoch, h.adapter.Timing = h.random.Uint32, h.random.Uint32, &h.wire.timing
	h.engine = h.adapter
	return h
}

// NewSwitch returns a host that runs the replicating switch.
func NewSwitch(c Config) *Host {
	h := newHost(c)
	h.replicator = mcswitch.New(&h.wire, h.random)
	h.engine = h.replicator
	return h
}

// Turn takes what has arrived, sends what may leave, and returns when the next turn is due.
// Data leaves only while the link is free. So a flow's timestamps and its controller see
// the time when a packet really leaves, and a pause reaches the engine.
func (h *Host) Turn(now cc.Time) (deadline cc.Time) {
	h.engine.Receive(now)
	idle := h.wire.Idle()
	if !idle || h.datagrams {
		h.wire.timing.Burst = 0
		h.engine.Flush(now)
	}
	if idle {
		h.wire.timing.Burst = h.burst
		h.engine.Flush(now)
	}
	return h.engine.Deadline()
}

// Warm brings the host into the processor's cache, which makes its next turns quicker if many others have had theirs.
func (h *Host) Warm() {
	// Listing costs as much as many turns, so a host that has few goes without.
	const listFirst, listEvery = 4, 64
	h.lines.Prefetch()
	if h.device == nil {
		return
	}
	for port := range h.ports.Recent() {
		heap.Prefetch(port)
	}
	h.device.Warm()
	h.warmed++
	if h.warmed%listEvery == listFirst {
		h.listLines()
	}
}

// listLines lists what lasts longer than a connection.
func (h *Host) listLines() {
	h.lines = h.lines[:0]
	h.lines.Add(h)
	h.lines.Add(h.device)
	h.adapter.ListLines(&h.lines)
	slices.Sort(h.lines)
	h.lines = slices.Compact(h.lines)
}

// IsControl reports whether the packet that h is sending carries no data.
func (h *Host) IsControl(packet []byte) bool {
	opcode := roce.Opcode(packet[0])
	if opcode == roce.UDSendOnly && h.hasLinks {
		return packet[kindOffset] != kindChunk
	} else if opcode == roce.UDSendOnly {
		return h.wire.timing.Burst == 0
	}
	return !opcode.IsSend() && !(opcode ^ roce.Extended).IsSend()
}

// SourcePort returns that of the connection whose packet h is sending, or 0 if it is of none.
// A NIC gives each queue pair its own, so that two hosts' connections take different routes.
func (h *Host) SourcePort(packet []byte) uint16 {
	key := roce.ParseBTH(packet).DestQP
	if roce.Opcode(packet[0]) == roce.UDSendOnly && h.hasLinks {
		key = binary.LittleEndian.Uint32(packet[epochOffset:])
	}
	if port := h.ports.Get(key); port != nil {
		return *port
	}
	return 0
}
