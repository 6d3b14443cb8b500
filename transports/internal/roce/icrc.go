package roce

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/internal/crc"
)

const (
	maskedLink = 8 // ones that stand in for InfiniBand's local route header
	ipv4Size   = 20
	ipv6Size   = 40
	udpSize    = 8
	protoUDP   = 17
	// afterID is the length of the IPv4 and UDP headers from the identification on.
	afterID = ipv4Size - 4 + udpSize
)

// An Envelope is what the ICRC covers of a packet's IP and UDP headers.
type Envelope struct {
	Source, Destination netip.AddrPort
	// ID is the IPv4 identification. Don't Fragment is taken to be set.
	ID uint16
}

// AppendIP appends the IP header of a packet of size bytes, with the given
// traffic class and hop limit and with ones for a checksum.
func (e *Envelope) AppendIP(b []byte, size int, class, hops uint8) []byte {
	be := binary.BigEndian
	if e.Source.Addr().Is4() {
		b = slices.Grow(b, ipv4Size)[:len(b)+ipv4Size]
		h := (*[ipv4Size]byte)(b[len(b)-ipv4Size:])
		be.PutUint32(h[:], 0x45<<24|uint32(class)<<16|uint32(uint16(ipv4Size+udpSize+size)))
		be.PutUint64(h[4:], uint64(e.ID)<<48|0x4000<<32|uint64(hops)<<24|protoUDP<<16|0xffff)
		*(*[4]byte)(h[12:]), *(*[4]byte)(h[16:]) = e.Source.Addr().As4(), e.Destination.Addr().As4()
		return b
	}
	source, destination := e.Source.Addr().As16(), e.Destination.Addr().As16()
	b = be.AppendUint32(b, 6<<28|uint32(class)<<20|0xfffff)
	b = append(be.AppendUint16(b, uint16(udpSize+size)), protoUDP, hops)
	return append(append(b, source[:]...), destination[:]...)
}

// An ICRC computes the invariant CRC that ends each packet: CRC-32 over the
// headers, with the fields that routers change read as ones, and the payload.
// The zero value is ready; it is not safe for concurrent use.
type ICRC struct {
	// Off makes each ICRC zero, and passes each packet. It is for a simulated link, which damages none.
	Off bool

	digest crc.Digest
	// unshift caches, by packet size, the factor that Check divides by.
	unshift [16]struct {
		size   int
		factor uint32
	}
}

// Begin starts on a packet of size bytes, ICRC included. head is its start, and
// holds at least the BTH.
func (c *ICRC) Begin(e *Envelope, size int, head []byte) {
	if c.Off {
		return
	}
	if isTranslated(head) {
		e = &blank
	}
	// The first four of the ones bring the CRC's register to zero, where a Digest starts.
	// So they can be replaced by as many zeros as suit it.
	be, ip := binary.BigEndian, ipv4Size
	if !e.Source.Addr().Is4() {
		ip = ipv6Size
	}
	zeros := -(maskedLink/2 + ip + udpSize + size - ICRCSize) & (crc.Step - 1)
	b := c.digest.Start(zeros + maskedLink/2 + ip + udpSize + BTHSize)
	*(*[crc.Step]byte)(b) = [crc.Step]byte{}
	b = b[zeros:]
	be.PutUint32(b, math.MaxUint32)
	e.AppendIP(b[:maskedLink/2], size, 0xff, 0xff)
	b = b[maskedLink/2+ip:][:udpSize+BTHSize]
	be.PutUint64(b, uint64(e.Source.Port())<<48|uint64(e.Destination.Port())<<32|uint64(uint16(udpSize+size))<<16|0xffff)
	*(*[BTHSize]byte)(b[udpSize:]) = [BTHSize]byte(head)
	b[udpSize+4] = 0xff // FECN, BECN and reserved bits
	if len(head) > BTHSize {
		c.Write(head[BTHSize:])
	}
}

// Write adds the packet's next bytes.
func (c *ICRC) Write(p []byte) {
	if !c.Off {
		c.digest.Write(p)
	}
}

// Append appends the ICRC of what was written to b.
func (c *ICRC) Append(b []byte) []byte {
	if c.Off {
		return append(b, 0, 0, 0, 0)
	}
	return binary.LittleEndian.AppendUint32(b, c.digest.Sum())
}

// Seal writes the ICRC of a whole packet into its last bytes, if it is long
// enough to have one.
func (c *ICRC) Seal(e *Envelope, packet []byte) {
	if end := len(packet) - ICRCSize; end >= BTHSize {
		c.cover(e, packet)
		c.Append(packet[:end])
	}
}

// cover takes in a whole packet.
func (c *ICRC) cover(e *Envelope, packet []byte) {
	field := Telemetry(packet)
	c.Begin(e, len(packet), packet[:len(packet)-ICRCSize-len(field)])
	if field != nil {
		c.WriteTelemetry()
	}
}

// WriteTelemetry adds a telemetry field, whatever it holds.
func (c *ICRC) WriteTelemetry() { c.Write(maskedTelemetry) }

// Check verifies a packet of at least BTHSize+ICRCSize bytes. A UDP socket does
// not show the IPv4 identification, so e.ID is only a guess: Check solves for
// the value that makes the ICRC right and returns it. That leaves 16 bits of
// checking, and more if the caller knows which values the sender uses.
func (c *ICRC) Check(e *Envelope, packet []byte) (id uint16, ok bool) {
	if c.Off {
		return e.ID, true
	}
	end := len(packet) - ICRCSize
	c.cover(e, packet)
	diff := c.digest.Sum() ^ binary.LittleEndian.Uint32(packet[end:])
	if isTranslated(packet) {
		return 0, diff == 0
	}
	if diff == 0 || !e.Source.Addr().Is4() {
		return e.ID, diff == 0
	}
	// A CRC is linear: a change to the identification changes it by that change
	// times x^(8n), where n bytes run from the field to the end.
	cached := &c.unshift[len(packet)/4%len(c.unshift)]
	if cached.size != len(packet) {
		cached.size, cached.factor = len(packet), inversePower(8*(afterID+end))
	}
	change := multiply(diff, cached.factor)
	return e.ID ^ (uint16(change)<<8 | uint16(change)>>8), change>>16 == 0
}

// multiply multiplies two polynomials modulo that of CRC-32. As in the CRC, the
// top bit is the coefficient of x^0.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.IEEE&-(b&1)
	}
	return product
}

// inversePower returns x^-n.
func inversePower(n int) uint32 {
	const one, inverseX = 1 << 31, crc32.IEEE<<1&0xffffffff | 1
	power := uint32(one)
	for square := uint32(inverseX); n > 0; n, square = n>>1, multiply(square, square) {
		if n&1 != 0 {
			power = multiply(power, square)
		}
	}
	return power
}
