//go:build !portable

package softroce_test

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/internal/pcaptest"
	"github.com/verbatim-rpc/verbatim/internal/testutil"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

func listenWithGSO(t *testing.T, ip netip.Addr) softroce.Wire {
	t.Setenv("VERBATIM_GSO", "")
	wire := listen(t, ip)
	if wire.MaxSegments() == 1 {
		_ = wire.Close()
		t.Skip("the kernel has no UDP_SEGMENT")
	}
	return wire
}

// refuseGSO makes segmented sends fail as they do on a device without checksum
// offload, though with EINVAL for EIO.
func refuseGSO(t *testing.T, wire softroce.Wire) {
	if err := unix.SetsockoptInt(wire.Descriptors()[0], unix.SOL_SOCKET, unix.SO_NO_CHECK, 1); err != nil {
		t.Fatal(err)
	}
}

func TestRefusedBatchIsSentSingly(t *testing.T) {
	ip := loopbacks["IPv4"]
	wire := listenWithGSO(t, ip)
	refuseGSO(t, wire)
	r := newSocketRig(t, wire, listen(t, ip))
	x, y := r.pair(gbn)
	x.transfer(y, 10*testMTU)
	if wire.MaxSegments() != 1 || r.a.Dropped()+r.b.Dropped() != 0 {
		t.Errorf("batches of %d; dropped %+v and %+v", wire.MaxSegments(), r.a.Counters(), r.b.Counters())
	}
}

func TestBadAddressKeepsGSO(t *testing.T) {
	ip := loopbacks["IPv4"]
	wire := listenWithGSO(t, ip)
	defer wire.Close()
	batch := softroce.Batch{To: netip.AddrPortFrom(ip, 0), Pieces: [][]byte{noise[:200]}, Segment: 100, Size: 200}
	if err := wire.Send(0, &batch); err == nil || wire.MaxSegments() == 1 {
		t.Errorf("a send to port 0 gave %v, and left batches of %d", err, wire.MaxSegments())
	}
}

func TestSocketCarriesTheClass(t *testing.T) {
	for name, ip := range loopbacks {
		t.Run(name, func(t *testing.T) {
			a, b := listenWithGSO(t, ip), listen(t, ip)
			defer a.Close()
			defer b.Close()
			for _, class := range []uint8{0x02, 0x6a, 0x03} {
				batch := softroce.Batch{To: b.Addr(), Class: class, Pieces: [][]byte{noise[:30], noise[30:250]}, Segment: 100, Size: 250}
				if err := a.Send(0, &batch); err != nil {
					t.Fatal(err)
				}
				var got [][]byte
				for len(got) < 3 {
					awaitReadable(t, b.Descriptors()[0])
					d, _ := b.Receive(0)
					if d.Class != class || d.From != a.Addr() {
						t.Fatalf("class %#x from %v, want %#x from %v", d.Class, d.From, class, a.Addr())
					}
					got = slices.AppendSeq(got, slices.Chunk(slices.Clone(d.Data), d.Segment))
				}
				if !slices.EqualFunc(got, slices.Collect(slices.Chunk(noise[:250], 100)), slices.Equal) {
					t.Fatalf("received %x", got)
				}
			}
		})
	}
}

func awaitReadable(t *testing.T, fd int) {
	t.Helper()
	for limit := time.Now().Add(patience); time.Now().Before(limit); {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 1000); n > 0 {
			return
		}
	}
	t.Fatal("nothing arrived")
}

func TestSteadyTrafficAllocatesNothing(t *testing.T) {
	if heap.Poisons {
		t.Skip("the race detector allocates")
	}
	inEachMode(t, func(t *testing.T, m mode) {
		ip := loopbacks["IPv4"]
		r := newSocketRig(t, listenWithGSO(t, ip), listen(t, ip))
		x, y := r.pair(m)
		from, to := r.a.newEnd(verbs.UD), r.b.newEnd(verbs.UD)
		route, err := r.a.NewRoute(r.b.Info().Address, verbs.Class{})
		r.must(err)
		small, large := []verbs.SGE{{Data: noise[:64]}}, []verbs.SGE{{Data: noise[:40]}, {Data: noise[:40*testMTU]}}
		sends := []verbs.Send{{Gather: small, Inline: true}, {Gather: large, Signaled: true}}
		datagram := []verbs.Send{{Gather: small, Route: route, RemoteQP: to.Num(), Signaled: true}}
		recvs := slices.Repeat([]verbs.Recv{{Into: verbs.SGE{Data: make([]byte, 41*testMTU)}}}, 2)

		var completed int
		for _, e := range []*end{x, y, from, to} {
			e.onDone = func(c verbs.Completion) {
				completed++
				if c.Status != verbs.Success {
					t.Fatal(c.Status)
				}
			}
		}
		post := func(_ int, err error) { r.must(err) }
		var want int
		done := func() bool { return completed == want }
		round := func() {
			completed, want = 0, 3
			post(y.PostRecv(recvs))
			post(x.PostSend(sends))
			r.until("completions", done)
		}
		r.faults.Set(netem.Faults{Loss: 0.03, Mark: 0.03, Trim: 0.03})
		for range 20 {
			round()
		}
		if allocs := testutil.Allocations(0, 50, round); allocs != 0 {
			t.Errorf("%v allocations in a round on RC", allocs)
		}

		r.faults.Set(netem.Faults{})
		allocs := testutil.Allocations(0, 50, func() {
			completed, want = 0, 4
			post(to.PostRecv(recvs))
			post(from.PostSend(datagram))
			post(from.PostSend(datagram))
			r.until("completions", done)
		})
		if allocs != 0 {
			t.Errorf("%v allocations in a round on UD", allocs)
		}
	})
}

