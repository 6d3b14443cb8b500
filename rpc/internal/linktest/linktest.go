// Package linktest joins two endpoints in memory, for tests in virtual time.
package linktest

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/verbatim-rpc/verbatim/transports"
	"github.com/verbatim-rpc/verbatim/transports/mem"
)

// A Path describes both directions of a link.
type Path struct {
	// Delay is one way. Each lane adds its own, so that either can overtake the other.
	Delay, RecordDelay, ChunkDelay time.Duration
	// BytesPerSecond is 1 GB/s by default, and Record and Chunk are 16 and 64 KiB.
	BytesPerSecond, Record, Chunk int
	// Eager asks for landings before their chunks arrive, as a NIC does.
	Eager bool
}

var _ transports.Poller = (*End)(nil)

// An End is a [transports.Poller]. It reads a chunk's memory only as the chunk lands, and so
// shows any that was changed too early.
type End struct {
	*pair
	peer     *End
	endpoint transports.Endpoint
	paused   bool

	// busyUntil is when the last byte that was taken has left.
	busyUntil time.Time
	records   []flight
	// chunks starts at number firstChunk. The first delivered of them wait for their acknowledgement.
	chunks              []flight
	firstChunk          uint64
	delivered, inFlight int

	landings     [][]byte
	firstLanding uint64
}

type flight struct {
	due    time.Time
	pieces [][]byte
	size   int
}

type pair struct {
	path Path
	ends [2]*End
	wake chan struct{}

	// mu is held while either endpoint is called.
	mu     sync.Mutex
	closed bool
	// now is the time of this round, and next when another is due.
	now, next time.Time
}

// New returns the ends of a link, which runs once both have been started.
func New(path Path) (a, b *End) {
	path.BytesPerSecond, path.Record, path.Chunk = cmp.Or(path.BytesPerSecond, 1e9), cmp.Or(path.Record, 16<<10), cmp.Or(path.Chunk, 64<<10)
	p := &pair{path: path, wake: make(chan struct{}, 1)}
	a, b = &End{pair: p}, &End{pair: p}
	a.peer, b.peer, p.ends = b, a, [2]*End{a, b}
	return a, b
}

// Plain hides all but the methods of a Link.
func (e *End) Plain() transports.Link { return struct{ transports.Link }{e} }

// Pause stops or resumes this end, as if its process were.
func (e *End) Pause(paused bool) {
	e.Do(func() { e.paused = paused })
	e.Wake()
}

// Start implements [transports.Link].
func (e *End) Start(endpoint transports.Endpoint) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.endpoint = endpoint
	if e.peer.endpoint != nil {
		go e.run()
	}
}

func (p *pair) run() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for p.round(timer) {
		select {
		case <-p.wake:
		case <-timer.C:
		}
	}
}

func (p *pair) round(timer *time.Timer) (open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.now = time.Now()
	p.next = p.now.Add(24 * time.Hour)
	for _, e := range p.ends {
		if p.closed || e.paused {
			continue
		}
		if err := e.receive(); err != nil {
			e.end(err)
		}
	}
	for _, e := range p.ends {
		if !p.closed && !e.paused {
			e.send()
		}
	}
	timer.Reset(p.next.Sub(p.now))
	return !p.closed
}

// isDue reports whether t has come, and otherwise has a round run then.
func (p *pair) isDue(t time.Time) bool {
	if t.After(p.now) && t.Before(p.next) {
		p.next = t
	}
	return !t.After(p.now)
}

func (e *End) send() {
	for e.delivered > 0 && e.isDue(e.chunks[0].due) {
		e.chunks, e.firstChunk, e.delivered = e.chunks[1:], e.firstChunk+1, e.delivered-1
		e.endpoint.ChunkSent()
	}
	window := 4*e.path.Chunk + 2*int((e.path.Delay+e.path.RecordDelay+e.path.ChunkDelay).Seconds()*float64(e.path.BytesPerSecond))
	for e.inFlight < window && e.endpoint.Pending()&(transports.Records|transports.Chunks) != 0 && e.isDue(e.busyUntil) {
		if record := e.endpoint.NextRecord(); record != nil {
			e.records = append(e.records, e.launch([][]byte{bytes.Clone(record.Bytes())}, e.path.RecordDelay))
			record.Release()
		}
		if pieces, ok := e.endpoint.NextChunk(nil); ok {
			e.chunks = append(e.chunks, e.launch(pieces, e.path.ChunkDelay))
		}
	}
}

