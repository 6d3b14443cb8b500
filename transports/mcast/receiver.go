package mcast

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A Receiver is a member's end of a feed.
type Receiver struct {
	leasedEnd[feed.Receiver]
	mode       Mode
	group      verbs.Address
	connection transports.Info
}

// NewReceiver opens a queue pair for the terms that a [Sender] proposes, on the device of
// the connection from that sender. It must be closed.
func NewReceiver(o FeedOptions, connection transports.Info, proposed Terms) (*Receiver, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	need, err := needOf(connection, o.Options)
	if err != nil {
		return nil, err
	}
	need.Accepting = true
	newEnd := feed.NewSwitchReceiver
	if o.Mode == Multicast {
		need.Group = netip.AddrPortFrom(proposed.Group.GID, proposed.Group.UDPPort)
		if !need.Group.IsValid() {
			return nil, errors.New("the sender named no multicast group")
		}
		newEnd = func(adapter *rdma.Adapter) (feed.Receiver, error) {
			return feed.NewMulticastReceiver(adapter, rdma.Random())
		}
	}
	r := &Receiver{mode: o.Mode, group: proposed.Group, connection: connection}
	r.failed = make(chan error, 1)
	if err := r.open(o, need, newEnd); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// Endpoint is what the receiver offers its sender.
func (r *Receiver) Endpoint() Endpoint { return Endpoint(r.endpoint) }

// Connect takes the settled terms, and the peer that [Sender.Connect] chose. take gets the
// stream in pieces, each valid until it returns; its error fails the receiver.
func (r *Receiver) Connect(terms Terms, peer Endpoint, take func([]byte) error) (err error) {
	if terms.MTU < minMTU || terms.MTU > r.endpoint.MTU {
		return fmt.Errorf("the sender chose an MTU of %d", terms.MTU)
	}
	if r.mode == Multicast {
		peer.Address = reachable(feed.Endpoint(peer), r.connection)
	}
	terms.Group = r.group
	r.lease.Driver.Do(func() { err = r.end.Connect(feed.Terms(terms), feed.Endpoint(peer), take) })
	return err
}

// Failed delivers the cause if the receiver stops working.
func (r *Receiver) Failed() <-chan error { return r.failed }

// Close frees the receiver. It must be called once.
func (r *Receiver) Close() { r.close() }
