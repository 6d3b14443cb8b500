package cctest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	_ "github.com/verbatim-rpc/verbatim/transports/rc" // for rdma.Protocols
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	mbps cc.Rate = 1e6 / 8
	gbps cc.Rate = 1e9 / 8

	us = time.Microsecond
	ms = time.Millisecond

	maxWindow = 2 << 20
	// packetsPerMessage is small, since goodput is counted in whole messages.
	packetsPerMessage = 4
)

// A scenario is senders that never run dry, each on a soft device of its own,
// and one receiver whose link is the bottleneck.
type scenario struct {
	seed       uint64 // by default 1
	bottleneck vnet.Link
	// access is the senders' rate, by default four times the bottleneck's.
	access   cc.Rate
	mtu      int
	senders  int
	recovery string // by default irn, but for the default controller and its rival
	params   cc.Params
	// rivals, if set, names each sender's controller in place of the one that is run.
	rivals []string
	loss   float64
	// telemetry has the bottleneck record hops. routes, if set, lie before it.
	telemetry bool
	routes    []route

	// stagger is the time from one sender's start to the next.
	stagger time.Duration
	// After the last start comes warmUp, and then measure, which is what counts.
	warmUp, measure time.Duration
	// away, if set, is how long a host leaves its device alone after serving it.
	away func(*rand.Rand) time.Duration
}

// An outcome describes the measured part of a run.
type outcome struct {
	// utilisation is goodput over the bottleneck's rate; headers take 1 to 3%.
	utilisation float64
	// imbalance is the fastest sender's goodput over the slowest's.
	imbalance float64
	jain      float64
	// first is the first sender's part of the utilisation.
	first float64
	queue cc.Bytes // the mean
	// resent is the share of packets that were retransmissions.
	resent float64
}

func (o outcome) String() string {
	return fmt.Sprintf("utilisation %.3f, imbalance %.2f, Jain %.3f, queue %d, resent %.3f",
		o.utilisation, o.imbalance, o.jain, o.queue, o.resent)
}

type node struct {
	device *softroce.Device
	cq     verbs.CQ
	// awayUntil is when the host next looks at its device.
	awayUntil cc.Time
	// completed reposts the request of a completion.
	completed func(verbs.Completion)
}

type sender struct {
	qp       verbs.QP
	post     func()
	messages int
}

type rig struct {
	scenario
	t       *testing.T
	random  *rand.Rand
	network *vnet.Network
	nodes   []*node
	flows   []*sender
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s scenario) run(t *testing.T, controller string) outcome {
	t.Helper()
	seed := cmp.Or(s.seed, 1)
	r := &rig{scenario: s, t: t, random: rand.New(rand.NewPCG(seed, 0)), network: vnet.New(seed)}
	port := r.network.AddHost(s.bottleneck)
	var wire softroce.Wire = port
	if s.telemetry {
		wire = &recording{Host: port, rate: s.bottleneck.Rate}
	}
	if s.loss > 0 {
		wire = netem.New(netem.Faults{Seed: seed, Loss: s.loss}).Wrap(wire)
	}
	receiver := r.addNode(wire)
	sinks := make([]verbs.QP, s.senders)
	buffer := make([]byte, packetsPerMessage*s.mtu)
	receiver.completed = func(c verbs.Completion) {
		must(sinks[c.ID].PostRecv([]verbs.Recv{{ID: c.ID, Into: verbs.SGE{Data: buffer}}}))
	}
	for i := range sinks {
		sinks[i] = r.addSender(cmp.Or(append(s.rivals, make([]string, s.senders)...)[i], controller), receiver)
		for range 2 * r.depth() {
			receiver.completed(verbs.Completion{ID: uint64(i)})
		}
	}

	for i, f := range r.flows {
		if i > 0 {
			r.advance(s.stagger)
		}
		for range r.depth() {
			f.post()
		}
	}
	r.advance(s.warmUp)
	port.ResetStats()
	sentBefore, resentBefore := r.packets()
	for _, f := range r.flows {
		f.messages = 0
	}
	r.advance(s.measure)
	sent, resent := r.packets()

	o := r.shares()
	o.queue = port.Stats().MeanQueue
	o.resent = (resent - resentBefore) / (sent - sentBefore)
	t.Log(o)
	return o
}

// depth is how many messages a sender keeps posted: more than can be in flight.
func (r *rig) depth() int { return maxWindow/(packetsPerMessage*r.mtu) + 16 }

