package sim

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/mcswitch"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const writeSize = 8 << 10

// A replication is one feed from host 0. Each replica is a flow of the world's, and
// the first stands for the sender's counts.
type replication struct {
	*world
	sender    feed.Sender
	receivers []feed.Receiver
	terms     feed.Terms
	// source and stations describe the sender and the receivers.
	source   feed.Station
	stations []feed.Station
	write    *mem.Buffer
}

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
	r := &replication{world: w, write: mem.Get(writeSize)}
	clear(r.write.Bytes())
	if w.check(r.open(members)) && w.check(r.connect(members)) {
		w.flows[0].conn = r
		root := w.machine(0)
		root.engine = feeding{root.engine, r}
		root.turn()
	}
}

func (r *replication) open(members []fabric.Address) (err error) {
	root, fail := r.machine(0), func(cause error) { r.check(cause) }
	r.terms = feed.Terms{First: root.hub.FirstSequence(), MTU: r.cfg.MTU}
	newSender := feed.NewSwitchSender
	if r.cfg.Mode == "multicast" {
		newSender = feed.NewMulticastSender
	}
	if r.sender, err = newSender(root.hub); err != nil {
		return err
	}
	if r.source, err = r.sender.Open(fail); err != nil {
		return err
	}
	for _, member := range members {
		m := r.addFlow(0, member, endless).to
		var receiver feed.Receiver
		if m.datagrams = r.cfg.Mode == "multicast"; m.datagrams {
			receiver, err = feed.NewMulticastReceiver(m.hub, m.random.Uint32())
		} else {
			receiver, err = feed.NewSwitchReceiver(m.hub)
		}
		if err != nil {
			return err
		}
		station, err := receiver.Open(fail)
		if err != nil {
			return err
		}
		r.receivers, r.stations = append(r.receivers, receiver), append(r.stations, station)
	}
	return nil
}

func (r *replication) connect(members []fabric.Address) error {
	// The sender's peers are the receivers, and theirs is the sender, unless a switch
	// stands between.
	downstream, upstream := r.stations, func(int) feed.Station { return r.source }
	if r.cfg.Mode == "multicast" {
		r.group = r.net.NewGroup(0, members)
		r.terms.Group = verbs.Address{GID: groupAddr.Addr(), UDPPort: groupAddr.Port()}
	} else {
		m := r.newMachine(r.last())
		engine := mcswitch.New(&m.wire, m.random)
		m.engine = engine
		var peers []mcswitch.Endpoint
		for _, station := range r.stations {
			peers = append(peers, station.Endpoint())
		}
		route := engine.Open(len(members))
		if err := route.Connect(r.source.Endpoint(), peers, roce.PSN(r.terms.First)); err != nil {
			return err
		}
		root, leaves := route.Ports()
		downstream, upstream = []feed.Station{r.stationOf(root)}, func(i int) feed.Station { return r.stationOf(leaves[i]) }
	}
	for i, receiver := range r.receivers {
		t := r.flows[i]
		if err := receiver.Connect(r.terms, upstream(i), func(b []byte) error { t.landed(len(b)); return nil }); err != nil {
			return err
		}
	}
	return r.sender.Connect(r.terms, downstream, r.plan)
}

func (r *replication) stationOf(e mcswitch.Endpoint) feed.Station {
	port := feed.StationOf(e)
	port.Window = r.cfg.Window
	return port
}

func (r *replication) stats() cc.Stats { return r.sender.Stats() }
func (*replication) close()            {}

// feeding is the sender's engine, with an application that keeps it supplied.
type feeding struct {
	engine
	*replication
}

func (f feeding) Flush(now cc.Time) {
	for written, delivered := f.sender.Progress(); written-delivered < 2*int64(f.cfg.Window); written += writeSize {
		f.write.Retain()
		f.sender.Write(f.write)
	}
	f.engine.Flush(now)
}
