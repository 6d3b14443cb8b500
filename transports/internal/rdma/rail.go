package rdma

import (
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/verbatim-rpc/verbatim/cc"
	"github.com/verbatim-rpc/verbatim/internal/arenas"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/verbs"
)

// This file is the end of READs and WRITEs that exposes memory. An accessor and its lanes are the other.

// A rail is one pair of a connection's devices, as READs and WRITEs use it.
type rail struct {
	number  int
	adapter *Adapter
	// exposer is nil if the device has no READ and WRITE.
	exposer   verbs.Exposer
	link      pinner
	plan      Plan
	agreement Agreement
	do        func(func())

	// The driver's lock guards these. No lane opens before its retryAt, or once the rail has ended.
	lanes   [directions]*lane
	retryAt [directions]cc.Time
	ended   bool

	// mu is held during the commands that serve the peer's lanes. The domain has only what was
	// exposed to this connection, so that no key of another works on it.
	mu      sync.Mutex
	closed  bool
	domain  verbs.Domain
	served  [directions]*QP
	windows map[uint64]verbs.RemoteMR
	// No window has had an address from nextAddress on. None gets one twice, since a NIC uses keys
	// again, and a WRITE to a region that was revoked may be on its way at any time.
	nextAddress uint64
}

// lastAddress leaves room for any region. A rail that gets there leaves new regions to messages.
const lastAddress = 1 << 62

// newRail returns nil for a link that cannot have one.
func (h *handshake) newRail(a Agreement) *rail {
	link, ok := h.link.(pinner)
	if !ok {
		return nil
	}
	r := &rail{adapter: h.Adapter, link: link, plan: h.plan, agreement: a, do: h.Driver.Do}
	r.exposer, _ = h.Adapter.Device.(verbs.Exposer)
	if h.bonded != nil {
		r.number = h.request.Bond.Number
	}
	return r
}

// A direction says whether a lane reads or writes.
type direction int

const (
	reading direction = iota
	writing
	directions
)

// A question asks for the keys of a region. Without a handle, it closes the queue pair that serves
// one of the asker's lanes, and then makes another if it has the asker's.
type question struct {
	Handle uint64 `json:"handle,string,omitempty"`
	Rail   int    `json:"rail,omitempty"`
	Writes bool   `json:"writes,omitempty"`
	laneEnd
}

type laneEnd struct {
	QP    verbs.QPN `json:"qp,omitempty"`
	PSN   uint32    `json:"psn,omitempty"`
	Reads int       `json:"reads,omitempty"`
}

// keys describe a region, which does not exist if it has no rights.
type keys struct {
	Size   int64             `json:"size,string"`
	Rights transports.Rights `json:"rights"`
	// Rails has nil for a device that could not expose it.
	Rails [MaxRails]*railKey `json:"rails"`
	// stale keys start no more READs or WRITEs, since those would break their lanes.
	stale atomic.Bool
}

type railKey struct {
	verbs.Remote
	// Near says that the device is on the NUMA node of the memory.
	Near bool `json:"near,omitempty"`
}

// near reports whether the rail's device is known to be on the node of a, which may be nil.
func (r *rail) near(a *arenas.Arena) bool {
	return a != nil && a.Node != arenas.NoNode && a.Node == r.adapter.node
}

// Answer implements [transports.Accessor]. What fails has an empty answer, and so goes by messages.
func (a *accessor) Answer(text []byte) []byte {
	var q question
	var answer any
	switch {
	case json.Unmarshal(text, &q) != nil || q.Rail < 0 || q.Rail >= MaxRails:
		return nil
	case q.Handle != 0:
		answer = a.expose(q.Handle)
	case a.rail(q.Rail) != nil:
		answer = a.rail(q.Rail).serve(q)
	}
	text, _ = json.Marshal(answer) // it has only numbers
	return text
}

func (a *accessor) expose(handle uint64) *keys {
	k := new(keys)
	for r := range a.eachRail {
		// Under this lock, Withdraw either finds the window or has come before the look-up.
		r.mu.Lock()
		memory, rights := a.host.Region(handle)
		k.Size, k.Rights = int64(len(memory)), rights
		if w := r.window(handle, memory, rights); w != nil {
			arena, _ := arenas.Find(memory)
			k.Rails[r.number] = &railKey{w.Start(), r.near(arena)}
		}
		r.mu.Unlock()
	}
	return k
}

