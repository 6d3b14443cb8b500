package rxe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Mellanox/rdmamap"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Up makes a Soft-RoCE device on a network interface, unless it has one. An
// empty name means the interface of the default route.
func Up(ctx context.Context, netdev string) (_ Link, err error) {
	if netdev == "" {
		if netdev, err = defaultNetdev(); err != nil {
			return Link{}, err
		}
	}
	iface, err := netlink.LinkByName(netdev)
	if err != nil {
		return Link{}, fmt.Errorf("there is no network interface %q: `ip link` lists them", netdev)
	}
	if iface.Type() == "vlan" {
		return Link{}, fmt.Errorf("%s is a VLAN: name the interface under it, whose device then has the VLAN's addresses too", netdev)
	}
	for _, link := range links() {
		if link.Netdev == netdev {
			return link, nil
		}
	}
	if err := loadModule(ctx); err != nil {
		return Link{}, err
	}
	link := Link{Device: freeName(), Netdev: netdev}
	if err := netlink.RdmaLinkAdd(link.Device, "rxe", netdev); err != nil {
		return Link{}, explain("add "+link.Device+" on "+netdev, err)
	}
	return link, nil
}

// Down removes the Soft-RoCE device of a network interface. An empty name means
// the only such device.
func Down(netdev string) (Link, error) {
	found := slices.DeleteFunc(links(), func(l Link) bool { return netdev != "" && l.Netdev != netdev })
	switch {
	case len(found) == 0 && netdev == "":
		return Link{}, errors.New("there is no Soft-RoCE device to remove")
	case len(found) == 0:
		return Link{}, fmt.Errorf("%s has no Soft-RoCE device: `rdma link` lists them", netdev)
	case len(found) > 1:
		return Link{}, fmt.Errorf("there are %d Soft-RoCE devices: name the interface, as in `verbatim rxe down %s`",
			len(found), found[0].Netdev)
	}
	if err := netlink.RdmaLinkDel(found[0].Device); err != nil {
		return Link{}, explain("remove "+found[0].Device, err)
	}
	return found[0], nil
}

func explain(action string, err error) error {
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%s: %w: run this with sudo, outside any container", action, err)
	}
	return fmt.Errorf("%s: %w: `dmesg` may say why", action, err)
}

// links tells Soft-RoCE devices by their "parent" attribute (rxe_verbs.c).
func links() (found []Link) {
	for _, device := range slices.Sorted(slices.Values(rdmamap.GetRdmaDeviceList())) {
		if parent, err := os.ReadFile(filepath.Join(rdmamap.RdmaClassDir, device, "parent")); err == nil {
			found = append(found, Link{device, strings.TrimSpace(string(parent))})
		}
	}
	return found
}

func freeName() string {
	taken := rdmamap.GetRdmaDeviceList()
	for i := 0; ; i++ {
		if name := fmt.Sprint("rxe", i); !slices.Contains(taken, name) {
			return name
		}
	}
}

func defaultNetdev() (string, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return "", fmt.Errorf("list routes: %w", err)
	}
	for _, route := range routes {
		if route.Dst != nil {
			if ones, _ := route.Dst.Mask.Size(); ones > 0 {
				continue
			}
		}
		if iface, err := netlink.LinkByIndex(route.LinkIndex); err == nil {
			return iface.Attrs().Name, nil
		}
	}
	return "", errors.New("there is no default route: name an interface, as in `verbatim rxe up eth0`")
}

func loadModule(ctx context.Context) error {
	if _, err := os.Stat("/sys/module/rdma_rxe"); err == nil {
		return nil
	}
	const otherwise = "`verbatim rxe run` needs neither the module nor root"
	if os.Geteuid() != 0 {
		return errors.New("loading the rdma_rxe module needs root: run this with sudo; " + otherwise)
	}
	if _, err := output(ctx, "", "modprobe", "rdma_rxe"); err != nil {
		return fmt.Errorf("the rdma_rxe module did not load (%w): use a kernel that has it "+
			"(on Ubuntu, install linux-modules-extra-$(uname -r)); %s", err, otherwise)
	}
	return nil
}
