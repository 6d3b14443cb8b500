package netem

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

// Reseal mends the checksum of a packet that a wire has changed, so that the device which
// receives it takes the change for the sender's.
func Reseal(packet []byte, from, to netip.AddrPort) {
	new(roce.ICRC).Seal(&roce.Envelope{Source: from, Destination: to}, packet)
}
