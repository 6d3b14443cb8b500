package sim

import (
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// startReplication feeds the replicas from host 0. Each replica is a flow of the world's, and
// the first stands for the sender's counts.
func (w *world) startReplication() {
	// The replicas are the last hosts, and so the furthest; a switch's engine follows them.
	end := w.last() + 1
	if w.cfg.Mode == "switch" {
		end--
	}
	var members []fabric.Address
	for i := range fabric.Address(w.cfg.Replicas) {
		members = append(members, end-1-i)
	}
	if w.cfg.Mode == "fanout" {
		for _, member := range members {
			w.startFlow(0, member, endless)
		}
		return
	}
	root := w.machine(0)
	r := simhost.Replication{
		From: root.engine, MTU: w.cfg.MTU, Window: w.cfg.Window,
		Landed: func(member, n int) { w.flows[member].landed(n) }, Failed: w.fail,
	}
	for _, member := range members {
		r.To = append(r.To, w.addFlow(0, member, endless).to.engine)
	}
	if w.cfg.Mode == "multicast" {
		w.group, r.Group = w.net.NewGroup(0, members), groupAddr
	} else {
		r.Switch = w.newMachine(w.last(), simhost.NewSwitch).engine
	}
	feed, err := simhost.Replicate(w.plan, r)
	if w.check(err) {
		w.flows[0].conn = feed
		root.turn()
	}
}
