package ud

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/memcopy"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/mem"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// receiving is the receiving half of a session. Records and chunks are each
// delivered in order, and a loss in one lane does not hold up the other.
type receiving struct {
	receiver      flow.Receiver
	firstReceived uint32 // how packet 0 is written

	// wantRecord is the number of the next record to deliver, and early holds
	// copies of later ones.
	wantRecord uint32
	early      map[uint32]*mem.Buffer
	// landings are those of the chunks that have begun to arrive; the oldest has the number firstLanding.
	landings     ring.Queue[landing]
	firstLanding uint32

	trims []trim
	// bitmap holds a selective acknowledgement until the device has sent it.
	bitmap []byte
}

type landing struct {
	into []byte
	// has says which pieces are in place. Counting them would let a peer leave a
	// hole that shows old memory.
	has [maxChunkPieces / 64]uint64
	// filled is their size, and reach the end of the furthest.
	filled, reach int
	sawLast       bool
}

type trim struct{ seq, stamp uint32 }

// hears reports whether a datagram is from this session's peer. Hardware sends from any
// port, and shows none; a flow with several paths uses several.
func (s *session) hears(h *header, d *verbs.Datagram) bool {
	switch {
	case s.route == nil || h.epoch != s.epoch || !d.From(s.peerQP):
		return false
	case !d.Source.IsValid():
		return true
	case s.soft == nil:
		return d.Source == s.peerAddr
	}
	peer := s.soft.Peer()
	return d.Source == peer.Addr() && (d.SourcePort == peer.Port() || s.multipath)
}

// receive takes one packet, and reports whether it made sense.
func (s *session) receive(now cc.Time, h *header, d *verbs.Datagram) bool {
	payload := d.Payload[headerSize:]
	switch {
	case d.Trimmed:
		if s.trimming && len(s.trims) < maxCredits {
			s.trims = append(s.trims, trim{h.seq, h.stamp})
			s.noteTrimmed(now, h)
			s.Wake()
		}
		return s.trimming
	case len(payload) > s.payload:
		return false
	case h.kind == kindAck:
		if h.flags&flagTelemetry != 0 {
			if len(payload) < roce.TelemetrySize {
				return false
			}
			s.sender.Telemetry(now, payload)
			payload = payload[roce.TelemetrySize:]
		}
		return s.acknowledged(now, h, payload)
	case h.kind >= kindRequest:
		return s.receiveReservation(now, h)
	case h.kind == kindTrim:
		seq, ok := flow.Extend(h.seq, s.firstSent, s.sender.Oldest())
		if ok {
			s.sender.Trimmed(now, seq, h.stamp)
			s.Wake()
		}
		return ok
	}
	seq, ok := flow.Extend(h.seq, s.firstReceived, s.receiver.Expected())
	if !ok || !s.receiver.InSpan(seq) || !s.acknowledged(now, h, nil) {
		return false
	}
	if d.Marked {
		s.receiver.Marked(now)
	}
	t := flow.Transmission{Prompt: h.flags&flagPrompt != 0 || d.Marked, Stamp: h.stamp}
	switch {
	case s.receiver.Has(seq):
		s.receiver.Duplicate(now, t)
	case !s.selective && seq > s.receiver.Expected():
		s.receiver.Refuse(now, seq)
	case h.kind == kindRecord && s.takeRecord(h.number, payload), h.kind == kindChunk && s.takePiece(h, payload):
		s.receiver.Accept(now, seq, t)
	default:
		return false
	}
	if s.telemetry != nil {
		copy(s.telemetry, d.Telemetry)
	}
	if s.reservation != nil {
		s.reservation.Arrived(now, &s.receiver, len(payload))
	}
	s.wakeAt(s.receiver.Deadline())
	return true
}

