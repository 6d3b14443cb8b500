package nattest

import (
	"strings"
	"testing"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/rpc"
)

// A translator has a mapping for the one port that sent a binding request.
func TestMultipathKeepsToOnePortThroughARelay(t *testing.T) {
	r := newRelay(t, home4, home4)
	behind(t, r, home4, onlyPort(r))
	for _, transport := range softTransports {
		connect(t, transport, r.tcp.Addr(), rpc.Controller("udmp", nil))
		connect(t, transport, r.tcp.Addr(), rpc.Controller("hpcc", cc.Params{"reserve": "on"}))
		_, err := dial(t, transport, r.tcp.Addr(), rpc.Controller("udmp", cc.Params{"paths": "4"}))
		if err == nil || !strings.Contains(err.Error(), "addresses are translated") {
			t.Errorf("%s on 4 paths: got %v", transport, err)
		}
	}
}
