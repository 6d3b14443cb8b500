package auto

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
)

// ErrJoined is returned by Accept for a socket that has added a device to a connection which was
// accepted before. It is no failure, and that connection now owns the socket.
var ErrJoined = errors.New("the set-up added a device to another connection")

// deviceCount is how many devices the connection is to have.
func (t *Target) deviceCount() int { return max(strings.Count(t.Device, ","), len(t.Also)) + 1 }

// setAlso takes hosts with commas between. One without a port has that of the target.
func (t *Target) setAlso(hosts string) error {
	_, port, _ := net.SplitHostPort(t.Address) // it has been checked
	for host := range strings.SplitSeq(hosts, ",") {
		host = strings.TrimSpace(host)
		if _, _, err := net.SplitHostPort(host); err != nil && host != "" {
			host = net.JoinHostPort(strings.Trim(host, "[]"), port)
		}
		u, err := parseURL(host)
		if err != nil {
			return fmt.Errorf("the option also lists further addresses of the server, with commas between: %w", err)
		}
		t.Also = append(t.Also, u.Host)
	}
	return nil
}

func (t *Target) checkSeveral() error {
	switch names, count := strings.Split(t.Device, ","), t.deviceCount(); {
	case count == 1:
		return nil
	case t.Transport != Scheme && t.Transport != "rc":
		return fmt.Errorf("%s cannot use several devices or addresses for one connection; choose rc", t.Transport)
	case count > rdma.MaxRails:
		return fmt.Errorf("a connection has at most %d devices, not %d", rdma.MaxRails, count)
	case len(names) > 1 && slices.Contains(names, ""):
		return fmt.Errorf("the list of devices %q has an empty name", t.Device)
	case len(names) > 1 && len(t.Also) > 0 && len(names) != len(t.Also)+1:
		return fmt.Errorf("there are %d devices and %d addresses; give each device one, or leave out either list", len(names), len(t.Also)+1)
	}
	return nil
}

// dialSeveral sets up each device in turn. All must work.
func (t *Target) dialSeveral(ctx context.Context) (link transports.Link, info transports.Info, _ error) {
	bonding := rdma.NewBonding(t.Transports)
	names, addresses := strings.Split(t.Device, ","), append([]string{t.Address}, t.Also...)
	for i := range t.deviceCount() {
		one := *t
		one.Transport, one.Address, one.Device, one.Also = "rc", addresses[i%len(addresses)], names[i%len(names)], nil
		one.Transports = []transports.Transport{bonding.Transport(i)}
		member, more, err := Dial(ctx, one)
		switch {
		case err != nil:
			if link != nil {
				_ = link.Close() // nothing has been sent on it
			}
			return nil, transports.Info{}, fmt.Errorf("device %d of %d, to %s: %w", i+1, t.deviceCount(), one.Address, err)
		case i == 0:
			link, info = member, more
		default:
			info.Device, info.PeerDevice = info.Device+","+more.Device, info.PeerDevice+","+more.PeerDevice
		}
	}
	return link, info, nil
}
