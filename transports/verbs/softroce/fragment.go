package softroce

import (
	"slices"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

// A packet's number and its place in its message are fixed once it has been sent, so it cannot
// be cut anew for a path that has narrowed. It crosses such a path in fragments, below rc and ud.
const (
	fragmentOverhead = roce.BTHSize + roce.FragmentSize + roce.ICRCSize
	maxFragments     = 16
)

// fragmentLength is the payload of each of count fragments of a packet.
func fragmentLength(size, count int) int { return (size/4 + count - 1) / count * 4 }

// addFragments queues a packet as fragments of one size, so that they can share a batch. It
// keeps an ICRC of its own, and goes without telemetry.
func (o *outbox) addFragments(now cc.Time, r *route, headers []byte, pieces [][]byte, skip, n int) {
	if cap(o.wholes)-len(o.wholes) < largestPacket+4*maxFragments {
		o.flush(now) // the batch refers to them
		o.wholes = slices.Grow(o.wholes[:0], maxDatagram)
	}
	whole := o.wholes[len(o.wholes):]
	whole = append(whole, headers...)
	trailer := int(roce.PadFor(n)) + roce.ICRCSize
	for _, piece := range pieces {
		from := min(skip, len(piece))
		piece = piece[from:min(len(piece), from+n)]
		whole, skip, n = append(whole, piece...), skip-from, n-len(piece)
	}
	whole = append(whole, zeros[:trailer]...)
	roce.MarkTranslated(whole)
	o.icrc.Seal(&o.envelope, whole)

	room := r.peer.limit - fragmentOverhead
	f := roce.Fragment{Count: uint8((len(whole) + room - 1) / room), Size: uint16(len(whole))}
	length := fragmentLength(len(whole), int(f.Count))
	whole = append(whole, zeros[:int(f.Count)*length-len(whole)]...)
	o.wholes, o.cut = o.wholes[:len(o.wholes)+len(whole)], o.cut.Add(1)
	h, plain := roce.BTH{Opcode: roce.PacketFragment, DestQP: roce.ParseBTH(whole).DestQP, PSN: o.cut}, *r
	plain.telemetry = false
	for ; f.Index < f.Count; f.Index++ {
		o.addWhole(now, &plain, r.peer.addr, f.Append(o.begin(h, length)), [][]byte{whole}, int(f.Index)*length, length)
	}
	if now.Sub(r.peer.checkedAt) >= recheckAfter {
		r.peer.check(now)
	}
}

// admitFragment reports whether a fragment made sense, and admits the packet that it completes.
func (d *Device) admitFragment(now cc.Time, p *packet) bool {
	if p.Trimmed || len(p.body) < roce.FragmentSize {
		return false
	}
	f, payload := roce.ParseFragment(p.body), p.body[roce.FragmentSize:]
	if f.Index >= f.Count || f.Count > maxFragments || f.Size > largestPacket || f.Size < fragmentOverhead || f.Size%4 != 0 ||
		len(payload) != fragmentLength(int(f.Size), int(f.Count)) {
		return false
	}
	in := &d.in
	w := in.reassembly.add(partialID{p.PSN, roce.Fragment{Count: f.Count, Size: f.Size}, in.envelope.Source}, f.Index, payload, p.class)
	if w == nil {
		return true
	}
	if roce.Opcode(w.data[0]) == roce.PacketFragment {
		return false
	}
	next := in.envelope.ID
	d.admit(now, w.data[:f.Size], w.marks, false)
	in.envelope.ID = next
	return true
}
