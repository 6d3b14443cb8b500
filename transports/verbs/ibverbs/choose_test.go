//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Mellanox/rdmamap"
)

// A sysfs maps paths under /sys/class/infiniband to contents.
type sysfs map[string]string

func (s sysfs) port(device string, number int, state, link, lid string) string {
	port := fmt.Sprintf("%s/ports/%d/", device, number)
	s[port+"state"], s[port+"link_layer"], s[port+"lid"] = state, link, lid
	return port
}

func (s sysfs) gid(port string, index int, address, kind, netdev string) {
	s[fmt.Sprint(port, "gids/", index)] = netip.AddrFrom16(netip.MustParseAddr(address).As16()).StringExpanded()
	if kind != "" {
		s[fmt.Sprint(port, "gid_attrs/types/", index)], s[fmt.Sprint(port, "gid_attrs/ndevs/", index)] = kind, netdev
	}
}

// roce adds a port as mlx5 shows it: link-local first, and each address twice.
func (s sysfs) roce(device string, number int, netdev string, addresses ...string) string {
	port := s.port(device, number, "4: ACTIVE", "Ethernet", "0x0")
	for i, address := range append([]string{"fe80::1"}, addresses...) {
		s.gid(port, 2*i, address, "IB/RoCE v1", netdev)
		s.gid(port, 2*i+1, address, "RoCE v2", netdev)
	}
	return port
}

func (s sysfs) infiniBand(device, state, lid, gid string) {
	port := s.port(device, 1, state, "InfiniBand", lid)
	s.gid(port, 0, gid, "IB/RoCE v1", "")
	s.gid(port, 1, "fe80::", "", "")
}

