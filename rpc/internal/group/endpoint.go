package group

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

const minMTU = 256

// An endpoint is one end of a feed, and the device that it runs on. The zero value is
// closed, and its channels are silent.
type endpoint[E feed.End] struct {
	lease   rdma.Lease
	end     E
	station feed.Station
	failed  chan error
	// heard is signalled by a receiver's probe.
	heard chan struct{}
}

func (t *endpoint[E]) open(devices *rdma.Devices, need rdma.Need, newEnd func(*rdma.Hub) (E, error)) error {
	lease, err := devices.Lease(need)
	if err != nil {
		return err
	}
	end, err := newEnd(lease.Hub)
	if err != nil {
		lease.Release()
		return err
	}
	failed := make(chan error, 1)
	*t = endpoint[E]{lease: lease, end: end, failed: failed, heard: make(chan struct{}, 1)}
	lease.Driver.Do(func() { t.station, err = end.Open(func(cause error) { failed <- cause }) })
	return err
}

func (t *endpoint[E]) close() {
	if t.lease.Driver != nil {
		t.lease.Driver.Do(t.end.Close)
		t.lease.Release()
	}
	*t = endpoint[E]{}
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
func reachable(peer feed.Station, connection transports.Info) verbs.Address {
	if peer.Soft {
		peer.Address.GID = tcpinfo.IP(connection.Peer).WithZone("")
	} else if peer.Address.LID == 0 {
		peer.Address.UDPPort = verbs.RoCEPort
	}
	return peer.Address
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
