package mcswitch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/vnet"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// A node is a soft device with one standard RC queue pair.
type node struct {
	*softroce.Device
	cq verbs.CQ
	qp verbs.QP
	// done counts its completions. A receiver posts one receive at a time, at postAt.
	done   int
	buffer []byte
	postAt cc.Time
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Unmodified RC ends, through two switches, across a PSN wrap, with faults that each
// draws on its own, and with receivers that are often not ready.
func TestSeededReplication(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { replicate(t, seed) })
	}
}

func replicate(t *testing.T, seed uint64) {
	const messages, mtu, first = 40, 1024, 1<<24 - 50
	random, network := rand.New(rand.NewPCG(seed, 0)), vnet.New(seed)
	injector := netem.New(netem.Faults{Seed: seed, Loss: 0.02, Duplicate: 0.02, Reorder: 0.02 * random.Float64(), Corrupt: 0.002, Mark: 0.01})
	link := func() softroce.Wire {
		return network.AddHost(vnet.Link{Rate: 1e9, Delay: time.Duration(1+random.IntN(50)) * time.Microsecond})
	}
	var nodes []*node
	var ends []Endpoint
	for range 5 {
		wire := injector.Wrap(link())
		n := &node{Device: softroce.New(wire, random), buffer: make([]byte, 20<<10)}
		n.cq = must(n.NewCQ(2 * messages))
		n.qp = must(n.NewQP(verbs.QPConfig{Type: verbs.RC, CQ: n.cq, Limits: verbs.Limits{SendDepth: messages, RecvDepth: 1}}))
		nodes, ends = append(nodes, n), append(ends, Endpoint{wire.Addr(), n.qp.Num()})
	}
	sender, receivers := nodes[0], nodes[1:]

	switches := []*Switch{New(link(), random), New(link(), random)}
	upper, lower := switches[0].Open(3), switches[1].Open(2)
	entry, upperLeaves := upper.Ports()
	lowerRoot, lowerLeaves := lower.Ports()
	must(0, upper.Connect(ends[0], []Endpoint{ends[1], ends[2], lowerRoot}, first))
	must(0, lower.Connect(upperLeaves[2], ends[3:], first))
	for i, port := range []Endpoint{entry, upperLeaves[0], upperLeaves[1], lowerLeaves[0], lowerLeaves[1]} {
		must(0, nodes[i].qp.Connect(verbs.Connection{
			Remote: verbs.Address{GID: port.Address.Addr(), UDPPort: port.Address.Port()}, RemoteQP: port.QP,
			SendPSN: first, RecvPSN: first, MTU: mtu, Retries: verbs.Forever, RNRRetries: verbs.Forever,
			Flow: verbs.Flow{Path: cc.Path{MaxWindow: 32 * mtu}},
		}))
	}

	var sent [messages][]byte
	for i := range sent {
		sent[i] = make([]byte, 1+random.IntN(len(sender.buffer)))
		must(rand.NewChaCha8([32]byte{byte(seed), byte(i)}).Read(sent[i]))
		must(sender.qp.PostSend([]verbs.Send{{Gather: []verbs.SGE{{Data: sent[i]}}, Signaled: true}}))
	}
	var completions [messages]verbs.Completion
	for sender.done < messages {
		now, deadline := network.Now(), cc.Never
		for _, s := range switches {
			s.Receive(now)
			deadline = min(deadline, s.Deadline())
		}
		for _, n := range append(receivers[:4:4], sender) {
			if n != sender && now >= n.postAt {
				must(n.qp.PostRecv([]verbs.Recv{{Into: verbs.SGE{Data: n.buffer}}}))
				n.postAt = cc.Never
			}
			n.Receive(now)
			for _, c := range completions[:must(n.cq.Poll(completions[:]))] {
				if c.Status != verbs.Success || n != sender && !bytes.Equal(n.buffer[:c.Length], sent[n.done]) {
					t.Fatalf("message %d ended as %+v", n.done, c)
				}
				n.done, n.postAt = n.done+1, now.Add(time.Duration(random.IntN(600))*time.Microsecond)
			}
			n.Flush(now)
			deadline = min(deadline, n.Deadline())
			if n != sender {
				deadline = min(deadline, n.postAt)
			}
		}
		for i, r := range receivers {
			if r.done < sender.done {
				t.Fatalf("the sender was told of %d messages, and receiver %d has %d", sender.done, i, r.done)
			}
		}
		if !network.Advance(deadline) && sender.done < messages || network.Now().Sub(vnet.Start) > time.Minute {
			t.Fatalf("stuck after %d messages", sender.done)
		}
	}
	if c, stats := switches[0].Counters(), sender.qp.Stats(); c.Spared == 0 || stats.Retransmissions == 0 {
		t.Errorf("nothing was resent to some receivers alone: %+v, %+v", c, stats)
	}
}
