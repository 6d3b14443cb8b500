package roce_test

import (
	"fmt"
	"net/netip"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

func Example() {
	envelope := roce.Envelope{
		Source:      netip.MustParseAddrPort("192.0.2.1:49152"),
		Destination: netip.MustParseAddrPort("192.0.2.2:4791"),
	}
	payload := []byte("hello")
	header := roce.BTH{Opcode: roce.SendOnly, Pad: roce.PadFor(len(payload)), DestQP: 17, PSN: 1}
	packet := append(header.Append(nil), payload...)
	packet = append(packet, make([]byte, header.Pad+roce.ICRCSize)...)
	var icrc roce.ICRC
	icrc.Seal(&envelope, packet)

	header, payload, err := roce.Parse(packet)
	_, intact := icrc.Check(&envelope, packet)
	fmt.Println(len(packet), header.DestQP, string(payload), intact, err)
	// Output: 24 17 hello true <nil>
}