// openTunnel moves the test's goroutine to a network namespace of its own, with
// a TUN device at addr. That has no offloads, so what is read from it is what a
// cable would carry.
func openTunnel(t *testing.T, addr netip.Prefix) (fd int) {
	runtime.LockOSThread() // never unlocked, so the thread ends with the test
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		testutil.Skipf(t, "a network namespace needs root: %v", err)
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		testutil.Skipf(t, "open /dev/net/tun: %v", err)
	}
	t.Cleanup(func() { _ = unix.Close(fd) })
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	request, err := unix.NewIfreq("tun0")
	must(err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	must(unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	link, err := netlink.LinkByName("tun0")
	must(err)
	must(netlink.LinkSetUp(link))
	network := &net.IPNet{IP: addr.Addr().AsSlice(), Mask: net.CIDRMask(addr.Bits(), addr.Addr().BitLen())}
	if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: network, Flags: unix.IFA_F_NODAD}); addr.Addr().Is6() && err != nil {
		t.Skipf("no IPv6: %v", err)
	} else {
		must(err)
	}
	return fd
}

const tunnelPackets = 20

// sendThroughTunnel returns the IP packets in which one long message leaves.
func sendThroughTunnel(t *testing.T, own netip.Prefix, prepare func(*testing.T, softroce.Wire) softroce.Wire) (frames [][]byte) {
	const packets, class = tunnelPackets, 0x68
	tunnel := openTunnel(t, own)
	r := newSocketRig(t, prepare(t, listenWithGSO(t, own.Addr())), listen(t, own.Addr()))
	x := r.a.newEnd(verbs.RC)
	r.must(x.Connect(connection(t, standard, r.b, 0x123, func(c *verbs.Connection) {
		c.Remote, c.Class.Traffic = verbs.Address{GID: own.Addr().Next(), UDPPort: verbs.RoCEPort}, class
	})))
	x.send(1, r.bytes(packets*testMTU-5))
	r.a.Flush(r.network.Now())

	for len(frames) < packets {
		awaitReadable(t, tunnel)
		frame := make([]byte, 2*testMTU)
		n, err := unix.Read(tunnel, frame)
		r.must(err)
		protocol, tos := frame[9], frame[1]
		if frame[0]>>4 == 6 {
			protocol, tos = frame[6], uint8(binary.BigEndian.Uint16(frame)>>4)
		}
		if protocol != unix.IPPROTO_UDP {
			continue // the kernel looks for IPv6 routers
		}
		if tos&^softroce.CongestionExperienced != class || tos == class {
			t.Fatalf("packet %d has the class %#x, want %#x and ECN", len(frames), tos, class)
		}
		frames = append(frames, frame[:n])
	}
	return frames
}

// The ICRC covers IP header fields that the kernel fills in.
func TestJudgesAcceptTheRealBytes(t *testing.T) {
	v4, v6 := netip.MustParsePrefix("10.0.0.1/24"), netip.MustParsePrefix("fd00::1/64")
	plain := func(_ *testing.T, wire softroce.Wire) softroce.Wire { return wire }
	var frames [][]byte
	for _, test := range []struct {
		name    string
		own     netip.Prefix
		prepare func(*testing.T, softroce.Wire) softroce.Wire
	}{
		{"IPv4", v4, plain},
		{"IPv6", v6, plain},
		{"RefusedBatch", v4, func(t *testing.T, wire softroce.Wire) softroce.Wire { refuseGSO(t, wire); return wire }},
		{"CutBatch", v4, func(_ *testing.T, wire softroce.Wire) softroce.Wire {
			return netem.New(netem.Faults{Mark: 0.2}).Wrap(wire)
		}},
	} {
		t.Run(test.name, func(t *testing.T) { frames = append(frames, sendThroughTunnel(t, test.own, test.prepare)...) })
	}
	if len(frames) == 0 {
		t.Skip("no tunnel could be made")
	}

	path := filepath.Join(t.TempDir(), "tunnel.pcap")
	const magic, version, snapLength, linkTypeRaw = 0xa1b2c3d4, 4<<16 | 2, 1 << 16, 101
	file, _ := binary.Append(nil, binary.LittleEndian, []uint32{magic, version, 0, 0, snapLength, linkTypeRaw})
	for _, frame := range frames {
		file, _ = binary.Append(file, binary.LittleEndian, []uint32{0, 0, uint32(len(frame)), uint32(len(frame))})
		file = append(file, frame...)
	}
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
	if n := pcaptest.CheckICRCs(t, path); n != len(frames) {
		t.Errorf("scapy checked %d of %d packets", n, len(frames))
	}
	for i, p := range pcaptest.Decode(t, path) {
		k := uint64(i % tunnelPackets)
		if roce.Opcode(p.Opcode) != roce.SendOpcode(k == 0, k == tunnelPackets-1) || p.DestQP != 0x123 || roce.PSN(p.PSN) != roce.PSN(startPSN).Add(k) {
			t.Errorf("packet %d is %+v", i, p)
		}
	}
}
