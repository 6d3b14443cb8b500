package softroce

import (
	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// sendDatagrams sends everything posted to a UD queue pair.
func (qp *queuePair) sendDatagrams(now cc.Time) {
	out := &qp.device.out
	for qp.sends.Len() > 0 {
		s := qp.sends.At(0)
		if s.length > maxMTU {
			qp.finishSend(verbs.LocalLength)
			continue
		}
		h := roce.BTH{Opcode: roce.UDSendOnly, DestQP: uint32(s.remoteQP), Trimmable: s.trimmable}
		headers := roce.DETH{QKey: verbs.QKey, SourceQP: uint32(qp.num)}.Append(out.begin(h, s.length))
		r := s.route
		if s.path != 0 || s.telemetry {
			own := *r
			own.path, own.telemetry, r = s.path, s.telemetry, &own
		}
		out.add(now, r, headers, s.pieces, 0, s.length)
		// The outbox is flushed before anyone can poll this completion.
		qp.finishSend(verbs.Success)
	}
}

// Lend implements [verbs.Lender].
func (qp *queuePair) Lend(f func(cc.Time, verbs.Datagram)) { qp.borrower = f }

// receiveDatagram takes one packet, and reports whether it made sense.
func (qp *queuePair) receiveDatagram(now cc.Time, p *packet) bool {
	if p.Opcode != roce.UDSendOnly || len(p.body) < roce.DETHSize {
		return false
	}
	deth, payload := roce.ParseDETH(p.body), p.body[roce.DETHSize:]
	in := &qp.device.in
	switch {
	case deth.QKey != verbs.QKey:
		return false
	case qp.borrower != nil:
		qp.borrower(now, verbs.Datagram{
			Payload: payload, Source: in.envelope.Source.Addr(), SourcePort: in.envelope.Source.Port(),
			SourceQP: verbs.QPN(deth.SourceQP), Marked: p.marked(), Trimmed: p.Trimmed, Telemetry: roce.Telemetry(p.raw),
		})
		return true
	case qp.recvs.Len() == 0:
		in.counters.NoReceive++
		return true
	}
	into := qp.recvs.At(0).into
	if verbs.PrefixSize+len(payload) > len(into) {
		return false // as on hardware, a stranger's datagram does not fail the queue pair
	}
	prefix := into[:0]
	if in.envelope.Source.Addr().Is4() {
		prefix = append(prefix, make([]byte, verbs.PrefixSize/2)...)
	}
	const hopLimit = 64 // a socket is not told the real one
	in.envelope.AppendIP(prefix, len(p.raw), p.class, hopLimit)
	qp.finishRecv(verbs.Completion{
		Length:   verbs.PrefixSize + copy(into[verbs.PrefixSize:], payload),
		SourceQP: verbs.QPN(deth.SourceQP), Trimmed: p.Trimmed,
	})
	return true
}
