package simhost

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/mcswitch"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// WriteSize is how much the sender of a [Replication] writes at a time.
const WriteSize = 8 << 10

// A Replication is an endless feed from one host to several.
type Replication struct {
	From *Host
	To   []*Host
	// Switch, from [NewSwitch], makes the copies of the protocol "switch". Those of
	// "multicast" are the network's to make, of what is sent to Group.
	Switch *Host
	Group  netip.AddrPort
	MTU    int
	Window cc.Bytes
	// Landed is told of the bytes that reach each of To.
	Landed func(member, n int)
	// Failed is told if an end stops working.
	Failed func(cause error)
}

// Replicate starts a feed, with no set-up on the network. It moves as its hosts have turns.
func Replicate(plan *Plan, spec Replication) (Flow, error) {
	r := &replication{Replication: spec, plan: plan, multicast: plan.protocol == "multicast"}
	if err := r.open(); err != nil {
		return nil, err
	}
	if err := r.connect(); err != nil {
		return nil, err
	}
	r.write = mem.Get(WriteSize)
	clear(r.write.Bytes())
	r.From.engine = feeding{r.From.engine, r}
	return r, nil
}

type replication struct {
	Replication
	plan      *Plan
	multicast bool
	sender    feed.Sender
	receivers []feed.Receiver
	terms     feed.Terms
	// source and endpoints describe the sender and the receivers.
	source    feed.Endpoint
	endpoints []feed.Endpoint
	write     *mem.Buffer
}

func (r *replication) open() (err error) {
	r.terms = feed.Terms{First: r.From.adapter.FirstSequence(), MTU: r.MTU}
	newSender := feed.NewSwitchSender
	if r.multicast {
		newSender = feed.NewMulticastSender
	}
	if r.sender, err = newSender(r.From.adapter); err != nil {
		return err
	}
	if r.source, err = r.sender.Open(r.Failed); err != nil {
		return err
	}
	for _, m := range r.To {
		var receiver feed.Receiver
		m.datagrams = r.multicast
		if r.multicast {
			receiver, err = feed.NewMulticastReceiver(m.adapter, m.random.Uint32())
		} else {
			receiver, err = feed.NewSwitchReceiver(m.adapter)
		}
		if err != nil {
			return err
		}
		endpoint, err := receiver.Open(r.Failed)
		if err != nil {
			return err
		}
		r.receivers, r.endpoints = append(r.receivers, receiver), append(r.endpoints, endpoint)
	}
	return nil
}

func (r *replication) connect() error {
	// The sender's peers are the receivers, and theirs is the sender, unless a switch
	// stands between.
	downstream, upstream := r.endpoints, func(int) feed.Endpoint { return r.source }
	if r.multicast {
		r.terms.Group = verbs.Address{GID: r.Group.Addr(), UDPPort: r.Group.Port()}
	} else {
		var peers []mcswitch.Endpoint
		for _, endpoint := range r.endpoints {
			peers = append(peers, endpoint.SwitchEndpoint())
		}
		route := r.Switch.replicator.Open(len(r.To))
		if err := route.Connect(r.source.SwitchEndpoint(), peers, roce.PSN(r.terms.First)); err != nil {
			return err
		}
		root, leaves := route.Ports()
		downstream, upstream = []feed.Endpoint{r.endpointOf(root)}, func(i int) feed.Endpoint { return r.endpointOf(leaves[i]) }
	}
	for i, receiver := range r.receivers {
		if err := receiver.Connect(r.terms, upstream(i), func(b []byte) error { r.Landed(i, len(b)); return nil }); err != nil {
			return err
		}
	}
	return r.sender.Connect(r.terms, downstream, r.plan.chosen)
}

func (r *replication) endpointOf(e mcswitch.Endpoint) feed.Endpoint {
	port := feed.EndpointOf(e)
	port.Window = r.Window
	return port
}

func (r *replication) Stats() cc.Stats { return r.sender.Stats() }

func (r *replication) Close() {
	r.From.engine = r.From.adapter
	r.sender.Close()
	for _, receiver := range r.receivers {
		receiver.Close()
	}
	r.write.Release()
}

// feeding is the sender's engine, with an application that keeps it supplied.
type feeding struct {
	engine
	*replication
}

func (f feeding) Flush(now cc.Time) {
	for written, delivered := f.sender.Progress(); written-delivered < 2*int64(f.Window); written += WriteSize {
		f.write.Retain()
		f.sender.Write(f.write)
	}
	f.engine.Flush(now)
}
