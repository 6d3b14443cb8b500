package sim

import (
	"errors"
	"iter"
	"slices"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

func (c *Config) checkReplication() error {
	switch {
	case c.Mode == "switch" && !c.isOneOf("star"):
		return errors.New("--mode switch puts the replicating engine in the one switch of a star; choose that --topology, or another mode")
	case c.Mode == "switch" && c.Recovery != "" && c.Recovery != "gbn":
		return errors.New("the replicating switch has no other --recovery; choose gbn, or another --mode")
	case c.Mode == "multicast" && c.Fabric == "portfc":
		return errors.New("portfc queues a packet for one output, and so cannot carry multicast; choose another --fabric or --mode")
	}
	return nil
}

// replicate feeds the replicas from host 0. Each replica is a flow of the world's.
func (w *world) replicate() iter.Seq[flow] {
	// The replicas are the last hosts, and so the furthest; a switch's engine follows them.
	end := w.last() + 1
	if w.cfg.Mode == "switch" {
		end--
	}
	flows, members := make([]flow, w.cfg.Replicas), make([]fabric.Address, w.cfg.Replicas)
	for i := range flows {
		members[i] = end - 1 - fabric.Address(i)
		flows[i] = flow{to: members[i], size: endless, group: i}
	}
	if w.cfg.Mode == "fanout" {
		return slices.Values(flows)
	}
	p := w.model.(*packets)
	root := p.machine(0)
	r := simhost.Replication{
		From: root.engine, MTU: w.cfg.MTU, Window: w.cfg.Window,
		Landed: func(member, n int) { flows[member].delivered += int64(n) }, Failed: w.fail,
	}
	for i, member := range members {
		w.add(&flows[i])
		r.To = append(r.To, p.machine(member).engine)
	}
	if w.cfg.Mode == "multicast" {
		p.group, r.Group = w.net.NewGroup(0, members), groupAddr
	} else {
		r.Switch = p.newMachine(w.last(), simhost.NewSwitch).engine
	}
	feed, err := simhost.Replicate(w.classes[0].plan, r)
	if w.check(err) {
		p.lasting = append(p.lasting, feed)
		root.turn()
	}
	return noFlows
}
