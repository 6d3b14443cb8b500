// Package mux is the stream and credit layer that every transport shares. It
// turns two reliable, ordered lanes into the streams of a transports.Conn.
//
// The eager lane carries frames: small messages whole, announcements of large
// ones, and control. The bulk lane carries the bodies of large messages, in
// chunks that land where the receiver has granted room for them.
//
// A Mux does no I/O and has no goroutine or lock. Its [Link] pulls from it what
// to send and pushes into it what arrived.
package mux

import (
	"fmt"

	"github.com/verbatim-rpc/verbatim/internal/idmap"
	"github.com/verbatim-rpc/verbatim/internal/ring"
	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Link is the transport below a Mux.
type Link interface {
	// Wake says that Pack, Landing or NextChunk may have something new.
	Wake()
	// Detach stops the use of the memory of a chunk that was taken and is not
	// yet sent, counting from the oldest such chunk. If filler is not nil, the peer
	// will not look at the chunk, and the start of filler can stand in for a copy.
	Detach(index int, filler []byte)
	// Divert has a chunk that was granted, and has not landed, land anywhere but in
	// its Landing, counting from the oldest such chunk. That has no Owner.
	Divert(index int)
	// Alloc returns a pool buffer for a borrowed message to land in.
	Alloc(n int) *mem.Buffer
}

// A Host is the connection above a Mux. It must not call back into it.
type Host interface {
	Deliver(*transports.Message)
	PeerReset(transports.StreamID)
	PeerDraining()
	// Probed says that the peer answered Probe.
	Probed()
	Closed(cause error)
	// Poke asks for a call of Resume. It alone may be called from any goroutine.
	Poke()
}

// Config describes one end of a connection.
type Config struct {
	// Accepting is set on the end that did not dial.
	Accepting bool
	// Options give MaxMessage, Borrow and Budget.
	Options transports.Options
}

// maxStreams bounds the streams that a peer keeps open, and maxControl the
// frames that it can make us queue without reading them.
const (
	maxStreams = 1 << 18
	maxControl = 4 * maxStreams
)

// pruneSlack is how many dead entries a queue may hold however short it is.
const pruneSlack = 64

// A Mux is one end of a connection.
type Mux struct {
	link      Link
	host      Host
	accepting bool
	borrow    bool
	chunkSize int
	closed    error

	streams idmap.Map[transports.StreamID, stream]
	control ring.Queue[frame]
	sender
	receiver
	account

	spareStreams  freeList[stream]
	spareSends    freeList[send]
	spareArrivals freeList[arrival]
}

// A stream is in Mux.streams from its Open to its Close or reset. Queues name
// streams by number, since an ended one is reused.
type stream struct {
	id     transports.StreamID
	borrow bool
	// into is the caller's memory for the first large message, if that fits.
	into []byte

	// queued have not been packed; announced have chunks left to send.
	queued, announced sendList
	// unreleased is what the peer has not returned of the window.
	unreleased int
	scheduled  bool // it is in Mux.ready
	known      bool // the peer has been told of it
	closing    bool // a message with Close was queued

	// arriving holds the messages that wait for a large one, itself included.
	arriving ring.Queue[*arrival]
	// taken is what the peer has used of the window, and freed the part of that
	// which it has yet to be told it may use again.
	taken, freed int
	granting     bool // it is in Mux.granting
	deaf         bool // what arrives is dropped
	peerDeaf     bool // the peer has sent Close, and drops what we send
}

// New returns a Mux over link.
func New(cfg Config, link Link, host Host) *Mux {
	m := &Mux{link: link, host: host, accepting: cfg.Accepting, borrow: cfg.Options.Borrow}
	m.credit = creditWindow
	m.initAccount(cfg.Options)
	return m
}

// SetChunkSize sets the size of a full chunk, which the two ends agree on before
// any traffic.
func (m *Mux) SetChunkSize(n int) { m.chunkSize = n }

// Reset abandons a stream.
func (m *Mux) Reset(id transports.StreamID) {
	if s := m.streams.Get(id); s != nil {
		if s.known {
			m.queueControl(frame{kind: frameReset, stream: id})
		}
		m.end(s, transports.ErrStreamEnded)
	}
}

// Drain asks the peer to open no more streams.
func (m *Mux) Drain() { m.queueControl(frame{kind: frameDrain}) }

// Probe sends a batch of full packets, which the peer answers in kind.
func (m *Mux) Probe() { m.queueControl(frame{kind: frameProbe, value: probeSize}) }

// Close ends every stream and tells the host. By now the link must have stopped
// using the memory of chunks and landings, unless it retained their buffers.
func (m *Mux) Close(cause error) {
	if m.closed != nil {
		return
	}
	m.closed = cause
	for _, id := range m.streams.Keys() {
		m.end(m.streams.Get(id), cause)
	}
	m.closeSender()
	m.closeReceiver()
	m.closeAccount()
	m.host.Closed(cause)
}

func (m *Mux) open(id transports.StreamID, borrow bool) *stream {
	s := m.spareStreams.get()
	*s = stream{id: id, borrow: borrow, arriving: s.arriving}
	m.streams.Put(id, s)
	return s
}

// end forgets a stream, dropping what it has queued in either direction.
func (m *Mux) end(s *stream, cause error) {
	m.streams.Take(s.id)
	m.dropSends(s, cause)
	m.deafen(s)
	if s.scheduled {
		m.prune(&m.ready, func(s *stream) *bool { return &s.scheduled })
	}
	if s.granting {
		m.prune(&m.granting, func(s *stream) *bool { return &s.granting })
	}
	m.spareStreams.put(s)
}

// prune drops the ended streams from a queue once they are most of it. They
// leave by themselves at its head, but a peer can keep that from moving.
func (m *Mux) prune(q *ring.Queue[transports.StreamID], listed func(*stream) *bool) {
	if q.Len() < 2*m.streams.Len()+pruneSlack {
		return
	}
	for range q.Len() {
		// Clearing the mark keeps one entry of a number that the peer used twice.
		if s := m.streams.Get(q.Pop()); s != nil && *listed(s) {
			*listed(s) = false
			q.Push(s.id)
		}
	}
	for i := range q.Len() {
		*listed(m.streams.Get(*q.At(i))) = true
	}
}

func (m *Mux) queueControl(f frame) {
	if m.closed == nil {
		m.control.Push(f)
		m.link.Wake()
	}
}

func violation(format string, args ...any) error {
	return fmt.Errorf("the peer broke the protocol: "+format, args...)
}

// A freeList keeps a bounded number of objects for reuse.
type freeList[T any] []*T

func (l *freeList[T]) get() *T {
	last := len(*l) - 1
	if last < 0 {
		return new(T)
	}
	v := (*l)[last]
	(*l)[last] = nil // v may never come back, and can hold a whole message
	*l = (*l)[:last]
	return v
}

func (l *freeList[T]) put(v *T) {
	const keep = 256
	if len(*l) < keep {
		*l = append(*l, v)
	}
}
