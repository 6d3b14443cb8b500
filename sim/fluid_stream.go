package sim

import (
	"time"

	"github.com/verbatim-rpc/verbatim/sim/internal/fabric"
	"github.com/verbatim-rpc/verbatim/transports/simhost"
)

// A stream is messages on one path, one after the other. Its rates count payload, in bytes a nanosecond.
type stream struct {
	// path and back have the numbers of the ports there and back.
	path, back []int32
	// A packet's last byte travels for delay, and perByte for each byte of the packet.
	delay, perByte float64
	// For each byte of payload, wire bytes take the path and acks bytes come back.
	wire, acks float64
	// latency is how long a message's last byte travels, and most the rate that the window allows.
	latency, most float64
	weight, rate  float64
	// size is that of the current message.
	size int64
}

// newStream returns one whose current message has a size.
func (w *world) newStream(from, to fabric.Address, sourcePort uint16, size int64) stream {
	s, path := stream{weight: 1}, w.pathOf(from, to, sourcePort)
	s.most = float64(w.cfg.Window) / float64(roundTrip(path, w.cfg.MTU)+1)
	ports, slowest := make([]int32, 0, 2*len(path)), 0.0
	for _, p := range path {
		perByte := float64(time.Second) / float64(p.Link().Rate)
		ports, slowest = append(ports, int32(p.Number())), max(slowest, perByte)
		s.delay, s.perByte = s.delay+float64(p.Link().Delay), s.perByte+perByte
	}
	s.perByte -= slowest // its time on that link is in the stream's rate
	hops := len(ports)
	for _, p := range w.pathOf(to, from, sourcePort) {
		ports = append(ports, int32(p.Number()))
	}
	s.path, s.back = ports[:hops], ports[hops:]
	s.carry(w.cfg.MTU, size)
	return s
}

// carry makes a message of a size the current one.
func (s *stream) carry(mtu int, size int64) {
	const headers = simhost.HeaderSize + fabric.Overhead
	packets := float64(packetsOf(size, mtu)) / float64(size)
	s.size, s.wire, s.acks = size, 1+packets*headers, packets*(simhost.AckSize+fabric.Overhead)
	s.latency = s.delay + s.perByte*float64(min(size, int64(mtu))+headers)
}
