package softroce

import (
	"net/netip"
	"slices"

	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
)

// maxPartial bounds the packets of which a device holds a part.
const maxPartial = 256

// A reassembly joins fragments into packets. When it is full, the host that has most in it
// loses its oldest, so no host can crowd out another.
type reassembly struct {
	partials []*partial // the oldest first
	held     map[netip.Addr]int
	spare    *partial
}

// A partial is a packet of which some fragments have come.
type partial struct {
	id partialID
	// has has a bit for each of those, and marks their ECN bits.
	has   uint32
	marks uint8
	data  [largestPacket + 4*maxFragments]byte
}

type partialID struct {
	number roce.PSN
	shape  roce.Fragment // without an index
	from   netip.AddrPort
}

// add returns the packet that a fragment completes, or nil. That is valid until the next call.
func (r *reassembly) add(id partialID, index uint8, payload []byte, class uint8) *partial {
	at := r.find(id)
	w := r.partials[at]
	copy(w.data[int(index)*len(payload):], payload)
	w.has, w.marks = w.has|1<<index, w.marks|class
	if w.has != 1<<id.shape.Count-1 {
		return nil
	}
	r.remove(at)
	return w
}

// find returns the place of a packet, which it adds if need be.
func (r *reassembly) find(id partialID) int {
	for at, w := range slices.Backward(r.partials) {
		if w.id == id {
			return at
		}
	}
	if len(r.partials) == maxPartial {
		r.evict()
	}
	if r.held == nil {
		r.held = make(map[netip.Addr]int)
	}
	w := r.spare
	if w == nil {
		w = new(partial)
	}
	w.id, w.has, w.marks = id, 0, 0
	r.partials, r.spare = append(r.partials, w), nil
	r.held[id.from.Addr()]++
	return len(r.partials) - 1
}

func (r *reassembly) evict() {
	most := 0
	for _, count := range r.held {
		most = max(most, count)
	}
	r.remove(slices.IndexFunc(r.partials, func(w *partial) bool { return r.held[w.id.from.Addr()] == most }))
}

func (r *reassembly) remove(at int) {
	r.spare = r.partials[at]
	r.partials = slices.Delete(r.partials, at, at+1)
	host := r.spare.id.from.Addr()
	r.held[host]--
	if r.held[host] == 0 {
		delete(r.held, host)
	}
}
