package seal_test

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/rdma/devicetest"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/rc"
	"github.com/verbatim-rpc/verbatim/transports/tcp"
	"github.com/verbatim-rpc/verbatim/transports/transporttest"
	"github.com/verbatim-rpc/verbatim/transports/ud"
	"github.com/verbatim-rpc/verbatim/transports/verbs/verbstest"
)

func TestConn(t *testing.T) {
	soft := transports.Options{Device: "soft"}
	for _, cfg := range []transporttest.Config{
		{Transport: rc.Transport{}, Options: soft, Largest: 4 << 20},
		{Transport: ud.Transport{}, Options: soft, Largest: 4 << 20},
		{Transport: tcp.Transport{}, Largest: 24 << 20}, // beyond 16 MiB, segments grow
	} {
		cfg.Sealed = true
		t.Run(cfg.Transport.Name(), func(t *testing.T) { transporttest.Run(t, cfg) })
	}
}

// A NIC lends small messages from its receive buffers, where they are opened.
func TestConnOnFake(t *testing.T) {
	client, server := devicetest.NewNICs(t, verbstest.FakeConfig{}, verbstest.FakeConfig{})
	transporttest.Run(t, transporttest.Config{
		Transport: client.Devices.Transport("rc"), Peer: server.Devices.Transport("rc"),
		Options: transports.Options{Device: transports.AnyHardware}, Largest: 4 << 20, Sealed: true,
	})
}
