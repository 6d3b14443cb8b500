package softroce

import (
	"net/netip"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

const (
	// maxSegments is the least that any kernel with UDP_SEGMENT takes.
	maxSegments = 64
	// maxPieces keeps a batch, with one more packet, within IOV_MAX.
	maxPieces = 1024 - maxSGEs - 2
	// copyBelow is the size under which a copy is cheaper than another iovec.
	copyBelow = 512
	// maxHeaders is room for the transport headers of any packet.
	maxHeaders = 128
)

// A route is where packets go.
type route struct {
	peer       *Peer
	class      uint8
	translated bool
	// These are set in the copy that is made for one packet.
	path      uint8
	telemetry bool
}

func (*route) Close() error { return nil }

// Peer and Check are for a flow above a UD queue pair: they say where its peer is now, and
// check the path.
func (r *route) Peer() netip.AddrPort { return r.peer.addr }
func (r *route) Check(now cc.Time)    { r.peer.check(now) }

var zeros [largestPacket]byte

// An outbox finishes packets and gathers them into batches. Payloads are not
// copied, so they must stay as they are until flush.
type outbox struct {
	wire     Wire
	envelope roce.Envelope
	icrc     roce.ICRC
	batch    Batch
	count    int
	// scratch holds headers and small payloads; from loose on, it is not yet in
	// batch.Pieces. It never grows.
	scratch []byte
	loose   int
	headers [maxHeaders]byte
	// wholes holds the packets that go in fragments, and cut counts them.
	wholes []byte
	cut    roce.PSN

	failed    uint64
	lastError error
}

func (o *outbox) init(wire Wire) {
	o.wire, o.envelope.Source = wire, wire.Addr()
	o.scratch = make([]byte, 0, min(maxDatagram, wire.MaxSegments()*largestPacket))
}

// joins reports whether a packet of this size can ride in the current batch.
func (o *outbox) joins(r *route, to netip.AddrPort, size int) bool {
	b := &o.batch
	return o.count > 0 && b.To == to && b.Class == r.class && b.Path == r.path &&
		size <= b.Segment && b.Size == o.count*b.Segment && b.Size+size <= maxDatagram &&
		o.count < o.wire.MaxSegments() && len(b.Pieces) < maxPieces
}

// begin returns a buffer that holds the BTH of a packet with a payload of n
// bytes, for the caller to append further headers to.
func (o *outbox) begin(h roce.BTH, n int) []byte {
	h.Pad = roce.PadFor(n)
	return h.Append(o.headers[:0])
}

// add queues a packet whose payload is n bytes of pieces, after the first skip.
func (o *outbox) add(now cc.Time, r *route, headers []byte, pieces [][]byte, skip, n int) {
	size, p := r.sizeOf(headers, n), r.peer
	p.largest, p.used = max(p.largest, size), true
	if p.limit > 0 && size > p.limit {
		o.addFragments(now, r, headers, pieces, skip, n)
	} else {
		o.addWhole(now, r, p.addr, headers, pieces, skip, n)
	}
}

func (r *route) sizeOf(headers []byte, n int) int {
	size := len(headers) + n + int(roce.PadFor(n)) + roce.ICRCSize
	if r.telemetry {
		size += roce.TelemetrySize
	}
	return size
}

func (o *outbox) addWhole(now cc.Time, r *route, to netip.AddrPort, headers []byte, pieces [][]byte, skip, n int) {
	size, pad := r.sizeOf(headers, n), int(roce.PadFor(n))
	if r.telemetry {
		roce.MarkTelemetry(headers)
	}
	if !o.joins(r, to, size) {
		o.flush(now)
		o.batch.To, o.batch.Class, o.batch.Path, o.batch.Segment = to, r.class, r.path, size
		o.envelope.Destination = to
	}
	o.envelope.ID = uint16(o.count)
	o.count++
	o.batch.Size += size

	if r.translated || r.path != 0 { // only the wire knows another path's port
		roce.MarkTranslated(headers)
	}
	o.icrc.Begin(&o.envelope, size, headers)
	o.scratch = append(o.scratch, headers...)
	for i := 0; n > 0; i++ {
		piece := pieces[i]
		if skip >= len(piece) {
			skip -= len(piece)
			continue
		}
		piece = piece[skip:min(len(piece), skip+n)]
		skip, n = 0, n-len(piece)
		o.icrc.Write(piece)
		if len(piece) < copyBelow {
			o.scratch = append(o.scratch, piece...)
		} else {
			o.seal()
			o.batch.Pieces = append(o.batch.Pieces, piece)
		}
	}
	if pad > 0 {
		o.scratch = append(o.scratch, "\x00\x00\x00"[:pad]...)
		o.icrc.Write(o.scratch[len(o.scratch)-pad:])
	}
	if r.telemetry {
		o.scratch = append(o.scratch, make([]byte, roce.TelemetrySize)...)
		o.icrc.WriteTelemetry()
	}
	o.scratch = o.icrc.Append(o.scratch)
}

// seal makes a piece of what was last written to scratch.
func (o *outbox) seal() {
	if o.loose < len(o.scratch) {
		o.batch.Pieces = append(o.batch.Pieces, o.scratch[o.loose:])
		o.loose = len(o.scratch)
	}
}

func (o *outbox) flush(now cc.Time) {
	if o.count == 0 {
		return
	}
	o.seal()
	if err := o.wire.Send(now, &o.batch); err != nil {
		o.failed += uint64(o.count)
		o.lastError = err
	}
	clear(o.batch.Pieces)
	o.batch.Pieces, o.batch.Size = o.batch.Pieces[:0], 0
	o.scratch, o.loose, o.count = o.scratch[:0], 0, 0
}
