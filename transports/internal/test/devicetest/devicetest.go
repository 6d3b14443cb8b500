// Package devicetest holds the tests that rc and ud both pass, on every kind of
// device and in real time.
package devicetest

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/heap"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/rdmatest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/netem"
	"github.com/verbatim-rpc/verbatim/transports/transporttest"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// A Transport makes the transport under test, on the given devices.
type Transport func(*rdma.Devices) transports.Transport

var (
	soft     = transports.Options{Device: softroce.Name}
	hardware = transports.Options{Device: transports.AnyHardware}
)

// ConnOnSoft runs the connection suite on the soft device.
func ConnOnSoft(t *testing.T, transport Transport) {
	transporttest.Run(t, transporttest.Config{Transport: transport(nil), Options: soft})
}

// ConnWithFaults runs it on a soft device whose packets are damaged, and whose
// sequence numbers wrap.
func ConnWithFaults(t *testing.T, transport Transport) {
	injector := netem.New(netem.Faults{Seed: 1, Loss: 0.005, Duplicate: 0.005, Reorder: 0.005, Corrupt: 0.001})
	nearWrap := func() uint32 { return 1<<32 - 20 }
	options := soft
	options.Recovery = "irn"
	transporttest.Run(t, transporttest.Config{
		Transport: transport(&rdma.Devices{Wire: injector.Wrap, FirstSequence: nearWrap}),
		Peer:      transport(&rdma.Devices{FirstSequence: nearWrap}),
		Options:   options, Largest: 4 * mib,
	})
	if n := injector.Counts(); n.Sent > 10000 && (n.Lost == 0 || n.Duplicated == 0 || n.Reordered == 0 || n.Corrupted == 0) {
		t.Errorf("some kind of fault never happened: %+v", n)
	}
}

// ConnOnFake runs it on fake NICs of several kinds.
func ConnOnFake(t *testing.T, transport Transport) {
	type kind struct {
		name           string
		client, server verbstest.FakeConfig
		largest        int
	}
	kinds := []kind{
		{"Plain", verbstest.FakeConfig{}, verbstest.FakeConfig{}, 64 * mib},
		{"FewSGEsAndUnequalMTUs", verbstest.FakeConfig{SendSGEs: 1, Inline: -1}, verbstest.FakeConfig{SendSGEs: 2, MTU: 2048}, 4 * mib},
		{"Memlock8MiB", verbstest.FakeConfig{Memlock: 8 * mib}, verbstest.FakeConfig{Memlock: 8 * mib}, 16 * mib},
		{"Memlock64KiB", verbstest.FakeConfig{Memlock: 64 * kib}, verbstest.FakeConfig{Memlock: 64 * kib}, 4 * mib},
	}
	for _, p := range verbstest.Profiles {
		kinds = append(kinds, kind{p.Name, p.FakeConfig, p.FakeConfig, 4 * mib})
	}
	for _, c := range kinds {
		t.Run(c.name, func(t *testing.T) {
			if (testing.Short() || heap.Poisons) && c.name != "Memlock8MiB" {
				t.Skip("one kind is enough for -short and -race")
			}
			if c.client.NoRoutes && transport(nil).Name() == "ud" {
				s := newScene(t, transport, c.client, c.server, transports.Options{})
				s.refused(t, hardware, "cannot address datagrams")
				s.fallsBack(t, "choose rc")
				return
			}
			client, server := NewNICs(t, c.client, c.server)
			transporttest.Run(t, transporttest.Config{
				Transport: transport(client.Devices), Peer: transport(server.Devices), Options: hardware, Largest: c.largest,
				Solitary: c.client.Memlock == 64*kib, AwaitsLandings: transport(nil).Name() == "rc",
			})
			if n := client.Counters().NotReady + server.Counters().NotReady; n > 0 && transport(nil).Name() == "rc" {
				t.Errorf("%d messages found no receive posted", n)
			}
		})
	}
}

// ConnOnDevice runs it on the machine's RDMA device, or skips if there is none.
func ConnOnDevice(t *testing.T, transport Transport) {
	port := rdmatest.Port(t)
	options := transports.Options{Device: port.Device}
	cfg := transporttest.Config{Transport: transport(nil), Options: options, PeerOptions: options, Largest: 16 * mib} // the processor may be emulated
	cfg.AwaitsLandings = cfg.Transport.Name() == "rc"
	// A RoCE port is chosen by the address that the connection uses.
	if port.Address.IsGlobalUnicast() {
		cfg.Host = port.Address.Unmap().String()
	}
	transporttest.Run(t, cfg)
}
