package softroce_test

import (
	"fmt"
	"log"
	"math/rand/v2"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

func ExampleNew() {
	wire, err := softroce.Listen(netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		log.Fatal(err)
	}
	device := softroce.New(wire, rand.NewPCG(rand.Uint64(), rand.Uint64()))
	defer device.Close()
	info := device.Info()
	fmt.Println(info.Name, info.Address.GID, info.MTU)
	// Output: soft 127.0.0.1 4096
}
