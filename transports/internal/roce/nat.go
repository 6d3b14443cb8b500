package roce

import (
	"encoding/binary"
	"net/netip"
)

// Between two soft devices, these packets find a way through address translation, and check it.
// They belong to no queue pair, and their payload is a Binding.
const (
	BindingRequest  Opcode = 0xdd
	BindingResponse Opcode = 0xde
	BindingSize            = 16
)

// translated is a reserved bit of the BTH's ninth byte.
const translated = 0x01

// blank is what the ICRC of a translated packet covers in place of its own envelope.
var blank = Envelope{
	Source:      netip.AddrPortFrom(netip.IPv6Unspecified(), 0),
	Destination: netip.AddrPortFrom(netip.IPv6Unspecified(), 0),
}

// MarkTranslated flags a packet, before its ICRC is computed, as one whose addresses
// and ports change on the way. The ICRC then leaves them out.
func MarkTranslated(packet []byte) { packet[8] |= translated }

func isTranslated(packet []byte) bool { return packet[8]&translated != 0 }

// A Binding opens a mapping in the translators on its way, and shows the receiver
// which address they gave its sender. Zeros may follow it, to try a size of packet.
type Binding struct {
	// Token names the connection to the receiver.
	Token uint64
	// Value is a request's own, for the response to repeat, or a response's proof.
	Value uint64
}

// Append appends the payload to b.
func (k Binding) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, k.Token), k.Value)
}

// ParseBinding reads the first BindingSize bytes of b.
func ParseBinding(b []byte) Binding {
	return Binding{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}
}