func (e *End) launch(pieces [][]byte, delay time.Duration) flight {
	f := flight{pieces: pieces}
	for _, piece := range pieces {
		f.size += len(piece)
	}
	if e.busyUntil.Before(e.now) {
		e.busyUntil = e.now
	}
	e.busyUntil = e.busyUntil.Add(1 + time.Duration(f.size)*time.Second/time.Duration(e.path.BytesPerSecond))
	f.due, e.inFlight = e.busyUntil.Add(e.path.Delay+delay), e.inFlight+f.size
	e.isDue(f.due)
	return f
}

func (e *End) receive() error {
	from := e.peer
	for len(from.records) > 0 && e.isDue(from.records[0].due) {
		f := from.records[0]
		from.records, from.inFlight = from.records[1:], from.inFlight-f.size
		if err := e.endpoint.Receive(f.pieces[0]); err != nil {
			return err
		}
	}
	for {
		for e.path.Eager && e.endpoint.Pending()&transports.Landings != 0 {
			if !e.addLanding() {
				break
			}
		}
		if from.delivered == len(from.chunks) || !e.isDue(from.chunks[from.delivered].due) || len(e.landings) == 0 && !e.addLanding() {
			return nil
		}
		f, into := &from.chunks[from.delivered], e.landings[0]
		if f.size > len(into) {
			return errors.New("a chunk is larger than its landing")
		}
		for _, piece := range f.pieces {
			into = into[copy(into, piece):]
		}
		e.landings, e.firstLanding = e.landings[1:], e.firstLanding+1
		f.due, f.pieces, from.delivered, from.inFlight = e.now.Add(e.path.Delay), nil, from.delivered+1, from.inFlight-f.size
		if err := e.endpoint.Landed(f.size); err != nil {
			return err
		}
	}
}

func (e *End) addLanding() bool {
	into, _ := e.endpoint.NextLanding()
	if into != nil {
		e.landings = append(e.landings, into)
	}
	return into != nil
}

func (e *End) end(cause error) {
	e.closed = true
	for end, cause := range map[*End]error{e: cause, e.peer: transports.ErrPeerClosed} {
		if end.endpoint != nil {
			end.endpoint.Closed(cause)
		}
	}
	e.Wake()
}

// Close ends both ends at once.
func (e *End) Close() error {
	e.Do(func() { e.end(transports.ErrClosed) })
	return nil
}

// Do implements [transports.Poller].
func (e *End) Do(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed {
		f()
	}
}

// Detach implements [transports.Poller].
func (e *End) Detach(chunk uint64, unread bool) {
	f := &e.chunks[chunk-e.firstChunk]
	f.pieces = [][]byte{slices.Concat(f.pieces...)}
	if unread {
		clear(f.pieces[0])
	}
}

// Divert implements [transports.Poller].
func (e *End) Divert(chunk uint64) { e.landings[chunk-e.firstLanding] = make([]byte, e.path.Chunk) }

// Wait implements [transports.Poller].
func (e *End) Wait(ready chan struct{}, cancel <-chan struct{}, flush bool) bool {
	if flush {
		e.Wake()
	}
	select {
	case <-ready:
		return true
	case <-cancel:
		return false
	}
}

// Signal implements [transports.Poller].
func (*End) Signal(ready chan struct{}) {
	select {
	case ready <- struct{}{}:
	default:
	}
}

// Wake implements [transports.Link].
func (e *End) Wake() { e.Signal(e.wake) }

// Flush implements [transports.Poller].
func (e *End) Flush() { e.Wake() }

// Defer implements [transports.Poller].
func (e *End) Defer() { e.Wake() }

// Run implements [transports.Poller].
func (*End) Run(job transports.Job) { go job.Run() }

// Alloc implements [transports.Poller].
func (*End) Alloc(n int) *mem.Buffer { return mem.Get(n) }

// Sizes implements [transports.Link].
func (e *End) Sizes() (record, chunk int) { return e.path.Record, e.path.Chunk }

// Info implements [transports.Link].
func (*End) Info() transports.Info { return transports.Info{} }

// Stats implements [transports.Link].
func (*End) Stats() transports.Stats { return transports.Stats{} }
