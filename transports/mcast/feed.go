package mcast

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const minMTU = 256

// An Endpoint describes one end of a feed to its peers. It travels as JSON.
type Endpoint feed.Endpoint

// Check refuses an endpoint that no honest peer offers.
func (e Endpoint) Check() error {
	if e.MTU < minMTU || e.MTU&(e.MTU-1) != 0 {
		return fmt.Errorf("it offered an MTU of %d", e.MTU)
	}
	return nil
}

// Terms are what all ends of a feed agree on. They travel as JSON.
type Terms feed.Terms

// FeedOptions say how an end of a feed opens its device.
type FeedOptions struct {
	Mode    Mode
	Options transports.Options
	// Transports are those of the end's connections, whose devices it shares.
	Transports []transports.Transport
}

func (o FeedOptions) check() error {
	if o.Mode != Switched && o.Mode != Multicast {
		return fmt.Errorf("the mode %.32q is unknown here", o.Mode)
	}
	return nil
}

// A leasedEnd is one end of a feed, and the device that it runs on.
type leasedEnd[E feed.End] struct {
	lease    rdma.Lease
	end      E
	endpoint feed.Endpoint
	failed   chan error
}

func (t *leasedEnd[E]) open(o FeedOptions, need rdma.Need, newEnd func(*rdma.Adapter) (E, error)) error {
	lease, err := rdma.NewLease(o.Transports, need)
	if err != nil {
		return err
	}
	end, err := newEnd(lease.Adapter)
	if err != nil {
		lease.Release()
		return err
	}
	t.lease, t.end = lease, end
	lease.Driver.Do(func() { t.endpoint, err = end.Open(func(cause error) { report(t.failed, cause) }) })
	return err
}

func (t *leasedEnd[E]) close() {
	if t.lease.Driver != nil {
		t.lease.Driver.Do(t.end.Close)
		t.lease.Release()
	}
}

// report keeps the first cause of a failure.
func report(failed chan<- error, cause error) {
	select {
	case failed <- cause:
	default:
	}
}

// needOf asks for the device that a connection uses, or the soft one if it uses none.
func needOf(connection transports.Info, options transports.Options) (rdma.Need, error) {
	options.Device = connection.Device
	need := rdma.Need{Options: options, Path: tcpinfo.Path{Local: tcpinfo.IP(connection.Local), Peer: tcpinfo.IP(connection.Peer)}}
	if !need.Path.Local.IsValid() || !need.Path.Peer.IsValid() {
		return need, fmt.Errorf("the connection from %v is not over IP", connection.Local)
	}
	return need, nil
}

// reachable returns where to send to the peer of a connection. As in a connection's
// set-up, it must not aim our packets at a third party.
func reachable(peer feed.Endpoint, connection transports.Info) verbs.Address {
	if peer.Soft {
		peer.Address.GID = tcpinfo.IP(connection.Peer).WithZone("")
	} else if peer.Address.LID == 0 {
		peer.Address.UDPPort = verbs.RoCEPort
	}
	return peer.Address
}
