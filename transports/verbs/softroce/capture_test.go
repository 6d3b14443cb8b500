package softroce_test

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/pcaptest"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// newSocketRig returns a rig whose devices are on real wires. Its clock is still
// virtual, and moves a little with each turn.
func newSocketRig(t testing.TB, a, b softroce.Wire) *rig {
	r := newRig(t, 1)
	r.nodes, r.sockets = nil, true
	node := func(wire softroce.Wire) *node {
		n := &node{rig: r, filter: &filter{Wire: wire}}
		n.Device = softroce.New(n.filter, rand.NewPCG(1, uint64(len(r.nodes))))
		r.nodes = append(r.nodes, n)
		t.Cleanup(func() { r.must(n.Close()) })
		return n
	}
	r.a, r.b = node(r.faults.Wrap(a)), node(b)
	return r
}

// sendEveryKind makes the devices send each kind of packet that they have.
func (r *rig) sendEveryKind() {
	for _, m := range []mode{standard, dcp} {
		x, y := r.pair(m, func(c *verbs.Connection) { c.RNRRetries = verbs.Forever })
		for _, size := range []int{0, 1, 2, 3, 100, 5*testMTU + 1} {
			x.transfer(y, size)
		}
		r.faults.Set(netem.Faults{Loss: 0.1, Mark: 0.2, Trim: 0.1})
		y.transfer(x, 30*testMTU)
		r.faults.Set(netem.Faults{})
		naks := countRNRs(r.b)
		x.send(1, r.bytes(10))
		r.until("RNR NAK", func() bool { return *naks > 0 })
		y.recv(2, 5)
		x.expect(1, verbs.RemoteInvalid)
	}
	x, y := r.a.newEnd(verbs.UD), r.b.newEnd(verbs.UD)
	route, err := r.a.NewRoute(r.b.Info().Address, verbs.Class{Traffic: 0x68})
	r.must(err)
	y.recv(1, 200)
	_, err = x.PostSend([]verbs.Send{{Gather: []verbs.SGE{{Data: r.bytes(99)}}, Route: route, RemoteQP: y.Num()}})
	r.must(err)
	y.expect(1, verbs.Success)
}

func TestJudgesAcceptACapture(t *testing.T) {
	for name, ip := range loopbacks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "soft.pcap")
			open := func() softroce.Wire {
				wire, err := softroce.Capture(listen(t, ip), path)
				if err != nil {
					t.Fatal(err)
				}
				return wire
			}
			r := newSocketRig(t, open(), open())
			var sent []roce.BTH
			r.b.filter.pass = func(packet []byte) bool { sent = append(sent, roce.ParseBTH(packet)); return true }
			r.sendEveryKind()

			opcodes, syndromes := make(map[roce.Opcode]bool), make(map[roce.Syndrome]bool)
			packets := pcaptest.Decode(t, path)
			for _, p := range packets {
				opcodes[roce.Opcode(p.Opcode)] = true
				if roce.Opcode(p.Opcode) == roce.Acknowledge {
					syndromes[roce.Syndrome(p.Syndrome)] = true
				}
				if p.IPv6 != ip.Is6() {
					t.Fatalf("%+v is of the other IP version", p)
				}
				if slices.ContainsFunc(r.a.ends, func(e *end) bool { return uint32(e.Num()) == p.DestQP }) {
					if len(sent) == 0 || sent[0].Opcode != roce.Opcode(p.Opcode) || sent[0].PSN != roce.PSN(p.PSN) {
						t.Fatalf("tshark read %+v, want the first of %+v", p, sent)
					}
					sent = sent[1:]
				}
			}
			if len(sent) > 0 {
				t.Errorf("%d packets were not recorded", len(sent))
			}
			want := []roce.Opcode{roce.UDSendOnly, roce.CNP, roce.TrimNotice}
			for _, op := range []roce.Opcode{roce.SendFirst, roce.SendMiddle, roce.SendLast, roce.SendOnly, roce.Acknowledge} {
				want = append(want, op, op|roce.Extended)
			}
			slices.Sort(want)
			if got := slices.Sorted(maps.Keys(opcodes)); !slices.Equal(got, want) {
				t.Errorf("opcodes %x, want %x", got, want)
			}
			wantSyndromes := []roce.Syndrome{roce.ACK, roce.RNR, roce.NAKSequence, roce.NAKInvalidRequest}
			if got := slices.Sorted(maps.Keys(syndromes)); !slices.Equal(got, wantSyndromes) {
				t.Errorf("syndromes %x, want %x", got, wantSyndromes)
			}
			if n := pcaptest.CheckICRCs(t, path); n < len(packets)*9/10 {
				t.Errorf("scapy checked %d of %d packets", n, len(packets))
			}
		})
	}
}

func TestCaptureRecordsWhatStrangersSend(t *testing.T) {
	r, path := newRig(t, 1), filepath.Join(t.TempDir(), "soft.pcap")
	inner := &filter{Wire: r.network.AddHost(usualLink)}
	wire, err := softroce.Capture(inner, path)
	r.must(err)
	stranger := netip.MustParseAddrPort("10.9.9.9:9")
	corrupt := forge(stranger, wire.Addr(), roce.BTH{}, noise[:40])
	corrupt[20]++
	for _, packet := range [][]byte{nil, noise[:1], noise[:15], corrupt} {
		inner.injected = []softroce.Datagrams{{From: stranger, Data: packet, Segment: len(packet)}}
		if d, ok := wire.Receive(0); !ok || !bytes.Equal(d.Data, packet) {
			t.Fatalf("received %x, want %x", d.Data, packet)
		}
		if file, _ := os.ReadFile(path); !bytes.HasSuffix(file, packet) {
			t.Errorf("%x was not recorded as it came", packet)
		}
	}
	r.must(wire.Close())
}

func TestCaptureLeavesOtherFilesAlone(t *testing.T) {
	r, path := newRig(t, 1), filepath.Join(t.TempDir(), "notes.txt")
	r.must(os.WriteFile(path, []byte("notes"), 0o600))
	_, err := softroce.Capture(r.a.host, path)
	if file, _ := os.ReadFile(path); err == nil || string(file) != "notes" {
		t.Errorf("error %v, and the file holds %q", err, file)
	}
}
