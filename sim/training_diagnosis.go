package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/diagnosis"
	"github.com/verbatim-rpc/verbatim/internal/snapshot"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
)

// A Diagnosis sets the analyser's first answer beside the truth.
type Diagnosis struct {
	// Injected and Blamed are a fault and its place, as in "slow-host rank 3", or "none". They are
	// equal if the answer is right.
	Injected string   `json:"injected"`
	Blamed   string   `json:"blamed"`
	Sentence string   `json:"sentence"`
	Evidence []string `json:"evidence,omitempty"`
}

// linkCounters are what switches and NICs count, by the numbers of their ports.
type linkCounters struct {
	ports    []*fabric.Port
	links    []portCounters
	lookedAt time.Duration
}

type portCounters struct {
	packets, errors, marks uint64
	waited, paused         time.Duration
}

func countLinks(n *fabric.Network) *linkCounters {
	c := &linkCounters{ports: make([]*fabric.Port, n.PortCount()), links: make([]portCounters, n.PortCount())}
	for _, p := range n.Ports() {
		c.ports[p.Number()], c.ports[p.Peer().Number()] = p, p.Peer()
	}
	n.SetTap(func(_ *fabric.Packet, out *fabric.Port, marked, lost bool) {
		l := &c.links[out.Number()]
		l.packets, l.waited = l.packets+1, l.waited+out.Link().Rate.TimeFor(out.Queue())
		if marked {
			l.marks++
		}
		if lost {
			l.errors++
		}
	})
	return c
}

func (c *linkCounters) lookAtPauses(now time.Duration) {
	const every = 7 * time.Microsecond
	if now-c.lookedAt < every {
		return
	}
	for i, p := range c.ports {
		if p.Paused() {
			c.links[i].paused += now - c.lookedAt
		}
	}
	c.lookedAt = now
}

func (c *linkCounters) read() (links []snapshot.Link) {
	for i, p := range c.ports {
		l := c.links[i]
		links = append(links, snapshot.Link{
			From: p.Owner(), To: p.Peer().Owner(), ToHost: p.Peer().OnHost(), Packets: l.packets, Errors: l.errors, Marks: l.marks,
			Paused: float64(l.paused) / float64(max(c.lookedAt, 1)), Wait: l.waited / time.Duration(max(l.packets, 1)),
		})
	}
	return links
}

// observe returns what a rank's process and the fabric's telemetry would tell of it. A dead one tells nothing.
func (t *training) observe(r *trainer) *snapshot.Process {
	if r.machine.stopped {
		return nil
	}
	seen := snapshot.Rank{Rank: r.number, Ranks: len(t.trainers), Operations: slices.Clone(r.operations), Idle: t.now - r.since}
	if r.busy() {
		seen.Operations[len(seen.Operations)-1].Took, seen.Idle = seen.Idle, 0
	}
	to := t.next(r.number).number
	stats, landing := r.conn.Stats(), r.landing
	landing.add(int64(r.sending.bytes-landing.bytes), t.now)
	f := snapshot.Flow{
		To: to, Latency: time.Duration((landing.byteNanoseconds - r.sending.byteNanoseconds) / max(r.sending.bytes, 1)),
		Traffic: snapshot.Traffic{RTT: stats.RTT, Packets: stats.Packets, Retransmissions: stats.Retransmissions, Timeouts: stats.Timeouts, Marks: stats.Marks},
	}
	for _, p := range r.path {
		f.Path = append(f.Path, p.Number())
	}
	seen.Flows = []snapshot.Flow{f}
	return &snapshot.Process{Ranks: []snapshot.Rank{seen}}
}

func (t *training) report(r *Result) {
	const slowShare = 200
	in := diagnosis.Input{Links: t.counters.read(), Forecast: t.forecast, Slow: t.compute / slowShare}
	for _, trainer := range t.trainers {
		in.Sources = append(in.Sources, diagnosis.Source{Name: diagnosis.RankName(trainer.number), Now: t.observe(trainer)})
	}
	found := diagnosis.Analyse(in).Finding
	switch found.Cause {
	case diagnosis.LateRank:
		found.Cause = "slow-host"
	case diagnosis.None:
		found.Evidence = nil // a line for each rank
	}
	r.Diagnosis = &Diagnosis{t.injected, strings.TrimSpace(string(found.Cause) + " " + found.Blamed), found.Sentence, found.Evidence}
	r.Ranks, r.Time = len(t.trainers), microseconds(t.now)
	for _, trainer := range t.trainers {
		trainer.machine.host.Pause(false) // a storm is no deadlock
	}
}
