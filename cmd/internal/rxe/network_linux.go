package rxe

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	hostNetdev  = "tap0"
	guestNetdev = "eth0"
	// linkMTU has room for RoCE's largest payload, 4096 bytes.
	linkMTU = 9000
	// queueLength holds a sender's bursts while an emulated guest stalls.
	queueLength = 16384
)

// A linkEnd is the addresses of one end of the link: IPv4 and then IPv6.
type linkEnd struct {
	mac net.HardwareAddr
	ips [2]netip.Prefix
}

var (
	hostEnd  = linkEnd{net.HardwareAddr{2, 0, 10, 77, 0, 1}, [2]netip.Prefix{hostAddress, netip.MustParsePrefix("fd77::1/64")}}
	guestEnd = linkEnd{net.HardwareAddr{2, 0, 10, 77, 0, 2}, [2]netip.Prefix{guestAddress, netip.MustParsePrefix("fd77::2/64")}}
)

// enterPrivateNetwork moves the calling thread into a new network namespace,
// and returns the host's end of the only link in it.
func enterPrivateNetwork() (*os.File, error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return nil, fmt.Errorf("make a network namespace: %w: --host needs root, so run this with sudo", err)
	}
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: hostNetdev},
		Mode:      netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return nil, fmt.Errorf("make a tap interface: %w: --host needs /dev/net/tun (modprobe tun)", err)
	}
	if _, err := configure(hostNetdev, hostEnd, guestEnd); err != nil {
		return nil, errors.Join(err, tap.Fds[0].Close())
	}
	return tap.Fds[0], nil
}

// configure brings up one end of the link, and loopback. The peer's MAC address
// is given, since Soft-RoCE fails to connect if one ARP request is lost.
func configure(name string, own, peer linkEnd) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", name, err)
	}
	err = errors.Join(
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
		netlink.LinkSetHardwareAddr(link, own.mac),
		netlink.LinkSetMTU(link, linkMTU),
		netlink.LinkSetTxQLen(link, queueLength),
		netlink.LinkSetUp(link),
	)
	for i, ip := range own.ips {
		if disabled, _ := os.ReadFile("/proc/sys/net/ipv6/conf/" + name + "/disable_ipv6"); ip.Addr().Is6() && string(disabled) != "0\n" {
			continue
		}
		address := &net.IPNet{IP: ip.Addr().AsSlice(), Mask: net.CIDRMask(ip.Bits(), ip.Addr().BitLen())}
		err = errors.Join(err,
			netlink.AddrAdd(link, &netlink.Addr{IPNet: address, Flags: unix.IFA_F_NODAD}),
			netlink.NeighAdd(&netlink.Neigh{
				LinkIndex: link.Attrs().Index, IP: peer.ips[i].Addr().AsSlice(), HardwareAddr: peer.mac, State: netlink.NUD_PERMANENT,
			}))
	}
	if err != nil {
		return nil, fmt.Errorf("configure %s: %w", name, err)
	}
	return link, nil
}

// setUpGuestNetwork makes rxe0. Without a link, its interface leads nowhere.
func setUpGuestNetwork(j *job) error {
	if !j.Linked {
		if err := netlink.LinkAdd(&netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Name: guestNetdev}}); err != nil {
			return fmt.Errorf("make %s: %w", guestNetdev, err)
		}
	}
	link, err := configure(guestNetdev, guestEnd, hostEnd)
	if err != nil {
		return err
	}
	if j.Loss > 0 {
		if err := losePackets(link, 100*j.Loss); err != nil {
			return fmt.Errorf("set up --loss, which needs the modules sch_netem, sch_ingress, cls_matchall, act_mirred and ifb: %w", err)
		}
	}
	if err := netlink.RdmaLinkAdd("rxe0", "rxe", guestNetdev); err != nil {
		return fmt.Errorf("make rxe0: %w", err)
	}
	return nil
}

// losePackets drops packets both ways. netem acts only on what leaves an
// interface, so what arrives is first made to leave ifb0.
func losePackets(link netlink.Link, percent float64) error {
	ifb := &netlink.Ifb{LinkAttrs: netlink.LinkAttrs{Name: "ifb0", MTU: linkMTU, TxQLen: queueLength, Flags: net.FlagUp}}
	if err := netlink.LinkAdd(ifb); err != nil {
		return err
	}
	netem := func(link netlink.Link) error {
		return netlink.QdiscAdd(netlink.NewNetem(
			netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_ROOT},
			netlink.NetemQdiscAttrs{Loss: float32(percent), Limit: queueLength}))
	}
	index, ingress := link.Attrs().Index, netlink.MakeHandle(0xffff, 0)
	return errors.Join(
		netem(link),
		netem(ifb),
		netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_INGRESS, Handle: ingress}}),
		netlink.FilterAdd(&netlink.MatchAll{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: ingress, Priority: 1, Protocol: unix.ETH_P_ALL},
			Actions:     []netlink.Action{netlink.NewMirredAction(ifb.Index)},
		}),
	)
}