func (r *rig) addNode(wire softroce.Wire) *node {
	device := softroce.New(wire, rand.NewPCG(r.random.Uint64(), 0))
	n := &node{device: device, cq: must(device.NewCQ(1 << 20))}
	r.nodes = append(r.nodes, n)
	return n
}

// addSender connects a new host to the receiver, and returns the receiver's end.
func (r *rig) addSender(controller string, receiver *node) verbs.QP {
	var wire softroce.Wire = r.network.AddHost(vnet.Link{Rate: cmp.Or(r.access, 4*r.bottleneck.Rate), Delay: r.bottleneck.Delay})
	if r.routes != nil {
		wire = &routed{Wire: wire, routes: r.routes}
	}
	n := r.addNode(wire)
	limits := verbs.Limits{SendDepth: r.depth() + 1, RecvDepth: 2*r.depth() + 1}
	source := must(n.device.NewQP(verbs.QPConfig{Type: verbs.RC, CQ: n.cq, Limits: limits}))
	sink := must(receiver.device.NewQP(verbs.QPConfig{Type: verbs.RC, CQ: receiver.cq, Limits: limits}))

	soft := rdma.Kind{Soft: true}
	scheme := "irn"
	if controller == cc.Default || controller == tcpLike {
		scheme = ""
	}
	plan := must(rdma.Protocols["rc"].Abilities(soft, soft).Plan(controller, r.params, cmp.Or(r.recovery, scheme)))
	path := cc.Path{MTU: cc.Bytes(r.mtu), RTT: 4*r.bottleneck.Delay + 50*us, MaxWindow: maxWindow}
	connect := func(qp, remote verbs.QP, at *node) {
		err := qp.Connect(verbs.Connection{
			Remote: at.device.Info().Address, RemoteQP: remote.Num(), MTU: r.mtu, Retries: verbs.Forever,
			Flow: must(plan.Flow(path, true)),
		})
		if err != nil {
			r.t.Fatal(err)
		}
	}
	connect(source, sink, receiver)
	connect(sink, source, n)

	send := []verbs.Send{{Gather: []verbs.SGE{{Data: make([]byte, packetsPerMessage*r.mtu)}}, Signaled: true}}
	f := &sender{qp: source, post: func() { must(source.PostSend(send)) }}
	n.completed = func(verbs.Completion) {
		f.messages++
		f.post()
	}
	r.flows = append(r.flows, f)
	return sink
}

func (r *rig) advance(d time.Duration) {
	for end := r.network.Now().Add(d); r.network.Now() < end; {
		now, deadline := r.network.Now(), end
		for _, n := range r.nodes {
			due := max(n.device.Deadline(), n.awayUntil)
			if due <= now {
				r.serve(n, now)
				due = max(n.device.Deadline(), n.awayUntil)
			}
			deadline = min(deadline, due)
		}
		r.network.Advance(deadline)
	}
}

func (r *rig) serve(n *node, now cc.Time) {
	var completions [16]verbs.Completion
	for more := true; more; {
		more = n.device.Receive(now)
		for _, c := range completions[:must(n.cq.Poll(completions[:]))] {
			if c.Status != verbs.Success {
				r.t.Fatalf("a request failed: %v", c.Status)
			}
			n.completed(c)
			more = true
		}
		n.device.Flush(now)
	}
	// Without jitter, senders lock into phases in which one takes all the drops.
	away := time.Duration(r.random.Int64N(int64(2 * r.bottleneck.Rate.TimeFor(cc.Bytes(r.mtu)))))
	if r.away != nil {
		away = r.away(r.random)
	}
	n.awayUntil = now.Add(away)
}

func (r *rig) packets() (sent, resent float64) {
	for _, f := range r.flows {
		stats := f.qp.Stats()
		sent += float64(stats.Packets)
		resent += float64(stats.Retransmissions)
	}
	return sent, resent
}

func (r *rig) shares() outcome {
	var shares []float64
	var sum, squares float64
	for _, f := range r.flows {
		share := float64(cc.RateOf(cc.Bytes(f.messages*packetsPerMessage*r.mtu), r.measure) / r.bottleneck.Rate)
		shares = append(shares, share)
		sum += share
		squares += share * share
	}
	return outcome{
		utilisation: sum, first: shares[0] / sum, imbalance: slices.Max(shares) / slices.Min(shares),
		jain: sum * sum / (float64(len(shares)) * squares),
	}
}
