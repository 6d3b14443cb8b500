package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/verbatim-rpc/verbatim/internal/crc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/internal/spin"
	"github.com/verbatim-rpc/verbatim/transports/verbs/softroce"
)

// The UDP floor is what any RPC over this machine's UDP must pay: both ends spin on
// their sockets, use GSO and GRO, and compute a CRC of each packet, and the server
// copies the payload once. It has no reliability, and no goroutines.
//
// A packet is its payload, flags and a CRC. The server answers each packet that
// asks it to.
const (
	floorPacket  = 4096
	floorTrailer = 8
	floorBatch   = 15
	// The client asks for an answer every floorPrompt bytes, and keeps at most
	// floorWindow in flight.
	floorPrompt = 120 << 10
	floorWindow = 1 << 20

	flagPrompt = 1
	flagEnd    = 2
)

// floorCRC runs the same code as the soft device.
func floorCRC(d *crc.Digest, packet []byte) uint32 {
	d.Start(0)
	d.Write(packet)
	return d.Sum()
}

func serveFloor(ctx context.Context, cfg Config, address string, listening func(string)) error {
	addr, err := netip.ParseAddrPort(address)
	if err != nil {
		return errors.New("the UDP floor needs an address of the form IP:port")
	}
	wire, err := softroce.Listen(addr)
	if err != nil {
		return err
	}
	defer wire.Close()
	listening(wire.Addr().String())

	// A server that was not told the size still copies all, into a ring.
	message, at := make([]byte, max(cfg.Size, floorWindow)+floorPacket), 0
	answer := softroce.Batch{Class: 2, Pieces: [][]byte{reply}, Segment: DefaultReplySize, Size: DefaultReplySize}
	var digest crc.Digest
	for idle := 0; ; {
		got, ok := wire.Receive(0)
		if !ok || len(got.Data) < floorTrailer {
			const spins, spinsBetweenChecks = 1 << 18, 1 << 10
			idle++
			if idle > spins {
				time.Sleep(time.Millisecond)
			}
			if (idle > spins || idle%spinsBetweenChecks == 0) && ctx.Err() != nil {
				return nil
			}
			continue
		}
		idle, answer.To = 0, got.From
		for packet := range slices.Chunk(got.Data, got.Segment) {
			n := len(packet) - floorTrailer
			if n < 0 || floorCRC(&digest, packet[:n]) != binary.LittleEndian.Uint32(packet[n+4:]) {
				continue
			}
			at += copy(message[at:], packet[:n])
			if packet[n]&flagEnd != 0 || at > len(message)-floorPacket {
				at = 0
			}
			if packet[n] != 0 {
				_ = wire.Send(0, &answer) // the client reports a loss
			}
		}
	}
}

type floorClient struct {
	softroce.Wire
	batch    softroce.Batch
	trailers [floorBatch][floorTrailer]byte
	digest   crc.Digest
}

// An expectation is an answer to come, for so many bytes. That of a message's end
// has the time when the message started.
type expectation struct {
	bytes int
	start time.Duration
}

func dialFloor(_ context.Context, cfg Config) (client, error) {
	route, err := net.Dial("udp", cfg.Target) // it sends nothing, and finds both addresses
	if err != nil {
		return nil, err
	}
	defer route.Close()
	local, to := route.LocalAddr().(*net.UDPAddr).AddrPort(), route.RemoteAddr().(*net.UDPAddr).AddrPort()
	wire, err := softroce.Listen(netip.AddrPortFrom(local.Addr(), 0))
	to = netip.AddrPortFrom(to.Addr().Unmap(), to.Port())
	return &floorClient{Wire: wire, batch: softroce.Batch{To: to, Class: 2}}, err
}

func (c *floorClient) run(_ context.Context, payload []byte, r *recorder) {
	var expected ring.Queue[expectation]
	var start time.Duration
	window := min(floorWindow, int(c.Backlog()/2))
	offset, unprompted, inFlight, messages := 0, 0, 0, 0
	for heard := spin.Now(); messages > 0 || r.calls == 0 || !r.done(); {
		if (offset > 0 || messages < r.callers && (r.calls == 0 || !r.done())) && inFlight < window {
			if offset == 0 {
				start = spin.Now()
				messages++
			}
			n := min(len(payload)-offset, min(floorBatch, c.MaxSegments())*floorPacket)
			var flags byte
			unprompted += n
			if offset+n == len(payload) {
				flags = flagEnd
				expected.Push(expectation{unprompted, start})
			} else if unprompted >= min(floorPrompt, window/2) {
				flags = flagPrompt
				expected.Push(expectation{bytes: unprompted})
			}
			if err := c.send(payload[offset:offset+n], flags); err != nil {
				r.add(0, err)
				return
			}
			offset, inFlight = offset+n, inFlight+n
			if flags != 0 {
				unprompted = 0
			}
			if flags == flagEnd {
				offset = 0
			}
		}
		if _, ok := c.Receive(0); ok && expected.Len() > 0 {
			e := expected.Pop()
			heard, inFlight = spin.Now(), inFlight-e.bytes
			if e.start != 0 {
				r.add(heard-e.start, nil)
				messages--
			}
		} else if spin.Now()-heard > 2*time.Second {
			r.add(0, errors.New("a datagram was lost, and the floor does not resend"))
			return
		}
	}
}

// send sends data as one batch, with flags on its last packet.
func (c *floorClient) send(data []byte, flags byte) error {
	b := &c.batch
	b.Pieces, b.Segment, b.Size = b.Pieces[:0], min(len(data), floorPacket)+floorTrailer, 0
	for i := 0; i == 0 || len(data) > 0; i++ {
		packet, trailer := data[:min(len(data), floorPacket)], c.trailers[i][:]
		data, trailer[0] = data[len(packet):], 0
		if len(data) == 0 {
			trailer[0] = flags
		}
		binary.LittleEndian.PutUint32(trailer[4:], floorCRC(&c.digest, packet))
		b.Pieces, b.Size = append(b.Pieces, packet, trailer), b.Size+len(packet)+floorTrailer
	}
	return c.Send(0, b)
}

func (*floorClient) describe(*Result) {}
