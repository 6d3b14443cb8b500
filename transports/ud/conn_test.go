package ud_test

import (
	"testing"

	"github.com/verbatim-rpc/verbatim/internal/rdma"
	"github.com/verbatim-rpc/verbatim/internal/rdma/devicetest"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/ud"
)

func transport(d *rdma.Devices) transports.Transport { return ud.Transport{Devices: d} }

func TestConnOnSoft(t *testing.T)     { devicetest.ConnOnSoft(t, transport) }
func TestConnWithFaults(t *testing.T) { devicetest.ConnWithFaults(t, transport) }
func TestConnOnFake(t *testing.T)     { devicetest.ConnOnFake(t, transport) }
func TestConnOnDevice(t *testing.T)   { devicetest.ConnOnDevice(t, transport) }