func (r *rail) window(handle uint64, memory []byte, rights transports.Rights) verbs.RemoteMR {
	if rights == 0 || r.makeDomain() != nil {
		return nil
	}
	if r.windows[handle] == nil && r.nextAddress < lastAddress {
		r.adapter.Command(r.do, func() {
			w, err := r.domain.Expose(memory, r.nextAddress, rights&transports.Readable != 0, rights&transports.Writable != 0)
			if err == nil {
				r.windows[handle], r.nextAddress = w, w.Start().Address+uint64(len(memory))
			}
		})
	}
	return r.windows[handle]
}

func (r *rail) makeDomain() (err error) {
	switch {
	case r.closed || r.exposer == nil:
		return errors.ErrUnsupported
	case r.domain == nil:
		r.adapter.Command(r.do, func() { r.domain, err = r.exposer.NewDomain() })
		r.windows = make(map[uint64]verbs.RemoteMR)
	}
	return err
}

// Withdraw implements [transports.Accessor].
func (a *accessor) Withdraw(handle uint64) (known bool) {
	for r := range a.eachRail {
		r.mu.Lock()
		if w := r.windows[handle]; w != nil {
			known = true
			delete(r.windows, handle)
			r.adapter.Command(r.do, func() {
				if w.Close() != nil { // its key may still work, so nothing may be left to use it on
					r.closed = true
					r.closeServed(reading)
					r.closeServed(writing)
				}
			})
		}
		r.mu.Unlock()
	}
	return known
}

func (r *rail) closeServed(dir direction) {
	if qp := r.served[dir]; qp != nil {
		r.served[dir] = nil
		qp.Discard()
	}
}

// serve returns no queue pair if it was not asked for one, or cannot make it.
func (r *rail) serve(q question) (own laneEnd) {
	dir := reading
	if q.Writes {
		dir = writing
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.served[dir] != nil {
		r.adapter.Command(r.do, func() { r.closeServed(dir) })
	}
	if q.QP == 0 || r.makeDomain() != nil {
		return own
	}
	r.adapter.Command(r.do, func() {
		qp, err := r.adapter.makeQP(verbs.QPConfig{Type: verbs.RC, Limits: verbs.Limits{SendDepth: 1, RecvDepth: 1}, Domain: r.domain})
		if err != nil {
			return
		}
		r.served[dir] = qp
		end := r.describe(qp)
		if r.connect(qp, end, q.laneEnd) != nil {
			r.closeServed(dir)
			return
		}
		own = end
	})
	return own
}

func (r *rail) describe(qp *QP) laneEnd {
	return laneEnd{QP: qp.Num(), PSN: r.adapter.FirstSequence() % PSNSpace, Reads: r.exposer.MaxReads()}
}

// connect is a command.
func (r *rail) connect(qp *QP, own, peer laneEnd) error {
	if peer.QP == 0 || peer.QP >= PSNSpace || peer.PSN >= PSNSpace || peer.Reads < 1 {
		return errors.New("the peer has no queue pair for READs and WRITEs")
	}
	c, err := r.agreement.Connection(r.adapter, r.plan)
	if err != nil {
		return err
	}
	c.RemoteQP, c.SendPSN, c.RecvPSN, c.Reads = peer.QP, own.PSN, peer.PSN, min(own.Reads, peer.Reads)
	return qp.Connect(c)
}

// close returns when the device has let go of all that the rail gave it.
func (r *rail) close() {
	var lanes [directions]*lane
	r.do(func() {
		r.ended, lanes = true, r.lanes
		for _, l := range lanes {
			if l != nil {
				l.Fail(transports.ErrClosed)
			}
		}
	})
	for _, l := range lanes {
		if l != nil {
			<-l.destroyed
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if r.domain == nil {
		return
	}
	r.adapter.Command(r.do, func() {
		r.closeServed(reading)
		r.closeServed(writing)
		for _, w := range r.windows {
			_ = w.Close() // no queue pair is left that could use it
		}
		_ = r.domain.Close() // closing the device frees what this could not
	})
	r.domain, r.windows = nil, nil
}
