package softroce

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/ipgroup"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// Attach implements [verbs.Listener]. It is the wire that joins a group, as those
// of [ListenGroup] do, and a device has one queue pair for all that it hears so.
func (qp *queuePair) Attach(verbs.Address) error {
	if other := qp.device.attached; qp.kind != verbs.UD || other != nil && !other.failed {
		return errors.New("softroce: one UD queue pair of a device can hear multicast")
	}
	qp.device.attached = qp
	return nil
}

// A groupWire sends from one socket, and receives from another that has joined a
// multicast group.
type groupWire struct {
	*socket
	group *socket
}

// ListenGroup opens a wire that hears only what is sent to a multicast group, on
// the interface that has the address local. It sends from that address.
func ListenGroup(local netip.Addr, group netip.AddrPort) (Wire, error) {
	if !group.Addr().IsMulticast() || group.Addr().Is4() != local.Unmap().Is4() {
		return nil, fmt.Errorf("%v is no multicast group that %v can join", group, local)
	}
	own, err := listen(netip.AddrPortFrom(local, 0))
	if err != nil {
		return nil, fmt.Errorf("open a UDP socket on %v: %w", local, err)
	}
	joined, err := listen(group)
	if err == nil {
		err = ipgroup.Join(joined.fd, local, group.Addr())
		if err == nil {
			return &groupWire{own, joined}, nil
		}
		err = errors.Join(err, joined.Close())
	}
	return nil, errors.Join(fmt.Errorf("join the multicast group %v on %v: %w", group, local, err), own.Close())
}

func (w *groupWire) Receive(now cc.Time) (Datagrams, bool) {
	d, ok := w.group.Receive(now)
	d.To = w.group.addr
	return d, ok
}

func (w *groupWire) Backlog() cc.Bytes  { return w.group.Backlog() }
func (w *groupWire) Descriptors() []int { return w.group.Descriptors() }
func (w *groupWire) Close() error       { return errors.Join(w.group.Close(), w.socket.Close()) }
