package softroce

import (
	"errors"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports/internal/flow"
	"github.com/verbatim-rpc/verbatim/transports/internal/memcopy"
	"github.com/verbatim-rpc/verbatim/transports/internal/roce"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// This file is the responder's part in READs and WRITEs.

// maxReads bounds the requests that wait for their responses to be sent.
const maxReads = 1024

// A domain numbers its windows from 1.
type domain struct {
	windows map[uint32]*window
	lastKey uint32
}

type window struct {
	domain             *domain
	start              verbs.Remote
	memory             []byte // nil once it is closed
	readable, writable bool
}

// NewDomain implements [verbs.Exposer].
func (*Device) NewDomain() (verbs.Domain, error) {
	return &domain{windows: make(map[uint32]*window)}, nil
}

// MaxReads implements [verbs.Exposer].
func (*Device) MaxReads() int { return maxReads }

func (d *domain) Expose(b []byte, lowest uint64, readable, writable bool) (verbs.RemoteMR, error) {
	if d.lastKey == 1<<32-1 {
		return nil, errors.New("softroce: the domain has used all its keys")
	}
	d.lastKey++
	w := &window{d, verbs.Remote{Address: lowest, Key: d.lastKey}, b, readable, writable}
	d.windows[d.lastKey] = w
	return w, nil
}

func (*domain) Close() error { return nil }

func (w *window) Start() verbs.Remote { return w.start }

func (w *window) Close() error {
	delete(w.domain.windows, w.start.Key)
	w.memory = nil
	return nil
}

// An extent is the part of a window that a READ or a WRITE has yet to move.
type extent struct {
	window       *window
	offset, left int
}

// find returns what a request names, if that is allowed.
func (d *domain) find(h roce.RETH, writes bool) (extent, bool) {
	w := d.windows[h.Key]
	if w == nil || writes && !w.writable || !writes && !w.readable {
		return extent{}, false
	}
	offset, size := h.Address-w.start.Address, uint64(len(w.memory))
	if offset > size || uint64(h.Length) > size-offset {
		return extent{}, false
	}
	return extent{w, int(offset), int(h.Length)}, true
}

// take returns the next n bytes, unless the window has been closed.
func (e *extent) take(n int) ([]byte, bool) {
	if e.window.memory == nil {
		return nil, false
	}
	e.offset, e.left = e.offset+n, e.left-n
	return e.window.memory[e.offset-n : e.offset], true
}

// exposed is a responder's state.
type exposed struct {
	// writing is the WRITE whose first packet has come, and not its last.
	writing   extent
	responses ring.Queue[response]
	// refusedPSN is that of the packet which a NAK of access is about.
	refusedPSN roce.PSN
}

type response struct {
	extent
	psn     roce.PSN
	stamp   uint32
	started bool
}

// placeWrite takes a packet of a WRITE that is new and, under go-back-N, the next.
func (c *connection) placeWrite(now cc.Time, op roce.Opcode, seq flow.Seq, t flow.Transmission, h roce.RETH, payload []byte) bool {
	first, last := op == roce.WriteFirst || op == roce.WriteOnly, op == roce.WriteLast || op == roce.WriteOnly
	if c.selective && op != roce.WriteOnly || first != (c.writing.left == 0) {
		return false
	}
	to, allowed := c.writing, true
	if first {
		to, allowed = c.qp.domain.find(h, true)
	}
	if allowed && (len(payload) > to.left || last != (len(payload) == to.left)) {
		return false
	}
	var into []byte
	if allowed {
		into, allowed = to.take(len(payload))
	}
	if !allowed {
		c.refuseAccess(seq)
		return true
	}
	memcopy.Cold(into, payload)
	c.writing = to
	c.accept(now, seq, t)
	if last {
		c.completed++
	}
	return true
}

// refuseAccess ends the queue pair, but only once everything before seq has come.
func (c *connection) refuseAccess(seq flow.Seq) {
	if seq <= c.receiver.Expected() {
		c.failAccess(c.recvPSN.Add(uint64(seq)))
	}
}

func (c *connection) failAccess(psn roce.PSN) {
	c.refusal, c.refusedPSN, c.responses = roce.NAKRemoteAccess, psn, ring.Queue[response]{}
	_ = c.qp.Abort() // it cannot fail
}

// receiveReadRequest takes a request, which has a packet number for each packet of its response.
// One that has come before is answered again, since that is how a lost response is repaired.
func (c *connection) receiveReadRequest(now cc.Time, p *packet) bool {
	at, body, ok := c.cutPlacement(p.body)
	seq, near := extend(p.PSN, c.recvPSN, c.receiver.Expected())
	if !ok || !near || len(body) != roce.RETHSize || c.writing.left > 0 {
		return false
	}
	h := roce.ParseRETH(body)
	end := seq + flow.Seq(max(1, (int(h.Length)+c.mtu-1)/c.mtu))
	switch {
	case c.selective && !c.receiver.InSpan(end-1):
		return false
	case !c.selective && seq > c.receiver.Expected():
		c.receiver.Refuse(now, seq)
		return true
	case c.responses.Len() == maxReads:
		return true // it will be asked for again
	}
	from, allowed := c.qp.domain.find(h, false)
	if !allowed {
		c.refuseAccess(seq)
		return true
	}
	if !c.receiver.Has(seq) {
		c.completed++
	}
	for n := max(seq, c.receiver.Expected()); n < end; n++ {
		if !c.receiver.Has(n) {
			c.accept(now, n, flow.Transmission{})
		}
	}
	c.receiver.Report(now, nil) // the response is the acknowledgement
	c.responses.Push(response{extent: from, psn: p.PSN, stamp: at.Stamp})
	return true
}

// sendResponses sends a burst, and reports whether more could follow. The reader's controller has
// allowed all that it asked for.
func (c *connection) sendResponses(now cc.Time) bool {
	route := *c.route
	route.telemetry = c.telemetry != nil
	for sent := 0; c.responses.Len() > 0 && sent < c.qp.device.timing.Burst; {
		r := c.responses.At(0)
		data, ok := r.take(min(r.left, c.mtu))
		if !ok {
			c.failAccess(r.psn)
			return false
		}
		// For a soft peer each packet is a whole response. They then have one size, and share a batch.
		op := roce.ReadResponseOpcode(!r.started || c.softPeer, r.left == 0 || c.softPeer)
		h := c.header(op|c.extended, r.psn)
		h.Trimmable = c.trimming
		headers := c.out.begin(h, len(data))
		if c.extended != 0 {
			headers = roce.Placement{Stamp: r.stamp}.Append(headers)
		}
		if op != roce.ReadResponseMiddle {
			headers = roce.AETH{Syndrome: roce.ACK, MSN: c.completed}.Append(headers)
		}
		c.out.add(now, &route, headers, [][]byte{data}, 0, len(data))
		r.psn, r.stamp, r.started = r.psn.Add(1), r.stamp+1, true
		if r.left == 0 {
			c.responses.Pop()
		}
		sent += max(len(data), roce.BTHSize)
	}
	return c.responses.Len() > 0
}

// cutPlacement splits a packet's body after the header that only an extended one has.
func (c *connection) cutPlacement(body []byte) (at roce.Placement, rest []byte, ok bool) {
	switch {
	case c.extended == 0:
		return at, body, true
	case len(body) < roce.PlacementSize:
		return at, nil, false
	}
	return roce.ParsePlacement(body), body[roce.PlacementSize:], true
}
