//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/transports/internal/ipgroup"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// An attachment is a queue pair's place in a multicast group. Verbs set only the
// port's own filter, so a socket holds the membership that switches learn of.
type attachment struct {
	gid    [16]byte
	socket int
}

// Attach implements [verbs.Listener].
func (qp *qp) Attach(group verbs.Address) error {
	d := qp.device
	switch {
	case qp.c == nil:
		return errClosed
	case d.info.InfiniBand:
		return errors.New("multicast on InfiniBand needs a group from the subnet manager, which is not supported")
	case !group.GID.IsMulticast() || group.GID.Is4() != d.info.Address.GID.Is4() || group.UDPPort != verbs.RoCEPort:
		return fmt.Errorf("%v, port %d, is no multicast group that %s can join", group.GID, group.UDPPort, d.info.Name)
	}
	family := unix.AF_INET6
	if group.GID.Is4() {
		family = unix.AF_INET
	}
	socket, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		a := attachment{group.GID.As16(), socket}
		err = ipgroup.Join(socket, d.info.Address.GID, group.GID)
		if err == nil {
			err = check(d.lib.attachMcast(qp.c, &a.gid, 0))
		}
		if err == nil {
			qp.attachments = append(qp.attachments, a)
			return nil
		}
		err = errors.Join(err, unix.Close(socket))
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%s cannot hear multicast (%w): put the group in another mode", d.info.Name, err)
	}
	return d.wrap(fmt.Sprintf("join the multicast group %v", group.GID), err)
}

// detach leaves every group, without which a queue pair cannot be destroyed.
func (qp *qp) detach() (err error) {
	for _, a := range qp.attachments {
		err = errors.Join(err, check(qp.device.lib.detachMcast(qp.c, &a.gid, 0)), unix.Close(a.socket))
	}
	qp.attachments = nil
	return err
}
