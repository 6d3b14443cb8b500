package softroce

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// pcapHeader starts a little-endian pcap file of version 2.4, with nanosecond
// times, packets of up to 65,536 bytes and link type RAW (IPv4 or IPv6).
var pcapHeader = []byte{0x4d, 0x3c, 0xb2, 0xa1, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 101, 0, 0, 0}

// capturing holds the addresses of this process's captured wires, so that a
// packet from one to another is recorded once.
var capturing sync.Map

// Capture returns a wire that appends the packets of wire to the pcap file at
// path, which several devices and processes may share.
//
// Wireshark knows RoCEv2 by its port, so each packet is recorded as if sent to
// port 4791. Its ICRC is adjusted to match: a wrong one stays wrong.
func Capture(wire Wire, path string) (Wire, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the packet capture: %w", err)
	}
	if err := startCapture(file); err != nil {
		return nil, errors.Join(fmt.Errorf("packet capture %s: %w", path, err), file.Close())
	}
	capturing.Store(wire.Addr(), true)
	return &capture{Wire: wire, file: file}, nil
}

func startCapture(file *os.File) error {
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	defer func() { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }()
	header := make([]byte, len(pcapHeader))
	if n, _ := file.ReadAt(header, 0); n == 0 {
		_, err := file.Write(pcapHeader)
		return err
	}
	if !bytes.Equal(header, pcapHeader) {
		return errors.New("the file holds something else; remove it or name another")
	}
	return nil
}

type capture struct {
	Wire
	file    *os.File
	icrc    roce.ICRC
	records []byte
	err     error
}

func (c *capture) Send(now cc.Time, b *Batch) error {
	c.record(roce.Envelope{Source: c.Addr(), Destination: b.To}, b.Class, b.Join(nil), b.Segment)
	return c.Wire.Send(now, b)
}

func (c *capture) Receive(now cc.Time) (Datagrams, bool) {
	d, ok := c.Wire.Receive(now)
	if !ok {
		return d, false
	}
	if _, recorded := capturing.Load(d.From); !recorded && len(d.Data) > 0 {
		c.record(roce.Envelope{Source: d.From, Destination: d.destination(c.Addr())}, d.Class, d.Data, d.Segment)
	}
	return d, true
}

func (c *capture) Close() error {
	capturing.Delete(c.Addr())
	return errors.Join(c.err, c.file.Close(), c.Wire.Close())
}

// record writes a batch with one write, so that other writers cannot split it.
func (c *capture) record(e roce.Envelope, class uint8, data []byte, segment int) {
	now := time.Now()
	c.records = c.records[:0]
	for packet := range slices.Chunk(data, segment) {
		frame := c.frame(e, class, packet)
		for _, field := range []int{int(now.Unix()), now.Nanosecond(), len(frame), len(frame)} {
			c.records = binary.LittleEndian.AppendUint32(c.records, uint32(field))
		}
		c.records = append(c.records, frame...)
		e.ID++
	}
	if c.err == nil {
		_, c.err = c.file.Write(c.records)
	}
}

// frame puts IP and UDP headers on a packet.
func (c *capture) frame(e roce.Envelope, class uint8, packet []byte) []byte {
	shown := e
	shown.Destination = netip.AddrPortFrom(e.Destination.Addr(), verbs.RoCEPort)
	packet = slices.Clone(packet)
	if len(packet) >= roce.BTHSize+roce.ICRCSize {
		if id, ok := c.icrc.Check(&e, packet); ok {
			shown.ID = id
			c.icrc.Seal(&shown, packet)
		}
	}
	const hopLimit = 64
	frame := shown.AppendIP(nil, len(packet), class, hopLimit)
	if shown.Source.Addr().Is4() {
		binary.BigEndian.PutUint16(frame[10:], checksum(0, frame)%0xffff)
	} else {
		frame[1], frame[2], frame[3] = frame[1]&0xf0, 0, 0 // no flow label
	}
	udp, udpLength := len(frame), 8+len(packet)
	for _, field := range []uint16{shown.Source.Port(), verbs.RoCEPort, uint16(udpLength), 0} {
		frame = binary.BigEndian.AppendUint16(frame, field)
	}
	frame = append(frame, packet...)
	// The checksum starts at the two addresses, which end the IP header.
	addresses := udp - 2*shown.Source.Addr().BitLen()/8
	binary.BigEndian.PutUint16(frame[udp+6:], checksum(unix.IPPROTO_UDP+udpLength, frame[addresses:]))
	return frame
}

// checksum is that of RFC 1071, over b and a sum so far. It is never 0.
func checksum(sum int, b []byte) uint16 {
	for i, octet := range b {
		sum += int(octet) << (8 - i%2*8)
	}
	return uint16(0xffff - sum%0xffff)
}
