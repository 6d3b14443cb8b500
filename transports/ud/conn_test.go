package ud_test

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/internal/rdma"
	"github.com/verbatim-rpc/verbatim/transports/internal/test/devicetest"
	"github.com/verbatim-rpc/verbatim/transports/ud"
)

func transport(d *rdma.Devices) transports.Transport { return d.Transport(ud.Transport{}.Name()) }

func TestConnOnSoft(t *testing.T)     { devicetest.ConnOnSoft(t, transport) }
func TestConnWithFaults(t *testing.T) { devicetest.ConnWithFaults(t, transport) }
func TestConnOnFake(t *testing.T)     { devicetest.ConnOnFake(t, transport) }
func TestConnOnDevice(t *testing.T)   { devicetest.ConnOnDevice(t, transport) }

func TestSetUpFailures(t *testing.T) { devicetest.SetUpFailures(t, transport) }
func TestLaterFailures(t *testing.T) { devicetest.LaterFailures(t, transport) }
func TestDeadPath(t *testing.T)      { devicetest.DeadPath(t, transport) }
func TestSmallerMTU(t *testing.T)    { devicetest.SmallerMTU(t, transport) }
func TestMemlock(t *testing.T)       { devicetest.Memlock(t, transport) }
func TestHeldBuffers(t *testing.T)   { devicetest.HeldBuffers(t, transport) }

func TestChoices(t *testing.T) {
	devicetest.Choices(t, transport, devicetest.Refusals{
		RoCE:       []string{"hpcc", "dcp"},
		InfiniBand: []string{"dcqcn", "dctcp", "hpcc", "mprdma", "dcp"},
		SoftToRoCE: []string{"hpcc", "dcp"},
	})
}
