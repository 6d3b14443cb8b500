package devicetest

import (
	"slices"
	"testing"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/cc/recovery"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/conntest"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/verbstest"
	"github.com/verbatim-rpc/verbatim/transports/netem"
)

// Refusals lists the controllers and recovery schemes that cannot work between
// each pair of kinds of device. All work between two soft ones.
type Refusals struct{ RoCE, InfiniBand, SoftToRoCE []string }

// Choices dials every combination. Each must work as asked, on one server, or be
// refused with the reason.
func Choices(t *testing.T, transport Transport, refusals Refusals) {
	for _, c := range []struct {
		name           string
		client, server transports.Options
		infiniBand     bool
		refused        []string
	}{
		{"Soft", soft, soft, false, nil},
		{"RoCE", hardware, hardware, false, refusals.RoCE},
		{"InfiniBand", hardware, hardware, true, refusals.InfiniBand},
		{"SoftToRoCE", soft, hardware, false, refusals.SoftToRoCE},
	} {
		t.Run(c.name, func(t *testing.T) {
			config := verbstest.FakeConfig{InfiniBand: c.infiniBand, Memlock: 32 * mib}
			s := newScene(t, transport, config, config, c.server)
			// A fake is on no real network, so nothing may be sent to its address.
			reachable := c.client.Device == c.server.Device
			if !reachable {
				s.client.Devices.Wire = netem.New(netem.Faults{Loss: 1}).Wrap
			}
			for _, extra := range []struct {
				controller, scheme string
				params             cc.Params
				works              bool
				reason             string
			}{
				{"swift", "gbn", cc.Params{"reserve": "on", "priority_tclass": "184"}, !slices.Contains(c.refused, "pcrp"), "reserve=on needs a receiver's grants"},
				{"udmp", "", cc.Params{"paths": "4"}, c.refused == nil, "needs a choice of UDP source ports"},
				{"udmp", "gbn", cc.Params{"paths": "4"}, false, "the controller udmp, on 4 paths, needs"},
			} {
				options := c.client
				options.Controller, options.Recovery, options.Params = extra.controller, extra.scheme, extra.params
				if !extra.works {
					s.refused(t, options, extra.reason)
				} else if reachable {
					client, server := s.Connect(s.target(options))
					conntest.Call(client, server, 256*kib)
				}
			}
			for _, controller := range cc.Names() {
				for _, scheme := range recovery.Names() {
					options := c.client
					options.Controller, options.Recovery = controller, scheme
					switch {
					case slices.Contains(c.refused, controller):
						s.refused(t, options, "the controller "+controller+" needs")
					case slices.Contains(c.refused, scheme):
						s.refused(t, options, "the recovery scheme "+scheme+" needs")
					case reachable:
						client, server := s.Connect(s.target(options))
						conntest.Call(client, server, 64*kib)
						if info := server.Info(); info.Controller != controller || info.Recovery != scheme {
							t.Errorf("asked for %s and %s, and got %v", controller, scheme, info)
						}
					}
				}
			}
		})
	}
	t.Run("InfiniBandToRoCE", func(t *testing.T) {
		s := newScene(t, transport, verbstest.FakeConfig{InfiniBand: true}, verbstest.FakeConfig{}, transports.Options{})
		s.refused(t, hardware, "one is on InfiniBand and the other on Ethernet")
	})
}