func (s *session) takeRecord(number uint32, record []byte) bool {
	if ahead := number - s.wantRecord; ahead > 0 {
		if ahead > uint32(recordWindow/s.payload) || s.early[number] != nil {
			return false
		}
		if s.early == nil {
			s.early = make(map[uint32]*mem.Buffer)
		}
		s.early[number] = mem.Get(len(record))
		copy(s.early[number].Bytes(), record)
		return true
	}
	s.deliver(record)
	for len(s.early) > 0 && s.early[s.wantRecord] != nil {
		b := s.early[s.wantRecord]
		delete(s.early, s.wantRecord)
		s.deliver(b.Bytes())
		b.Release()
	}
	return true
}

func (s *session) deliver(record []byte) {
	s.wantRecord++
	if s.cause == nil {
		if err := s.end.Receive(record); err != nil {
			s.Fail(err)
		}
	}
}

// takePiece copies a piece straight to its place, whatever has arrived before it.
func (s *session) takePiece(h *header, piece []byte) bool {
	index, last := h.number-s.firstLanding, h.flags&flagLast != 0
	if index >= maxChunks || h.piece >= maxChunkPieces || !last && len(piece) != s.payload {
		return false
	}
	for s.landings.Len() <= int(index) {
		into, _ := s.end.NextLanding()
		if into == nil {
			return false // it will be sent again
		}
		s.landings.Push(landing{into: into})
	}
	l, offset := s.landings.At(int(index)), int(h.piece)*s.payload
	word, bit := &l.has[h.piece/64], uint64(1)<<(h.piece%64)
	if *word&bit != 0 || offset+len(piece) > len(l.into) {
		return false
	}
	*word |= bit
	s.progress++
	l.filled += memcopy.Cold(l.into[offset:], piece)
	l.reach, l.sawLast = max(l.reach, offset+len(piece)), l.sawLast || last

	for s.cause == nil && s.landings.Len() > 0 && s.landings.At(0).complete() {
		s.firstLanding++
		if err := s.end.Landed(s.landings.Pop().filled); err != nil {
			s.Fail(err)
		}
	}
	return true
}

func (l *landing) complete() bool { return l.sawLast && l.filled == l.reach }

func (s *session) Divert(number uint64) {
	l := s.landings.At(int(uint32(number) - s.firstLanding))
	l.into = make([]byte, len(l.into))
}

// report returns a header with the acknowledgement that is owed, and the bitmap
// for it as far as that fits in scratch.
func (s *session) report(now cc.Time, scratch []byte) (header, []byte) {
	ack := s.receiver.Report(now, scratch)
	return header{
		session: s.peerID, epoch: s.peerEpoch,
		flags:    flagIf(ack.Gap, flagGap) | flagIf(s.receiver.TakeNotification(), flagNotify),
		expected: s.firstReceived + uint32(ack.Expected), echo: ack.Echo, held: ack.Held, marks: ack.Marks,
	}, ack.Selective
}

// acknowledge sends an acknowledgement alone, if one is due.
func (s *session) acknowledge(now cc.Time) {
	if now < s.receiver.Deadline() || !s.endpoint.room(s) {
		return
	}
	var scratch []byte
	if s.selective && s.receiver.Disordered() {
		if s.bitmap == nil {
			s.bitmap = make([]byte, min(flow.MaxSpan/8, s.payload-len(s.telemetry)))
		}
		scratch = s.bitmap
	}
	h, bitmap := s.report(now, scratch)
	h.kind = kindAck
	payload := make([][]byte, 0, 2)
	if s.telemetry != nil {
		h.flags, payload = h.flags|flagTelemetry, append(payload, s.telemetry)
	}
	if len(bitmap) > 0 {
		payload = append(payload, bitmap)
	}
	s.endpoint.prepare(s, &h, payload)
}

func (s *session) returnTrims() {
	for len(s.trims) > 0 && s.endpoint.room(s) {
		t := s.trims[0]
		s.endpoint.prepare(s, &header{kind: kindTrim, session: s.peerID, epoch: s.peerEpoch, seq: t.seq, stamp: t.stamp}, nil)
		s.trims = s.trims[1:]
	}
}

func (s *session) closeReceiving() {
	for _, b := range s.early {
		b.Release()
	}
	s.early, s.landings, s.trims = nil, ring.Queue[landing]{}, nil
}
