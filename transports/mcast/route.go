package mcast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/tcpinfo"
	"github.com/verbatim-rpc/verbatim/transports/internal/feed"
	"github.com/verbatim-rpc/verbatim/transports/internal/mcswitch"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/mcast/internal/switchctl"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// A route is the tree that a sender has installed. Members whose paths start alike
// share those switches, so a packet is copied as late as it can be.
type route struct {
	root *hop
	hops []*hop
	// broken is told when a switch is gone.
	broken chan error
}

// A hop is one switch of a route, which holds its part while conn is open.
type hop struct {
	address string
	conn    net.Conn
	control *switchctl.Conn
	path    tcpinfo.Path
	opened  switchctl.Message
	// Its leaves are these members, by their indices, and then the switches below.
	members []int
	below   []*hop
}

// openRoute has each switch make its ports.
func openRoute(ctx context.Context, members []Member, peerTimeout time.Duration, broken chan error) (*route, error) {
	r := &route{root: &hop{address: members[0].Switches[0]}, broken: broken}
	r.hops = []*hop{r.root}
	for receiver, m := range members {
		at := r.root
		for _, address := range m.Switches[1:] {
			i := slices.IndexFunc(at.below, func(h *hop) bool { return h.address == address })
			if i < 0 {
				i, at.below = len(at.below), append(at.below, &hop{address: address})
				r.hops = append(r.hops, at.below[i])
			}
			at = at.below[i]
		}
		at.members = append(at.members, receiver)
	}
	for _, h := range r.hops {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", h.address)
		if err == nil {
			tcpinfo.WatchPeer(conn, peerTimeout)
			err = h.open(ctx, conn)
		}
		if err != nil {
			r.close()
			return nil, fmt.Errorf("the switch %s: %w", h.address, err)
		}
	}
	return r, nil
}

func (h *hop) open(ctx context.Context, conn net.Conn) (err error) {
	h.conn, h.control, h.path = conn, switchctl.New(conn), tcpinfo.Of(conn)
	leaves := len(h.members) + len(h.below)
	if h.opened, err = h.exchange(ctx, switchctl.Message{Switch: switchctl.Version, Leaves: leaves}); err != nil {
		return err
	}
	if h.opened.Switch != switchctl.Version || len(h.opened.Receivers) != leaves {
		return errors.New("it does not answer as \"verbatim switch\" does; check the address")
	}
	if h.opened.Sender.Address.Addr() != h.path.Peer.WithZone("") {
		return fmt.Errorf("it is reached at %v, but sends from %v; a switch cannot be behind NAT", h.path.Peer, h.opened.Sender.Address.Addr())
	}
	return nil
}

func (h *hop) exchange(ctx context.Context, request switchctl.Message) (reply switchctl.Message, err error) {
	defer context.AfterFunc(ctx, func() { _ = h.conn.SetDeadline(time.Unix(1, 0)) })()
	err = h.control.Send(request)
	if err == nil {
		reply, err = h.control.Receive()
	}
	if err == nil && reply.Error != "" {
		err = errors.New(reply.Error)
	}
	return reply, err
}

func (r *route) mtu() int {
	return rdma.MTUOf(slices.MinFunc(r.hops, func(a, b *hop) int { return cmp.Compare(a.path.MTU, b.path.MTU) }).path)
}

// connect tells each switch its peers. It returns what the sender is to connect to,
// and what each member is.
func (r *route) connect(ctx context.Context, sender feed.Endpoint, members []feed.Endpoint, first uint32) (entry feed.Endpoint, peers []Endpoint, err error) {
	peers = make([]Endpoint, len(members))
	entry = feed.EndpointOf(r.root.opened.Sender)
	entry.Window = verbs.MaxWindow
	above := map[*hop]mcswitch.Endpoint{r.root: sender.SwitchEndpoint()}
	for _, h := range r.hops { // each comes after the one above it
		request, ports := switchctl.Message{Sender: above[h], First: first}, h.opened.Receivers
		for i, receiver := range h.members {
			request.Receivers, peers[receiver] = append(request.Receivers, members[receiver].SwitchEndpoint()), Endpoint(feed.EndpointOf(ports[i]))
			entry.Window = min(entry.Window, members[receiver].Window)
		}
		for i, next := range h.below {
			request.Receivers, above[next] = append(request.Receivers, next.opened.Sender), ports[len(h.members)+i]
		}
		entry.Window = min(entry.Window, verbs.Window(h.opened.Backlog))
		if _, err := h.exchange(ctx, request); err != nil {
			return entry, nil, fmt.Errorf("the switch %s: %w", h.address, err)
		}
		go r.watch(h)
	}
	entry.Window = max(entry.Window, verbs.Window(cc.Bytes(1)))
	return entry, peers, nil
}

func (r *route) watch(h *hop) {
	_, err := io.Copy(io.Discard, h.conn)
	report(r.broken, fmt.Errorf("the switch %s is gone: %w", h.address, cmp.Or(err, io.EOF)))
}

// close removes the route, which may be nil.
func (r *route) close() {
	if r == nil {
		return
	}
	for _, h := range r.hops {
		if h.conn != nil {
			_ = h.conn.Close() // nothing is left to send
		}
	}
}