// mount makes rdmamap read the tree, in which devices must be symbolic links.
func (s sysfs) mount(t *testing.T) {
	devices, class := t.TempDir(), t.TempDir()
	for path, content := range s {
		file := filepath.Join(devices, path)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(content+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		device, _, _ := strings.Cut(path, "/")
		if err := os.Symlink(filepath.Join(devices, device), filepath.Join(class, device)); err != nil && !os.IsExist(err) {
			t.Fatal(err)
		}
	}
	saved := rdmamap.RdmaClassDir
	rdmamap.RdmaClassDir = class
	t.Cleanup(func() { rdmamap.RdmaClassDir = saved })
}

func twoNICs(s sysfs) {
	s.roce("nic0", 1, "eth0", "2001:db8::1", "192.0.2.1")
	s.roce("nic1", 1, "eth1")
	s.roce("nic1", 2, "eth2", "198.51.100.1")
}

func twoHCAs(s sysfs) {
	s.infiniBand("hca0", "4: ACTIVE", "0x5", "fe80::a")
	s.infiniBand("hca1", "4: ACTIVE", "0x1f", "fe80::b")
}

func TestChoose(t *testing.T) {
	const office, elsewhere, overIB = "203.0.113.1", "203.0.113.99", "203.0.113.2"
	own := []hostAddress{
		{netip.MustParsePrefix(office + "/24"), "office", make(net.HardwareAddr, 6)},
		{netip.MustParsePrefix("192.0.2.1/28"), "eth0", make(net.HardwareAddr, 6)},
		{netip.MustParsePrefix("192.0.2.17/28"), "eth0.7", make(net.HardwareAddr, 6)},
		{netip.MustParsePrefix(overIB + "/24"), "ib1", append(make(net.HardwareAddr, 19), 0xb)},
	}
	vlan := func(s sysfs) { s.gid(s.roce("nic0", 1, "eth0", "192.0.2.1"), 4, "192.0.2.17", "RoCE v2", "eth0.7") }
	for _, test := range []struct {
		name        string
		tree        func(sysfs)
		device      string
		port, gid   int // a gid of 0 stands for any
		local, peer string
		peerGID     string
		want        string // the port, or part of the error
	}{
		{name: "IPv4", tree: twoNICs, local: "192.0.2.1", peer: elsewhere, want: "nic0 port 1 GID 5 (192.0.2.1)"},
		{name: "mapped", tree: twoNICs, local: "::ffff:192.0.2.1", peer: elsewhere, want: "nic0 port 1 GID 5"},
		{name: "IPv6", tree: twoNICs, local: "2001:db8::1", peer: "2001:db8::2", want: "nic0 port 1 GID 3"},
		{name: "second port", tree: twoNICs, local: "198.51.100.1", peer: elsewhere, want: "nic1 port 2 GID 3"},
		{name: "loopback", tree: twoNICs, local: "127.0.0.1", peer: "127.0.0.2", want: "nic0 port 1 GID 5"},
		{name: "IPv6 loopback", tree: twoNICs, local: "::1", peer: "::1", want: "nic0 port 1 GID 5"},
		{name: "own address", tree: twoNICs, local: office, peer: "192.0.2.1", want: "nic0 port 1 GID 5"},
		{name: "no peer", tree: twoNICs, want: "nic0 port 1 GID 5"},
		{name: "named", tree: twoNICs, device: "nic1", local: office, peer: elsewhere, want: "nic1 port 2 GID 3"},
		{name: "named, by family", tree: twoNICs, device: "nic0", local: "2001:db8:1::1", peer: "2001:db8:1::2", want: "nic0 port 1 GID 3"},
		{name: "named link-local GID", tree: twoNICs, device: "nic1", port: 1, gid: 1, want: "nic1 port 1 GID 1 (fe80::1)"},
		{name: "link-local connection", tree: twoNICs, local: "fe80::1%eth1", peer: "fe80::2%eth1", want: "nic1 port 1 GID 1"},
		{name: "sparse table", tree: func(s sysfs) {
			port := s.roce("nic0", 1, "eth0")
			s.gid(port, 2, "::", "", "")
			s[port+"gids/3/unreadable"], s[port+"gids/4"] = "", "junk"
			s.gid(port, 5, "192.0.2.1", "", "")
			s.gid(port, 200, "192.0.2.1", "RoCE v2", "eth0")
		}, local: "192.0.2.1", peer: elsewhere, want: "nic0 port 1 GID 200"},
		{name: "VLAN by address", tree: vlan, local: "192.0.2.17", peer: elsewhere, want: "GID 4"},
		{name: "VLAN of the peer", tree: vlan, device: "nic0", local: office, peer: "192.0.2.18", want: "GID 4"},
		{name: "VLAN of the peer's device", tree: vlan, device: "nic0", local: office, peer: elsewhere, peerGID: "192.0.2.18", want: "GID 4"},
		{name: "beside a VLAN", tree: vlan, device: "nic0", local: office, peer: elsewhere, peerGID: "192.0.2.2", want: "GID 3"},
		{name: "past a dead port", tree: func(s sysfs) {
			twoNICs(s)
			s["nic0/ports/1/state"] = "1: DOWN"
		}, want: "nic1 port 2 GID 3"},

		{name: "InfiniBand", tree: twoHCAs, local: office, peer: elsewhere, want: "hca0 port 1 GID 0 (fe80::a)"},
		{name: "IP over InfiniBand", tree: twoHCAs, local: overIB, peer: elsewhere, want: "hca1 port 1 GID 0"},
		{name: "RoCE by address beats InfiniBand", tree: func(s sysfs) { twoNICs(s); twoHCAs(s) },
			local: "192.0.2.1", peer: elsewhere, want: "nic0 port 1 GID 5"},

		{name: "no device", tree: func(sysfs) {}, want: "verbatim rxe up"},
		{name: "unknown device", tree: twoNICs, device: "nic2", want: "name one of nic0, nic1"},
		{name: "unknown port", tree: twoNICs, device: "nic0", port: 2, want: "no port 2 on nic0"},
		{name: "RoCEv1 GID", tree: twoNICs, device: "nic0", gid: 4, want: "no RoCEv2 or InfiniBand GID at index 4"},
		{name: "other network", tree: twoNICs, local: office, peer: elsewhere, want: "nic1 port 2 has no RoCEv2 GID for " + office},
		{name: "no address", tree: twoNICs, device: "nic1", port: 1, want: "only link-local GIDs: give its interface an IP address"},
		{name: "down", tree: func(s sysfs) { s.port("nic0", 1, "1: DOWN", "Ethernet", "0x0") }, want: "nic0 port 1 is down"},
		{name: "no subnet manager", tree: func(s sysfs) { s.infiniBand("hca0", "2: INIT", "0xffff", "fe80::a") }, want: "opensm"},
		{name: "EFA", tree: func(s sysfs) { s.port("efa0", 1, "4: ACTIVE", "Unknown", "0x0") }, want: "neither RoCE nor InfiniBand"},
		{name: "iWARP", tree: func(s sysfs) {
			s.gid(s.port("siw0", 1, "4: ACTIVE", "Ethernet", "0x0"), 0, "200:a4d:2::", "IB/RoCE v1", "eth0")
		}, want: "has no RoCEv2 GID:"},
	} {
		t.Run(test.name, func(t *testing.T) {
			tree := sysfs{}
			test.tree(tree)
			tree.mount(t)
			s := Selector{Device: test.device, Port: test.port, GID: AnyGID}
			if test.gid != 0 {
				s.GID = test.gid
			}
			s.Local, _ = netip.ParseAddr(test.local)
			s.Peer, _ = netip.ParseAddr(test.peer)
			s.PeerGID, _ = netip.ParseAddr(test.peerGID)
			port, err := choose(s, func() []hostAddress { return own })
			got := port.String()
			if err != nil {
				got = err.Error()
			}
			if !strings.Contains(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestChooseWithoutDevicesAsksNothingElse(t *testing.T) {
	sysfs{}.mount(t)
	_, err := choose(Selector{GID: AnyGID}, nil)
	if _, listErr := List(); err != errNoDevice || listErr != errNoDevice { //nolint:errorlint // neither is wrapped
		t.Errorf("got %v and %v", err, listErr)
	}
}

func TestList(t *testing.T) {
	tree := sysfs{}
	port := tree.roce("nic0", 1, "eth0", "192.0.2.1")
	maps.Copy(tree, sysfs{
		port + "rate":                              "100 Gb/sec (4X EDR)",
		port + "hw_counters/packet_seq_err":        "3",
		port + "hw_counters/np_cnp_sent":           "4",
		port + "hw_counters/local_ack_timeout_err": "0",
		port + "hw_counters/rx_write_requests":     "9",
		"hca0/ports/1/counters/symbol_error":       "1",
	})
	tree.infiniBand("hca0", "2: INIT", "0x1f", "fe80::a")
	tree.mount(t)
	ports, err := List()
	if err != nil || len(ports) != 2 {
		t.Fatalf("List = %+v, %v", ports, err)
	}
	hca, nic := ports[0], ports[1]
	if hca.State != "INIT" || hca.LID != 31 || len(hca.GIDs) != 1 || hca.Errors["symbol_error"] != 1 || !strings.Contains(hca.Problem, "opensm") {
		t.Errorf("got %+v", hca)
	}
	wantGID := GID{Index: 3, Address: netip.MustParseAddr("192.0.2.1"), RoCEv2: true, Netdev: "eth0"}
	if len(nic.GIDs) != 4 || nic.GIDs[3] != wantGID || nic.Rate != tree[port+"rate"] ||
		!maps.Equal(nic.Errors, map[string]uint64{"packet_seq_err": 3, "np_cnp_sent": 4}) {
		t.Errorf("got %+v", nic)
	}
	// The library is missing, or does not know a device that is made up.
	if nic.MTU != 0 || !strings.Contains(nic.Problem, "ibverbs-providers") {
		t.Errorf("MTU %d, problem %q", nic.MTU, nic.Problem)
	}
}
